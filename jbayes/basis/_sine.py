"""The Laplacian eigenfunctions of an interval."""

from collections.abc import Hashable
from typing import Any, ClassVar

import equinox as eqx
import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.numbers import as_count, as_interval
from jbayes._runtime.trees import Array
from jbayes._runtime.trigonometry import sin_pi
from jbayes.basis._bands import Band, Products, neighbour_index, neighbours
from jbayes.basis._base import OneColumn


class Sine(OneColumn):
    """√(2/L) sin(jπ(x - low)/L) for j = 1 … size, with L = high - low; zero outside the box.

    Under a `Matern` or `SquaredExponential` prior these make a Gaussian process. Leave about two
    lengthscales between the data and each end of the box, or let `Auto` choose box and size.

    Args:
        low: The start of the box.
        high: The end of the box.
        size: The number of functions. The shortest wavelength is 2L/size.
        column: A position or name.
    """

    default_prior: ClassVar[str] = "Matern"
    _numpy: ClassVar[bool] = True

    low: Array
    high: Array
    count: int = eqx.field(static=True)

    def __init__(self, low: Any, high: Any, size: int, *, column: Hashable | None = None) -> None:
        self._choose(column)
        self.low, self.high = as_interval(low, high)
        self.count = as_count(size, "size", least=1)

    @property
    def size(self) -> int:
        return self.count

    @property
    def spacing(self) -> Array:
        """The step between angular frequencies, which is also the lowest."""
        return np.pi / (self.high - self.low)

    def _phase(self, X: Array) -> Array:
        """The position within the box, from 0 to 1, and 0 outside it; of shape (1, n)."""
        u = (X[None, :, self.index] - self.low) / (self.high - self.low)
        return xp.where((u <= 0) | (u >= 1), 0, u)

    def features(self, X: Array) -> Array:
        height = xp.sqrt(2 / (self.high - self.low))
        return height * sin_pi(np.arange(1.0, self.size + 1)[:, None] * self._phase(X))

    @property
    def product_size(self) -> int:
        return 2 * self.size - 1

    def products(self) -> Products:
        # sin a sin b = sin²((a + b)/2) - sin²((a - b)/2). For odd a + b, each square becomes the
        # product of the two whole frequencies on either side.
        apart, i, j = xp.indices((2, self.size, self.size), dtype=np.int32).reshape(3, -1)
        total = xp.where(apart == 1, xp.abs(i - j) - 2, i + j)
        coefficient = xp.where(total < 0, 0, 1 - 2 * apart).astype(float)
        index = neighbour_index(xp.maximum(total, 0), self.size)
        # The rounding of a phase grows with its frequency.
        return Products(i, j, index, coefficient, 1 + self.size / 100)

    def product_band(self, X: Array, band: Band) -> Band:
        return neighbours(band.values)

    def envelope(self, X: Array) -> Band:
        return Band.full(xp.where(self._phase(X) > 0, 2 / (self.high - self.low), 0))
