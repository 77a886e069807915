"""Gaussian bumps."""

import math
from collections.abc import Hashable
from typing import Any, ClassVar

import equinox as eqx
import numpy as np

from jbayes._parameters.learn import current, is_learned
from jbayes._runtime.backend import xp
from jbayes._runtime.precision import EPSILON
from jbayes._runtime.trees import Array, is_traced
from jbayes.basis._bands import Band, Products, neighbour_index, neighbours
from jbayes.basis._placed import Placed

# Centres count as evenly spaced within this share of a width: np.linspace rounds, too.
_EVEN = 1e-11


class Gaussian(Placed):
    """Bumps exp(-(x - c)² / 2w²) over one column. Multiply them for more columns.

    Evenly spaced centres of one width take the fast routes, since the product of two such bumps
    is a bump at their midpoint.

    Args:
        centres: The centre c of each bump, or `jb.Learn` of them.
        width: The standard deviation w: one number or one for each centre, or `jb.Learn` of
            either. Left out, it is learned.
        normalized: Whether each bump is a normal density, in place of having height 1.
        column: A position or name.

    Example:
        >>> jb.basis.Gaussian([0.0, 1.0], width=1.0)([0.0]).round(3).tolist()
        [[1.0, 0.607]]
    """

    _numpy: ClassVar[bool] = True

    normalized: bool = eqx.field(static=True)
    even: bool = eqx.field(static=True, repr=False)

    def __init__(
        self,
        centres: Any,
        width: Any = None,
        normalized: bool = False,
        *,
        column: Hashable | None = None,
    ) -> None:
        self._choose(column)
        self._place(centres, width)
        self.normalized, self.even = bool(normalized), self._is_even()

    def _is_even(self) -> bool:
        width = current(self.width)
        if width.ndim or is_learned(self.centres) or is_traced(self.centres):
            return False
        scale = np.ptp(self.centres) / self.size if is_traced(width) else width
        return bool(np.abs(self._unevenness()).max() <= _EVEN * scale)

    def _unevenness(self) -> Array:
        offsets = self.centres - self.centres[0]
        return offsets - offsets[-1] * np.linspace(0, 1, self.size)

    def _height(self) -> Array:
        return 1 / (math.sqrt(2 * math.pi) * self.width) if self.normalized else np.ones(())

    def features(self, X: Array) -> Array:
        z = self._distance(X)
        return self._height().reshape(-1, 1) * xp.exp(-0.5 * z * z)

    def highest_envelope(self, X: Array) -> Array:
        return self._height().max() ** 2

    @property
    def product_size(self) -> int | None:
        return 2 * self.size - 1 if self.even else None

    def products(self) -> Products:
        i, j = xp.indices((self.size, self.size), dtype=np.int32).reshape(2, -1)
        step = (self.centres[-1] - self.centres[0]) / max(self.size - 1, 1) / self.width
        further = ((i - j) ** 2 - (i + j) % 2).astype(float)  # than the neighbours, squared
        # The rounding of a centre, magnified by the slope of the bump.
        misplaced = xp.abs(self._unevenness()).max() / EPSILON + xp.ptp(self.centres) / 8
        coefficient = xp.exp(-0.25 * further * step**2)
        return Products(
            i, j, neighbour_index(i + j, self.size), coefficient, 1 + misplaced / self.width
        )

    def product_band(self, X: Array, band: Band) -> Band:
        return neighbours(band.values)
