"""The IDs of people and the names of SNPs, as frames, series and PLINK's tables carry them."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._tables.alignment import row_labels
from jbayes._tables.captions import is_data_array
from jbayes._tables.table import column_names

# The names of an index that nobody has named. The last two are xarray's.
_UNNAMED = (None, "index", "dim_0", "dim_1")


def as_ids(values: Any) -> np.ndarray:
    """Labels as integers if they are whole numbers, and otherwise as strings of any length."""
    array = np.asarray(values, dtype=None if hasattr(values, "dtype") else object)
    # Before 2.3, NumPy decodes bytes only in an array of their own type.
    if array.dtype == object and set(map(type, array.flat)) <= {int, float, np.int64, bytes}:
        array = np.array(array.tolist())
    # A merge turns pandas's integers into floats, which hold them exactly up to 2⁵³.
    if array.dtype.kind == "f" and (abs(array) < 2**53).all() and (array % 1 == 0).all():
        return array.astype(np.int64)
    return array if array.dtype.kind in "iu" else array.astype(np.dtypes.StringDType())


def as_text(values: Any) -> np.ndarray:
    """Labels as strings of any length."""
    return as_ids(values).astype(np.dtypes.StringDType(), copy=False)


class Labels(NamedTuple):
    """A label for each person or SNP. A person in a family is the pair (family, ID)."""

    ids: np.ndarray
    families: np.ndarray | None = None
    numbered: bool = False  # an unnamed index of integers, which may be row numbers or IDs

    @classmethod
    def restore(cls, ids: np.ndarray, families: np.ndarray | None = None) -> "Labels":
        """The labels that `stored` was taken from."""
        return cls(ids, families, ids.dtype.kind in "iu")

    @property
    def stored(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The IDs and families as text. Only an unnamed index of integers stays as integers."""
        families = None if self.families is None else as_text(self.families)
        return self.ids if self.numbered else as_text(self.ids), families

    @property
    def default(self) -> bool:
        """Whether these are 0, 1, 2, …, which pandas gives to rows that have no labels."""
        return self.numbered and np.array_equal(self.ids, np.arange(len(self.ids)))


def _by_role(names: Iterable[Hashable]) -> dict[str, Hashable]:
    """Which of some names are PLINK's FID and IID, in any case and with or without its #."""
    roles = {str(name).lstrip("#").upper(): name for name in names}
    return {role: roles[role] for role in ("FID", "IID") if role in roles}


def _id_fields(table: Any, index: Any) -> dict[str, Any]:
    """The FID and IID among the levels of an index and the columns or coordinates of a table."""
    levels = _by_role(() if index is None else index.names)
    fields = {role: index.get_level_values(name) for role, name in levels.items()}
    if is_data_array(table):
        table = {name: one for name, one in table.coords.items() if one.dims == table.dims[:1]}
    fields |= {role: table[name] for role, name in _by_role(column_names(table) or ()).items()}
    return fields if "IID" in fields else {}


def _from_fields(fields: dict[str, Any]) -> Labels:
    return Labels(as_ids(fields["IID"]), as_ids(fields["FID"]) if "FID" in fields else None)


def _from_index(index: Any) -> Labels:
    if fields := _id_fields(None, index):
        return _from_fields(fields)
    if index.nlevels == 1 and len(index) and isinstance(index[0], tuple):
        return listed(index.tolist(), "An index of tuples")
    ids = as_ids(index.get_level_values(-1))
    if index.nlevels > 1:
        return Labels(ids, as_ids(index.get_level_values(-2)))
    return Labels(ids, numbered=index.name in _UNNAMED and ids.dtype.kind in "iu")


def _row_index(table: Any) -> Any:
    """The index of a pandas or xarray object, or else a coordinate that tells its rows apart."""
    if (rows := row_labels(table)) is None:
        return None
    unique = (one for one in rows.coordinates.values() if one.is_unique)
    return next(unique, None) if rows.index is None else rows.index


def id_columns(table: Any) -> list[Hashable]:
    """The columns of a table that say who each row is."""
    names = column_names(table) or ()
    return list(_by_role(names).values()) if _id_fields(table, _row_index(table)) else []


def index_labels(table: Any) -> Labels | None:
    """The labels in the index of a table's rows, if it has one."""
    return None if (index := _row_index(table)) is None else _from_index(index)


def labels_of(table: Any) -> Labels | None:
    """The labels of a table's rows: its FID and IID wherever they are, or else its index."""
    fields = _id_fields(table, _row_index(table))
    return _from_fields(fields) if fields else index_labels(table)


def column_labels(table: Any) -> Labels | None:
    """The labels of the columns of a frame or a two-dimensional `DataArray`."""
    if is_data_array(table):
        return index_labels(table.T)
    if (names := column_names(table)) is None:
        return None
    if hasattr(table.columns, "names"):
        return _from_index(table.columns)._replace(families=None)
    return Labels(as_text(names))


def listed(values: Any, name: str) -> Labels:
    """The labels that `values` lists: IDs, (FID, IID) pairs, or a table with those columns."""
    if fields := _id_fields(values, None):
        return _from_fields(fields)
    if hasattr(values, "nlevels"):
        return _from_index(values)._replace(numbered=False)
    cells = np.array(np.asarray(values, dtype=object).tolist(), dtype=object, ndmin=1)
    if cells.shape[1:] not in ((), (1,), (2,)):
        raise InputError(f"{name} has shape {cells.shape}; list IDs, or pairs of FID and IID.")
    *families, ids = map(as_ids, np.atleast_2d(cells.T))
    return Labels(ids, families[0] if families else None)


def names_ids(values: Any) -> bool:
    """Whether a series or an index is called IID, so that integers in it are IDs."""
    return "IID" in _by_role([getattr(values, "name", None)])
