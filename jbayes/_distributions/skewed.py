"""Distributions that need not be symmetric, whose intervals must be searched for."""

import abc
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jbayes._distributions.distribution import Distribution
from jbayes._distributions.ranked_score import ranked_score
from jbayes._distributions.symmetric import as_probability
from jbayes._runtime.numbers import as_float
from jbayes._runtime.precision import for_caller, in_float64
from jbayes._runtime.threads import in_threads
from jbayes._runtime.trees import Array, is_traced


class Skewed(Distribution):
    """Families of any shape.

    Tail areas come from SciPy, whose incomplete beta and gamma functions stay accurate for huge
    counts. They work under `jit` and `vmap`, but have no derivatives.
    """

    @abc.abstractmethod
    def _moments(self) -> tuple[Array, Array]:
        """The mean and the variance."""

    @abc.abstractmethod
    def _cells(self, cells: np.ndarray) -> Any:
        """The elements at some flat positions, as an object with NumPy methods.

        Those are `tail(value, upper)`, `log_density(value)`, `quantile(p)` and `interval(mass)`.
        """

    @property
    def _block(self) -> int:
        """How many elements to work on at a time."""
        return 1 << 14

    @property
    @in_float64
    def mean(self) -> Array:
        """The mean of each element."""
        return self._moments()[0]

    @property
    @in_float64
    def variance(self) -> Array:
        """The variance of each element."""
        return self._moments()[1]

    def cdf(self, value: Any) -> Array:
        """The probability of `value` or less."""
        return _on_host(
            self, lambda d, x: [d.tail(x, False)], as_float(self._given(value, "value"), "value")
        )[0]

    def sf(self, value: Any) -> Array:
        """The probability of exceeding `value`, accurate far into the tail."""
        return _on_host(
            self, lambda d, x: [d.tail(x, True)], as_float(self._given(value, "value"), "value")
        )[0]

    def log_prob(self, value: Any) -> Array:
        """The log density at `value`."""
        return _on_host(
            self, lambda d, x: [d.log_density(x)], as_float(self._given(value, "value"), "value")
        )[0]

    def crps(self, value: Any) -> Array:
        """The continuous ranked probability score at `value`, by quadrature. Lower is better."""
        value, discrete = as_float(self._given(value, "value"), "value"), self._discrete
        return _on_host(self, lambda d, x: [ranked_score(d, x, discrete=discrete)], value)[0]

    def quantile(self, p: Any) -> Array:
        """The value below which probability `p` lies."""
        return _on_host(
            self, lambda d, p: [d.quantile(p)], as_probability(self._given(p, "p"), "p")
        )[0]

    def interval(self, mass: Any = 0.95) -> tuple[Array, Array]:
        """The ends of the highest-density interval that holds probability `mass`."""
        low, high = _on_host(
            self, lambda d, m: d.interval(m), as_probability(self._given(mass, "mass"), "mass"), 2
        )
        return low, high


def take(shape: tuple[int, ...], cells: np.ndarray, *arrays: Array) -> list[np.ndarray]:
    """The entries at flat positions of arrays that broadcast to `shape`."""
    return [np.broadcast_to(array, shape).flat[cells] for array in arrays]


@in_float64
def _on_host(
    distribution: Skewed, method: Callable[..., Any], argument: Array, outputs: int = 1
) -> Sequence[Array]:
    own = distribution.shape
    shape = np.broadcast_shapes(own, argument.shape)

    def compute(distribution: Skewed, argument: Array) -> list[np.ndarray]:
        cells = np.broadcast_to(np.arange(math.prod(own)).reshape(own), shape).ravel()
        values = np.broadcast_to(argument, shape).ravel()
        results, block = np.empty((outputs, len(cells))), distribution._block

        def store(start: int) -> None:
            part = slice(start, start + block)
            with np.errstate(all="ignore"):
                results[:, part] = method(distribution._cells(cells[part]), values[part])

        list(in_threads(store, range(0, len(cells), block), "probabilities"))
        return [result.reshape(shape) for result in results]

    if not is_traced(distribution, argument):
        return compute(distribution, argument)
    wanted = [jax.ShapeDtypeStruct(shape, float)] * outputs
    return for_caller(
        jax.pure_callback(
            compute, wanted, distribution._at(None), argument, vmap_method="sequential"
        )
    )
