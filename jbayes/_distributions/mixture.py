"""Predictions that mix over draws of the hyperparameters."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import numpy as np

from jbayes._distributions.components import Components
from jbayes._distributions.skewed import Skewed
from jbayes._runtime.trees import Array, replace

# Each component is a whole distribution, so this many leave far less Monte Carlo error in a
# quantile than several thousand plain draws do.
MOST_COMPONENTS = 512


def spaced(count: int) -> np.ndarray:
    """Which of `count` draws to use as components."""
    kept = min(count, MOST_COMPONENTS)
    return np.arange(kept) * count // kept


class Mixture(Skewed):
    """An equal mixture, with a component for each draw of the hyperparameters.

    The mean and variance use every draw, where that is cheap. Probabilities, quantiles and
    intervals use up to 512 evenly spaced draws, whose components are made on demand, for a block
    of elements at a time.
    """

    _mean: Array
    _variance: Array
    _components: Callable[[np.ndarray], Components] = eqx.field(static=True, repr=False)
    _cells_at_once: int = eqx.field(static=True, repr=False)
    _of_counts: bool = eqx.field(static=True, repr=False, default=False)

    _per_element = ("_mean", "_variance")

    @property
    def _discrete(self) -> bool:
        return self._of_counts

    @property
    def shape(self) -> tuple[int, ...]:
        return self._mean.shape

    @property
    def _block(self) -> int:
        return self._cells_at_once

    def _moments(self) -> tuple[Array, Array]:
        return self._mean, self._variance

    def _cells(self, cells: np.ndarray) -> Components:
        return self._components(cells)

    def _part(self, index: tuple[Any, ...]) -> Self:
        flat = np.ravel(np.ravel_multi_index(index, self.shape) if index else 0)
        return replace(
            super()._part(index), _components=lambda cells: self._components(flat[cells])
        )
