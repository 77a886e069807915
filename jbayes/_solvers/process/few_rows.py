"""A process that is held exactly at a few rows."""

import functools

from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._model.protocols import Drawn, Moments
from jbayes._runtime.device import require_memory
from jbayes._runtime.trees import Array, namespace
from jbayes._solvers.dense.routes import masked
from jbayes._solvers.process import draws, functionals, maps, predict
from jbayes._solvers.process.latent import ProcessLatent
from jbayes._solvers.process.posterior import (
    AtRows,
    Solution,
    at_rows,
    solve,
)
from jbayes.basis._sites import Sites

# Conditioning holds about this many matrices with a row and a column for each row of data.
_SQUARE_ARRAYS = 16


def require_room_for(rows: int, weights: int, remedy: str) -> None:
    """Refuse to condition on more rows than memory allows."""
    require_memory(_SQUARE_ARRAYS * (rows + weights) ** 2, f"A process at {rows:,} rows", remedy)


class ExactLatent(ProcessLatent):
    """Every answer draws on every row."""

    __slots__ = ()

    @staticmethod
    def solve(model: Model, rows: Rows, outlying: Array, offset: Array) -> Solution:
        require_room_for(len(rows.y), model.basis.size, "allow it more, or fit fewer rows")
        return solve(model, rows, outlying, offset)

    def at_rows(self) -> AtRows:
        return at_rows(self)

    def mean_at(self, sites: Sites) -> Array:
        return maps.evaluate(self, sites, 1)[0]

    def noise_at(self, sites: Sites) -> Array:
        return predict.over_sites(predict.noises, self, sites, 1)[0]

    def _moments(self, sites: Sites, *, noisy: bool) -> Moments:
        return maps.evaluate(self, sites, 2, noisy=noisy)

    def moments(self, sites: Sites, noise: Array) -> Moments:
        mean, variance = self._moments(sites, noisy=False)
        return mean, variance + noise.astype(variance.dtype)

    def predictive(self, sites: Sites) -> Moments:
        return self._moments(sites, noisy=True)

    def term_moments(self, index: int, sites: Sites) -> Moments:
        function = functools.partial(predict.term_moments, index=index)
        return predict.over_sites(function, self, sites, 2)

    def slope_moments(self, sites: Sites, column: int) -> Moments:
        function = functools.partial(predict.slope_moments, column=column)
        return predict.over_sites(function, self, sites, 2)

    def weighted_sum(self, sites: Sites, shares: Array) -> Moments:
        means = masked(self.mean_at(sites), sites, 0)
        mean = (xp := namespace(means, shares)).asarray(xp.vdot(means, shares))
        return mean, functionals.variance_of_sum(self, sites, shares)

    def joint_covariance(self, X: Array) -> Array:
        return functionals.covariance(self, X)

    def draw(self, key: Array, count: int) -> Drawn:
        return draws.draw(self, key, count)
