"""The distribution of an unknown variance."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from jbayes._distributions.elementwise import elementwise
from jbayes._distributions.gamma import deviance, stirling_error
from jbayes._distributions.roots import find_roots
from jbayes._distributions.skewed import Skewed, take
from jbayes._runtime.placement import as_data
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import Array, namespace


@elementwise
def _moments(a: Array, b: Array) -> tuple[Array, Array]:
    xp = namespace(a)
    mean = b / xp.where(a > 1, a - 1, 1)
    variance = mean**2 / xp.where(a > 2, a - 2, 1)
    return xp.where(a > 1, mean, xp.inf), xp.where(a > 2, variance, xp.inf)


@elementwise
def _log_density(value: Array, a: Array, b: Array) -> Array:
    xp, outside = namespace(a), (value <= 0) | (value == np.inf)
    value = xp.where(outside, 1, value)
    kernel = 0.5 * xp.log(a / (2 * math.pi)) - stirling_error(a) - deviance(a, b / value)
    return xp.where(outside, -xp.inf, kernel - xp.log(value))


class _Cells(NamedTuple):
    a: np.ndarray
    b: np.ndarray

    def tail(self, value: np.ndarray, upper: bool) -> np.ndarray:
        area = special.gammainc if upper else special.gammaincc
        return area(self.a, self.b / abs(np.maximum(value, 0)))

    def quantile(self, p: np.ndarray) -> np.ndarray:
        return self.b / special.gammainccinv(self.a, p)

    def interval(self, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ends of equal density are explicit in the logarithm of their ratio."""
        z = special.erfinv(np.clip(mass, 1e-9, 1 - 1e-16))

        def inverses(log_width: np.ndarray, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            width = np.exp(log_width)
            return -(a + 1) * width / np.expm1(-width), (a + 1) * width / np.expm1(width)

        def excess(log_width: np.ndarray, cells: np.ndarray) -> np.ndarray:
            a = self.a[cells]
            low, high = inverses(log_width, a)
            outside = np.minimum(special.gammaincc(a, low) + special.gammainc(a, high), 1)
            return np.log(special.erfcinv(outside) / z[cells])

        low, high = inverses(find_roots(excess, np.log(z * np.sqrt(8 / self.a))), self.a)
        return np.where(mass < 1, self.b / low, 0), np.where(mass < 1, self.b / high, np.inf)


class InverseGamma(Skewed):
    """Variances v with density ∝ v⁻ᵃ⁻¹ exp(-b / v)."""

    a: Array
    b: Array

    _per_element = _shown = ("a", "b")

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.a.shape, self.b.shape)

    @in_float64
    def log_prob(self, value: Any) -> Array:
        """The log density at `value`."""
        return _log_density(as_data(self._given(value, "value"), "value"), self.a, self.b)

    def _moments(self) -> tuple[Array, Array]:
        return _moments(self.a, self.b)

    def _cells(self, cells: np.ndarray) -> _Cells:
        return _Cells(*take(self.shape, cells, self.a, self.b))
