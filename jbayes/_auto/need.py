"""A stationary process that a basis must hold, and the basis that is chosen for it."""

from typing import NamedTuple

import numpy as np

from jbayes._auto.survey import Region, Survey
from jbayes._runtime.trees import Array
from jbayes.basis import Basis
from jbayes.prior._spectral import Spectral

# Detail with less than this share of y's variance is not worth a warning.
_INVISIBLE = 1e-4
# Noise below this share of y's variance counts as none, and a basis may then leave out as much.
_NO_NOISE = 1e-6
# On a line functions are cheap, so only noise below this share counts as none.
_NO_NOISE_ON_A_LINE = 3e-10
# A basis on a line may then leave out this share.
_NEGLIGIBLE_ON_A_LINE = 1e-8
# Both are shares of what a straight line leaves of y's variance, which counts as at least this.
_LEAST_BENT = 1e-3


class Need(NamedTuple):
    """A process whose hyperparameters are known, and the rows at which it is seen."""

    prior: Spectral
    noise: float  # the variance of a row's error, with any that is known
    region: Region
    survey: Survey  # whose rows are distinct and in a fixed order
    spread: float  # the mean square of y that the model must explain
    # Room around the region is for lengthscales of at most this many times its extent.
    longest: float = np.inf

    @property
    def lengthscale(self) -> np.ndarray:
        return np.broadcast_to(self.prior.lengthscale, self.region.extent.shape)

    @property
    def negligible(self) -> float:
        """A variance too small to be worth more functions, even if it outweighs the noise."""
        if len(self.region.indices) > 1:
            return _NO_NOISE * self.spread * (self.noise < _NO_NOISE * self.spread)
        x, y = self.survey.rows.X[:, self.region.indices[0]], self.survey.rows.y
        bent = 1 - np.corrcoef(x, y)[0, 1] ** 2 if np.ptp(y) else 1.0
        spread = self.spread * max(float(bent), _LEAST_BENT)
        return _NEGLIGIBLE_ON_A_LINE * spread * (self.noise < _NO_NOISE_ON_A_LINE * spread)

    def shows(self, variance: float) -> bool:
        """Whether a user would notice the loss of detail that has this variance."""
        return variance > _INVISIBLE * self.spread

    def points(self, count: int) -> tuple[Array, Array]:
        """Some of the rows at random, in the region's columns, and their counts."""
        rows = self.survey.rows
        chosen = np.random.default_rng(0).permutation(len(rows.y))[:count]
        return rows.X[chosen][:, self.region.indices], np.asarray(rows.counts)[chosen]


class Choice(NamedTuple):
    """The basis for one `Auto` term."""

    term: Basis
    complaint: str | None  # what to tell the user if that limit has cost much
