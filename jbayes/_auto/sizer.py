"""What the loop asks of each way of sizing an `Auto` term."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from jbayes._auto.residuals import Sample
from jbayes._tables.columns import Columns
from jbayes.basis import Basis
from jbayes.prior._spectral import Spectral


class Region(NamedTuple):
    """The columns that one `Auto` term reads, and the range that it must cover in each."""

    indices: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray

    @property
    def extent(self) -> np.ndarray:
        return self.high - self.low

    def place(self, X: np.ndarray) -> np.ndarray:
        """Rows of X, measured from the region's low corner."""
        return X[:, self.indices] - self.low


class Findings(NamedTuple):
    """How well one fit knows the function."""

    sample: Sample
    residuals: np.ndarray
    unexplained: float  # the mean square of the residuals
    noise: float
    latent: float  # the latent variance at a typical row
    negligible: float  # a variance too small, beside y's, to be worth more functions
    is_exact: bool = False  # whether the fit was of the exact process, which no basis has swayed


class Review(NamedTuple):
    """What one fit says about one term."""

    better: "Sizer | None" = None  # None if the basis will do, or is the best that can be had
    lengthscale: np.ndarray | None = None  # a new start, if the fit took detail for noise
    complaint: str | None = None  # what to tell the user if this basis is the last
    trusted: bool = False  # whether a better basis would hardly change the hyperparameters


class Sizer(Protocol):
    """A choice of basis for one term."""

    @property
    def region(self) -> Region: ...

    def basis(self, columns: Columns) -> Basis: ...

    def hyperprior(self) -> Any:
        """The hyperprior of the lengthscales."""

    def like(self, term: Basis) -> "Sizer":
        """The choice that an earlier fit made, as far as it suits this data."""

    def review(self, prior: Spectral, term: Basis, findings: Findings) -> Review: ...
