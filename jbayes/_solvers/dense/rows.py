"""Observations of one output."""

from typing import NamedTuple

import numpy as np

from jbayes._data.rows import Cells
from jbayes._runtime.mesh import local
from jbayes._runtime.trees import Array, namespace
from jbayes._solvers.dense.summary import Totals

# Below this many rows, the separable route saves less than it takes to compile.
_WORTH_LOOKING = 1 << 17


class Rows(NamedTuple):
    """Observations. A row whose y is NaN is missing."""

    weight: Array  # (n,)
    X: Array  # (n, d), or Cells
    y: Array  # (n,)

    def listed(self) -> "Rows":
        """The rows with X as an array."""
        return self._replace(X=self.X.sites().points()) if isinstance(self.X, Cells) else self

    def take(self, chosen: np.ndarray) -> "Rows":
        """Some of the rows, in float64, without listing the rest."""
        if isinstance(self.X, Cells):
            places = np.unravel_index(chosen, [len(axis) for axis in self.X.axes])
            picked = [axis[place] for axis, place in zip(self.X.axes, places, strict=True)]
            X = namespace(*picked).stack([picked[k] for k in np.argsort(self.X.order)], axis=1)
        else:
            X = self.X[chosen]
        some = local((self.weight[chosen], X, self.y[chosen]))
        return Rows(*(array.astype(float) for array in some))


class Errors(NamedTuple):
    """Known measurement errors, and the noise variance that they add to."""

    std_error: Array  # (n,)
    noise: Array


def weigh(
    weight: Array, y: Array, offset: Array, errors: Errors | None
) -> tuple[Array, Array, Totals]:
    """The weight of each row in the sums, y less its offset, and the totals of the rows."""
    xp, weight, y = namespace(weight, y), weight.astype(float), y.astype(float)
    absent, y, missing, log_share = xp.isnan(y), y - offset, xp.zeros(()), xp.zeros(())
    if xp is not np or np.count_nonzero(absent):
        missing = (absent & (weight > 0)).sum().astype(float)
        # Under a trace a negative weight cannot be refused, so it spoils the result visibly.
        weight = xp.where(weight < 0, xp.nan, xp.where(absent, 0, weight))
        y = xp.where(absent, 0, y)
    count = mass = weight.sum()
    if errors is not None:
        total = errors.noise + xp.where(absent, 1, errors.std_error.astype(float)) ** 2
        shares = xp.log(errors.noise) - xp.log(total)
        weight, log_share = weight * xp.exp(shares), weight @ shares
        mass = weight.sum()
    return weight, y, Totals(*map(xp.asarray, (count, missing, mass, weight @ y, log_share)))
