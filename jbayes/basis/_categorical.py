"""Indicators of the levels of a column."""

from collections.abc import Hashable
from typing import Any, ClassVar

import equinox as eqx
import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import Array, replace
from jbayes._tables.captions import Levels, codes
from jbayes._tables.columns import Columns
from jbayes._tables.table import Categories
from jbayes.basis._bands import Band, Products
from jbayes.basis._base import Basis, OneColumn


def _plain(level: Any) -> Any:
    """A NumPy scalar as Python's. Times in nanoseconds would otherwise become integers."""
    if isinstance(level, np.datetime64 | np.timedelta64) and isinstance(level.item(), int):
        level = level.astype(f"{level.dtype.kind}8[us]")
    return level.item() if isinstance(level, np.generic) else level


class Categorical(OneColumn):
    """One feature for each level of a column of labels or numbers: 1 at that level, else 0.

    `Linear()` and `Auto()` leave this column out unless it is named to them.

    Under `Flat` it is a fixed factor. Beside an intercept its first level is the reference, with a
    weight of exactly 0, and each other weight is a difference from that level.

    Args:
        levels: The levels, in the order of the features. Left out, those in the data: in
            the order of a pandas category or a Polars enum, and otherwise sorted.
            Give them to predict at levels with no rows, to merge statistics, or under `jit`.
        column: A position or name.

    Example:
        >>> jb.basis.Categorical()(["oak", "ash", "oak"]).tolist()
        [[0.0, 1.0], [1.0, 0.0], [0.0, 1.0]]
    """

    _numpy: ClassVar[bool] = True

    levels: Levels | None = eqx.field(static=True)

    def __init__(self, levels: Any = None, *, column: Hashable | None = None) -> None:
        self._choose(column)
        if levels is not None:
            levels = tuple(map(_plain, levels))
            if not levels or len(set(levels)) < len(levels):
                raise InputError(f"levels must be distinct, and at least one; they are {levels}.")
        self.levels = levels

    @property
    def size(self) -> int:
        if self.levels is None:
            raise InputError(
                "Categorical has no size before it sees data; give it levels=, or ask post.basis."
            )
        return len(self.levels)

    def categories(self, position: int = 0) -> Categories:
        return [(position if self.column is None else self.column, self.levels)]

    def bind(self, columns: Columns, position: int = 0) -> Basis:
        index = columns.find(position if self.column is None else self.column)
        levels = dict(columns.levels).get(index, self.levels)
        if self.levels not in (None, levels):
            raise InputError(
                f"Column {columns.key(index)!r} is given two different lists of levels; give every "
                "Categorical on it the same."
            )
        return replace(self, index=index, levels=levels)

    def band(self, X: Array) -> Band:
        numbers = np.array(codes(self.levels or ()))
        order, x = np.argsort(numbers).astype(np.int32), X[:, self.index]
        place = xp.minimum(xp.searchsorted(numbers[order], x), self.size - 1)
        found = xp.asarray(order)[place]
        # Only traced data can hold an unknown level here; it has been refused otherwise.
        return Band(
            xp.where(xp.asarray(numbers)[found] == x, 1.0, xp.nan)[None, :], self.size, found
        )

    def features(self, X: Array) -> Array:
        return self.band(X).dense()

    @property
    def product_size(self) -> int:
        return self.size

    def products(self) -> Products:
        each = np.arange(self.size, dtype=np.int32)
        return Products(each, each, each, np.ones(self.size))

    def product_band(self, X: Array, band: Band) -> Band:
        return band
