"""The columns of a trait or of covariates, with a row for each genotyped person."""

from collections.abc import Hashable, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_float
from jbayes._tables.alignment import aligned
from jbayes._tables.captions import is_data_array
from jbayes._tables.table import as_frame, column_names
from jbayes.gwas._labels import column_labels, id_columns
from jbayes.gwas._matching import Roster


class Table(NamedTuple):
    """The columns of an argument, apart from FID and IID."""

    source: Any
    columns: dict[Hashable, Any]
    named: bool

    @classmethod
    def of(cls, table: Any, name: str) -> "Table":
        """An array, series, frame or mapping of columns."""
        table = as_frame(table)
        if (names := column_names(table)) is None:
            return cls._of_array(table, name)
        if len(set(names)) < len(names):
            raise InputError(f"{name} has two columns of one name; drop or rename one.")
        if ids := id_columns(table):
            table = aligned(**{name: table})[0]
        return cls(table, {key: table[key] for key in names if key not in ids}, named=True)

    @classmethod
    def _of_array(cls, table: Any, name: str) -> "Table":
        array = table if hasattr(table, "ndim") else np.asarray(table, dtype=object)
        if array.ndim not in (1, 2):
            raise InputError(f"{name} has shape {array.shape}, but must be (n,) or (n, columns).")
        if array.shape == (0,):
            return cls(table, {}, named=False)
        if array.ndim == 1:
            return cls(table, {0: table}, named=False)
        labels = column_labels(array) if is_data_array(array) else None
        names = labels.ids.tolist() if labels else range(array.shape[1])
        return cls(table, dict(zip(names, array.T, strict=True)), named=bool(labels))

    def rows(self, people: Roster, name: str) -> dict[Hashable, np.ndarray]:
        """For each column, the row of each person. A mapping's columns have their own labels."""
        lengths = {key: _length(column) for key, column in self.columns.items()}
        if isinstance(self.source, Mapping) and not id_columns(self.source):
            return {
                key: people.rows(column, lengths[key], f"{name}[{key!r}]")
                for key, column in self.columns.items()
            }
        sizes = {*lengths.values(), *(_length(self.source[key]) for key in id_columns(self.source))}
        if len(sizes) > 1:
            raise InputError(f"{name} needs columns of one length.")
        rows = people.rows(self.source, sizes.pop(), name) if lengths else np.arange(0)
        return dict.fromkeys(lengths, rows)


def _length(column: Any) -> int:
    return len(column) if isinstance(column, Sized) and not isinstance(column, str) else 1


def _flat(cells: np.ndarray, name: str) -> np.ndarray:
    if cells.size != len(cells := np.atleast_1d(cells)):
        raise InputError(f"{name} has shape {cells.shape}; give each of its columns a name.")
    return cells.ravel()


def read_cells(column: Any, rows: np.ndarray, name: str) -> np.ndarray:
    """Some rows of a column, as Python objects."""
    if isinstance(column, np.ma.MaskedArray):
        column = column.tolist()  # which has None for what is masked
    return _flat(np.asarray(column, dtype=object), name)[rows]


def read_numbers(column: Any, rows: np.ndarray, name: str) -> np.ndarray:
    """Some rows of a column, as numbers with NaN for missing."""
    values = _flat(np.asarray(as_float(column, name)), name)[rows]
    if np.isinf(values).any():
        row = rows[np.isinf(values)][0]
        raise InputError(f"{name} is infinite in row {row}; make it NaN if it is missing.")
    return values
