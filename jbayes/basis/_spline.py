"""B-splines on evenly spaced knots."""

import functools
from collections.abc import Hashable
from typing import Any, ClassVar

import equinox as eqx
import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.numbers import as_count, as_interval
from jbayes._runtime.trees import Array
from jbayes.basis._bands import Band, Products
from jbayes.basis._base import OneColumn


class BSpline(OneColumn):
    """B-splines on evenly spaced knots, continued as straight lines outside [low, high].

    They sum to 1 everywhere. Under the default `Smooth` prior they are P-splines.

    Args:
        low: The start of the range.
        high: The end of the range, which has `size - degree` knot intervals.
        size: The number of functions.
        degree: The degree of the pieces.
        column: A position or name.
    """

    default_prior: ClassVar[str] = "Smooth"
    _numpy: ClassVar[bool] = True

    low: Array
    high: Array
    count: int = eqx.field(static=True)
    degree: int = eqx.field(static=True)

    def __init__(
        self, low: Any, high: Any, size: int, degree: int = 3, *, column: Hashable | None = None
    ) -> None:
        self._choose(column)
        self.low, self.high = as_interval(low, high)
        self.degree = as_count(degree, "degree", least=0)
        self.count = as_count(size, f"size, for degree {degree},", least=self.degree + 1)

    @property
    def size(self) -> int:
        return self.count

    @property
    def sums_to_one(self) -> bool:
        return True

    @property
    def is_level(self) -> bool:
        return True

    @property
    def _cells(self) -> int:
        return self.size - self.degree

    def _locate(self, X: Array) -> tuple[Array, Array]:
        """The nearest knot interval, and the position in it: from 0 to 1 inside the range."""
        t = (X[:, self.index] - self.low) / (self.high - self.low) * self._cells
        cell = xp.floor(t).clip(0, self._cells - 1).astype(np.int32)
        return cell, t - cell.astype(float)

    def band(self, X: Array) -> Band:
        cell, t = self._locate(X)
        below, inner, above = _pieces(self.degree)[..., None]
        powers, t = _bernstein(t[None, :], 1 - t[None, :], self.degree), t[None, :]
        values = sum(inner[:, k] * power for k, power in enumerate(powers))
        values = xp.where(t < 0, below[:, 0] - t * below[:, 1:2].sum(axis=1), values)
        values = xp.where(t > 1, above[:, 0] + (t - 1) * above[:, 1:2].sum(axis=1), values)
        return Band(values, self.size, cell)

    def features(self, X: Array) -> Array:
        return self.band(X).dense()

    @property
    def product_size(self) -> int:
        return (self._cells + 2) * (2 * self.degree + 1)

    def products(self) -> Products:
        # On each interval, and on each side of the range, a product is one polynomial.
        tables = np.array(
            [[[np.convolve(a, b) for b in side] for a in side] for side in _pieces(self.degree)]
        )[np.r_[0, np.ones(self._cells, dtype=int), 2]]
        region, i, j, power = (index.astype(np.int32) for index in np.nonzero(tables))
        first = np.clip(region - 1, 0, self._cells - 1)
        index = region * (2 * self.degree + 1) + power
        return Products(first + i, first + j, index, tables[region, i, j, power])

    def product_band(self, X: Array, band: Band) -> Band:
        cell, t = self._locate(X)
        region = xp.where(t < 0, 0, xp.where(t > 1, cell + 2, cell + 1))
        a = xp.where(t < 0, -t, xp.where(t > 1, t - 1, t))
        b = xp.where((t < 0) | (t > 1), 1, 1 - t)
        values = xp.stack(_bernstein(a, b, 2 * self.degree))
        return Band(values, self.product_size, region * len(values))


def _bernstein(a: Array, b: Array, degree: int) -> list[Array]:
    return [a**k * b ** (degree - k) for k in range(degree + 1)]


@functools.cache
def _pieces(degree: int) -> np.ndarray:
    """The non-zero splines below the range, on a knot interval, and above the range.

    Entry [side, spline, k] multiplies aᵏ b^(degree - k). On an interval (a, b) is (t, 1 - t), so
    no coefficient is negative and nothing cancels. Outside, it is (distance to the range, 1).
    """
    inner = np.ones((1, 1))
    for d in range(1, degree + 1):  # the Cox-de Boor recursion
        padded = np.pad(inner, ((1, 1), (0, 0)))
        rising = [np.convolve(padded[j], [d - j, d - j + 1]) for j in range(d + 1)]
        falling = [np.convolve(padded[j + 1], [j + 1, j]) for j in range(d + 1)]
        inner = np.add(rising, falling) / d
    below = np.zeros_like(inner)
    below[:, 0] = inner[:, 0]
    if degree > 0:
        below[:, 1] = degree * inner[:, 0] - inner[:, 1]
    return np.stack([below, inner, below[::-1]])
