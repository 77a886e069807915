"""Logistic steps."""

from collections.abc import Hashable
from typing import Any

import jax

from jbayes._foundation.trees import Array
from jbayes.basis._placed import Placed


class Sigmoid(Placed):
    """Steps 1 / (1 + exp(-(x - c) / w)) over one column.

    Args:
        centres: The middle c of each step, or `jb.Learn` of them.
        width: w: one number or one for each centre, or `jb.Learn` of either. Left out, it is
            learned.
        column: A position or name.
    """

    def __init__(self, centres: Any, width: Any = None, *, column: Hashable | None = None) -> None:
        self._choose(column)
        self._place(centres, width)

    def features(self, X: Array) -> Array:
        return jax.nn.sigmoid(self._distance(X))
