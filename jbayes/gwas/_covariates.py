"""Covariates as named numeric columns, with an indicator for each level of a column of text."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_float
from jbayes._tables.table import column_names, require_names


def _split(table: Any) -> dict[Hashable, Any]:
    names = column_names(table)
    if names is not None:
        return {name: table[name] for name in names}
    array = table if isinstance(table, np.ndarray) else np.asarray(table, dtype=object)
    if array.ndim not in (1, 2):
        raise InputError(f"covariates has shape {array.shape}, but must be (n,) or (n, columns).")
    return dict(enumerate([table] if array.ndim == 1 else array.T))


def _levels(column: Any, name: Hashable) -> tuple[str, ...] | None:
    """The sorted labels in a column of text, or None for numbers."""
    if np.asarray(column).dtype.kind not in "OUT":
        return None
    labels = {cell for cell in np.asarray(column, dtype=object) if isinstance(cell, str)}
    numerals = [label for label in labels if label.lstrip("-").replace(".", "", 1).isdigit()]
    if 2 * len(numerals) > len(labels) and 10 * len(labels) > len(column) > 100:
        raise InputError(
            f"covariates[{name!r}] holds numbers as text, such as {min(numerals)!r}; convert them, "
            "with NaN for missing, or each would be a category."
        )
    return tuple(sorted(labels)) or None


def _indicators(column: Any, levels: tuple[str, ...], name: Hashable) -> np.ndarray:
    cells = np.asarray(column, dtype=object)
    is_text = np.array([isinstance(cell, str) for cell in cells], dtype=bool)
    strays = as_float(cells[~is_text], f"covariates[{name!r}]")
    unknown = [*sorted(set(cells[is_text]) - set(levels)), *strays[~np.isnan(strays)].tolist()]
    if unknown:
        raise InputError(f"covariates[{name!r}] has {unknown[0]!r}, which is not among {levels}.")
    found = np.full((len(cells), len(levels) - 1), np.nan)
    found[is_text] = cells[is_text, None] == np.array(levels[1:], dtype=object)[None, :]
    return found


@dataclasses.dataclass(frozen=True, eq=False)
class Encoding:
    """The columns of the training covariates, and the levels of those that are text."""

    levels: dict[Hashable, tuple[str, ...] | None]

    @classmethod
    def of(cls, table: Any) -> "Encoding":
        columns = {} if table is None else _split(table)
        return cls({name: _levels(column, name) for name, column in columns.items()})

    @property
    def names(self) -> tuple[Hashable, ...]:
        """A name for each encoded column. The first level of a column of text is its baseline."""
        return tuple(
            label
            for name, levels in self.levels.items()
            for label in ([name] if levels is None else [f"{name}={v}" for v in levels[1:]])
        )

    def encode(self, table: Any) -> np.ndarray:
        """`table` as an (n, columns) array with NaN for missing."""
        columns = _split(table)
        if column_names(table) is None or list(self.levels) == list(range(len(self.levels))):
            if len(columns) != len(self.levels):
                raise InputError(
                    f"covariates has {len(columns)} column(s), but the model was fitted to "
                    f"{len(self.levels)}."
                )
            columns = dict(zip(self.levels, columns.values(), strict=True))
        require_names(list(columns), list(self.levels), "covariates")
        parts = [
            as_float(columns[name], f"covariates[{name!r}]")[:, None]
            if levels is None
            else _indicators(columns[name], levels, name)
            for name, levels in self.levels.items()
        ]
        if len({len(part) for part in parts}) > 1:
            raise InputError("covariates needs columns of one length.")
        values = np.concatenate(parts, axis=1)
        if np.isinf(values).any():
            row = np.argwhere(np.isinf(values))[0, 0]
            raise InputError(f"covariates is infinite in row {row}; make it NaN if it is missing.")
        return values
