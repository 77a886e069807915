"""The columns of the input, by position and by name."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._tables.captions import BLANK, Caption, Levels


@jax.tree_util.register_static  # or NumPy scalars among the labels would be taken for arrays
class Columns(NamedTuple):
    """How many columns X has, and their names if it came as a frame."""

    width: int
    names: tuple[Hashable, ...] | None = None
    levels: tuple[tuple[int, Levels], ...] = ()  # of each categorical column
    outputs: tuple[Hashable, ...] | None = None  # the names of the columns of y
    # These only label results. There is a caption for every column, or for none.
    captions: tuple[Caption, ...] = ()
    response: Caption = BLANK
    # False for a file that does not say whether its uncaptioned columns held dates.
    are_typed: bool = True
    # Each column that may be missing, with the number of fitted rows in which it is.
    gaps: tuple[tuple[int, int], ...] = ()
    remarks: tuple[str, ...] = ()  # on what the default model made of the columns of labels

    @property
    def may_be_missing(self) -> tuple[int, ...]:
        """The positions of the columns that may hold NaN."""
        return tuple(index for index, _ in self.gaps)

    @property
    def has_times(self) -> bool:
        """Whether any column holds dates or durations."""
        return any(caption.is_time for caption in self.captions)

    def find(self, column: Hashable) -> int:
        """The position of a column given by position or name."""
        if isinstance(column, int | np.integer):
            if not -self.width <= column < self.width:
                raise InputError(
                    f"The basis reads column {column}, but X has only {self.width}, counted "
                    "from 0. Pass column= to say which it should read."
                )
            return int(column) % self.width
        if self.names is None or column not in self.names:
            known = "no names" if self.names is None else f"columns {list(self.names)}"
            raise InputError(
                f"The basis reads column {column!r}, but X has {known}. Give X a column of that "
                "name, or choose the column by its position."
            )
        return self.names.index(column)

    def select(self, columns: tuple[Hashable, ...] | None) -> tuple[int, ...]:
        """The positions of several columns, or of all that are not categorical."""
        if columns is not None:
            return tuple(map(self.find, columns))
        if len(self.levels) == self.width:
            raise InputError("Every column of X is categorical; choose one to read with columns=.")
        return tuple(index for index in range(self.width) if index not in dict(self.levels))

    def key(self, index: int) -> Hashable:
        """What a user would call a column: its name if that is text, or else its position."""
        name = self.names[index] if self.names else None
        return name if isinstance(name, str) else index

    def caption(self, index: int) -> Caption:
        """How to label a column."""
        key, caption = self.key(index), self.captions[index] if self.captions else BLANK
        name = key if isinstance(key, str) else caption.name
        default = f"x{index}" if self.width > 1 else "x"
        return caption._replace(name=name or default, levels=dict(self.levels).get(index))

    def captioned(self, captions: Iterable[Caption]) -> "Columns":
        """These columns with captions, unless those add nothing to their names."""
        kept = tuple(c._replace(name="" if self.names else c.name, levels=None) for c in captions)
        return self._replace(captions=kept if any(c != BLANK for c in kept) else ())

    def bare(self) -> "Columns":
        """These columns without what only labels results."""
        return self._replace(captions=(), response=BLANK, are_typed=True)


def as_selection(columns: Any) -> tuple[Hashable, ...] | None:
    """One or several positions or names as a tuple. None, for all columns, stays None."""
    if columns is None:
        return None
    several = isinstance(columns, Iterable) and not isinstance(columns, str)
    selection = tuple(
        c.item() if isinstance(c, np.generic) else c for c in (columns if several else [columns])
    )
    if not selection:
        raise InputError("columns is empty; name at least one, or leave it out for all.")
    return selection
