"""Logistic steps."""

from collections.abc import Hashable
from typing import Any, ClassVar

from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array
from jbayes.basis._placed import Placed


class Sigmoid(Placed):
    """Steps 1 / (1 + exp(-(x - c) / w)) over one column.

    Args:
        centres: The middle c of each step, or `jb.Learn` of them.
        width: w: one number or one for each centre, or `jb.Learn` of either. Left out, it is
            learned.
        column: A position or name.
    """

    _numpy: ClassVar[bool] = True

    def __init__(self, centres: Any, width: Any = None, *, column: Hashable | None = None) -> None:
        self._choose(column)
        self._place(centres, width)

    def features(self, X: Array) -> Array:
        z = self._distance(X)
        return xp.exp(-xp.logaddexp(0.0, -z))
