"""Periodic functions."""

from collections.abc import Hashable
from typing import Any, ClassVar

import equinox as eqx
import numpy as np

from jbayes._parameters.learn import as_hyperparameter, with_start
from jbayes._runtime.backend import xp
from jbayes._runtime.numbers import as_count
from jbayes._runtime.trees import Array
from jbayes._runtime.trigonometry import sin_pi
from jbayes.basis._bands import Band, Products
from jbayes.basis._base import OneColumn


class Fourier(OneColumn):
    """sin and cos of 2πkx / period, in that order, for k = 1 … harmonics. There is no constant.

    Args:
        period: A number, a duration if x is a date, or `jb.Learn` of one. The evidence has an
            optimum near every alias, so start close, or give bounds and `restarts`.
        harmonics: The number of pairs.
        column: A position or name.
    """

    _numpy: ClassVar[bool] = True

    period: Any
    harmonics: int = eqx.field(static=True)

    def __init__(self, period: Any, harmonics: int, *, column: Hashable | None = None) -> None:
        self._choose(column)
        self.period = with_start(as_hyperparameter(period, "period"), "period")
        self.harmonics = as_count(harmonics, "harmonics", least=1)

    @property
    def size(self) -> int:
        return 2 * self.harmonics

    @property
    def is_level(self) -> bool:
        return True

    def _waves(self, X: Array, first: int, last: int) -> Array:
        turns = X[None, :, self.index] / self.period
        multiples, quarter = np.divmod(np.arange(first, last + 1, 0.5)[:, None], 1)
        return sin_pi(2 * multiples * (turns - turns.round()) + quarter)

    def features(self, X: Array) -> Array:
        return self._waves(X, 1, self.harmonics)

    @property
    def product_size(self) -> int:
        return 4 * self.harmonics + 2

    def products(self) -> Products:
        # Each product is half a wave at the sum of the frequencies, and half at their difference.
        summed, i, j = np.indices((2, self.size, self.size), dtype=np.int32).reshape(3, -1)
        a, b, cosines = i // 2 + 1, j // 2 + 1, i % 2 + j % 2
        of_sum = np.where(cosines == 0, -1, 1)
        of_difference = np.where(cosines == 1, np.sign(a - b) * (1 - 2 * (i % 2)), 1)
        index = 2 * np.where(summed, a + b, abs(a - b)) + (cosines != 1)
        coefficient = 0.5 * np.where(summed, of_sum, of_difference)
        return Products(i, j, index, coefficient, 1 + self.size / 100)

    def product_band(self, X: Array, band: Band) -> Band:
        return Band.full(self._waves(X, 0, 2 * self.harmonics))

    def envelope(self, X: Array) -> Band:
        return Band.full(xp.ones((1, len(X))))
