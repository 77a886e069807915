"""Covariates as named numeric columns, with an indicator for each level of a category."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._tables.categories import declared_order
from jbayes._tables.dates import is_missing
from jbayes._tables.table import require_names
from jbayes.gwas._columns import Table, read_cells, read_numbers
from jbayes.gwas._matching import Roster
from jbayes.gwas._trait import PLINK_MISSING, reaches_missing_code


def _levels(column: Any, rows: np.ndarray, name: str) -> tuple[Hashable, ...] | None:
    """The levels that occur: in a category's own order, or sorted for text. None for numbers."""
    dtype = getattr(column, "dtype", None)
    if (order := declared_order(column)) is not None:
        seen = set(read_cells(column, rows, name).tolist())
        return tuple(level for level in order if level in seen)
    if dtype is not None and np.asarray(column).dtype.kind not in "OUT":
        return None
    labels = {cell for cell in read_cells(column, rows, name) if isinstance(cell, str)}
    numerals = [label for label in labels if label.lstrip("-").replace(".", "", 1).isdigit()]
    if 2 * len(numerals) > len(labels) and ("NA" in labels or 10 * len(labels) > len(rows) > 100):
        raise InputError(
            f"{name} holds numbers as text, such as {min(numerals)!r}; convert them, with NaN for "
            'missing. If each is a level, say so with .astype("category").'
        )
    return tuple(sorted(labels)) or None


def _indicators(cells: np.ndarray, levels: tuple[Hashable, ...], name: str) -> np.ndarray:
    number = {level: code for code, level in enumerate(levels)}
    for cell in dict.fromkeys(cells.tolist()):
        if not is_missing(cell) and cell not in number:
            raise InputError(
                f"{name} has {cell!r}, which is not among {levels}; make it one of them, or None "
                "if it is missing."
            )
    codes = np.array([number.get(cell, -1) for cell in cells.tolist()])[:, None]
    return np.where(codes < 0, np.nan, codes == np.arange(1, len(levels)))


@dataclasses.dataclass(frozen=True, eq=False)
class Encoding:
    """The columns of the training covariates, and the levels of those that are categories."""

    levels: dict[Hashable, tuple[Hashable, ...] | None]
    named: bool
    signed: frozenset[Hashable]  # the numeric columns in which -9 is a value, not PLINK's missing

    @classmethod
    def learn(cls, covariates: Any, people: Roster) -> tuple["Encoding", np.ndarray]:
        """The encoding of the training covariates, and their values."""
        table = Table.of({} if covariates is None else covariates, "covariates")
        rows, levels, signed = table.rows(people, "covariates"), {}, set()
        for key, column in table.columns.items():
            name = f"covariates[{key!r}]"
            levels[key] = _levels(column, rows[key], name)
            if levels[key] is None and reaches_missing_code(read_numbers(column, rows[key], name)):
                signed.add(key)
        encoding = cls(levels, table.named, frozenset(signed))
        return encoding, encoding._encode(table.columns, rows, people.count)

    @property
    def names(self) -> tuple[Hashable, ...]:
        """A name for each encoded column. The first level of a category is its baseline."""
        return tuple(
            label
            for name, levels in self.levels.items()
            for label in ([name] if levels is None else [f"{name}={v}" for v in levels[1:]])
        )

    def read(self, covariates: Any, people: Roster) -> np.ndarray:
        """New covariates as (people, columns), matched to the training ones by name if possible."""
        if covariates is None and self.levels:
            raise InputError(f"The model has covariates {list(self.levels)}; pass covariates=.")
        table = Table.of({} if covariates is None else covariates, "covariates")
        columns, keys = table.columns, list(self.levels)
        # A frame that was given no column names has 0, 1, 2, …, which only other such frames share.
        unnamed = keys == list(range(len(keys))) and not (keys and columns.keys() >= set(keys))
        if unnamed or not (table.named and self.named):
            if len(columns) != len(keys):
                raise InputError(
                    f"covariates has {len(columns)} column(s), but the model was fitted to "
                    f"{len(keys)}; pass the same columns."
                )
            columns = dict(zip(keys, columns.values(), strict=True))
        require_names(list(columns), keys, "covariates")
        table = table._replace(columns={key: columns[key] for key in keys})
        return self._encode(table.columns, table.rows(people, "covariates"), people.count)

    def _encode(
        self, columns: dict[Hashable, Any], rows: dict[Hashable, np.ndarray], people: int
    ) -> np.ndarray:
        parts = [np.empty((people, 0))]
        for key, levels in self.levels.items():
            name = f"covariates[{key!r}]"
            if levels is None:
                values = read_numbers(columns[key], rows[key], name)
                coded = (values == PLINK_MISSING) & (key not in self.signed)
                parts.append(np.where(coded, np.nan, values)[:, None])
            else:
                cells = read_cells(columns[key], rows[key], name)
                parts.append(_indicators(cells, levels, name))
        return np.concatenate(parts, axis=1)
