"""Arrays and frames of input points, as one checked (n, d) array."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._runtime.extras import import_extra
from jbayes._runtime.mesh import first_place
from jbayes._runtime.numbers import all_finite, as_numeric
from jbayes._runtime.trees import Array, is_traced, namespace
from jbayes._tables.alignment import aligned
from jbayes._tables.captions import BLANK, Caption, Levels, caption_of, is_data_array, require_alike
from jbayes._tables.categories import encode
from jbayes._tables.columns import Columns

# The categorical columns of a basis, by position or name, each with its levels if they are given.
Categories = Sequence[tuple[Hashable, Levels | None]]
# Marks the columns of new training data in which a model takes missing values.
WithGaps = Callable[[Columns], Columns]

_THROUGH_NARWHALS = ("duckdb", "ibis", "pyarrow")


def as_frame(table: Any) -> Any:
    """A table that can be read column by column, as pandas's and Polars's frames can as they are.

    Lazy frames, and those of other libraries, go through narwhals. A `DataArray` is a table if
    its second dimension is labelled with text.
    """
    if is_data_array(table) and table.ndim == 2 and table[table.dims[1]].dtype.kind in "OU":
        return {key: table[:, k] for k, key in enumerate(table[table.dims[1]].values.tolist())}
    kind = type(table)
    library = kind.__module__.partition(".")[0].lstrip("_")
    if not hasattr(kind, "columns") or not (
        hasattr(kind, "collect") or library in _THROUGH_NARWHALS
    ):
        return table
    frame = import_extra("narwhals.stable.v2", "frames").from_native(table)
    return frame.collect() if hasattr(frame, "collect") else frame


def column_names(table: Any) -> tuple[Hashable, ...] | None:
    """The names of the columns of a frame, a mapping or a record array; or else None."""
    if isinstance(table, Mapping):
        return tuple(table)
    if isinstance(table, np.ndarray):
        return table.dtype.names
    return tuple(table.columns) if hasattr(table, "columns") else None


def require_names(given: Sequence[Hashable], wanted: Sequence[Hashable], name: str) -> None:
    """Refuse a table or grid that lacks a column of the training data."""
    missing = [column for column in wanted if column not in given]
    if missing:
        raise InputError(
            f"{name} has no column {missing[0]!r}: the model was fitted to {list(wanted)}, and "
            f"{name} has {list(given)}. Add or rename it."
        )


def require_finite(points: Array, name: str, columns: Columns | None = None) -> None:
    """Refuse infinity, and NaN where it has no meaning. Finite input costs no temporary array."""
    if is_traced(points) or points.size == 0 or points.dtype.kind != "f":
        return
    if all_finite(points):
        return
    xp = namespace(points)
    bad = ~xp.isfinite(points)
    if columns and columns.gaps:
        is_optional = np.isin(np.arange(columns.width), columns.may_be_missing)
        if not (bad := xp.where(is_optional[None, :], xp.isinf(points), bad)).any():
            return
    place = first_place(bad)
    column = f", column {columns.key(place[1])!r}" if columns and columns.width > 1 else ""
    raise InputError(
        f"{name} has {points[place]} in row {place[0]}{column}; inputs must be finite, so "
        "fill in or drop that row."
    )


def _as_matrix(points: Array, name: str, like: Columns | None) -> Array:
    if points.ndim == 1 or (points.ndim == 0 and like):
        points = namespace(points).reshape(points, (-1, 1))
    if points.ndim != 2 or points.shape[1] == 0:
        raise InputError(
            f"{name} has shape {points.shape}, but must be (n,) or (n, columns); reshape it to "
            "have a row for each point."
        )
    return points


def columns_of(matrix: Array) -> list[Array]:
    """`list(matrix.T)`, which JAX refuses for an array that spans processes."""
    return [matrix[:, index] for index in range(matrix.shape[1])]


def _require_width(width: int, like: Columns | None, name: str) -> None:
    if like and like.width != width:
        raise InputError(
            f"{name} has {width} column(s), but the model was fitted to {like.width}; "
            f"pass an array of shape (n, {like.width}), even for one point."
        )


def _is_one_block(table: Any, names: tuple[Hashable, ...]) -> bool:
    """Whether a pandas or Polars frame has just these columns, in order, and all of floats."""
    if not hasattr(table, "to_numpy") or not hasattr(type(table), "dtypes"):
        return False
    if not names or column_names(table) != names or len(set(names)) < len(names):
        return False
    return all(
        kind.kind == "f" if isinstance(kind, np.dtype) else getattr(kind, "is_float", bool)()
        for kind in set(table.dtypes)
    )


def split(
    table: Any, names: tuple[Hashable, ...] | None, name: str, like: Columns | None = None
) -> list[Any]:
    """The columns of a frame that have these names, or all those of an array."""
    if names is not None:
        if isinstance(table, Mapping):
            (table,) = aligned(**{name: {column: table[column] for column in names}})
        return [table[column] for column in names]
    is_array = hasattr(table, "shape") or hasattr(table, "to_pylist")  # Arrow's have no shape
    cells = table if is_array else np.array(table, dtype=object)
    is_column = len(getattr(cells, "shape", [0])) == 1
    return [cells] if is_column else columns_of(_as_matrix(cells, name, like))


def column_label(name: str, columns: Columns, index: int) -> str:
    """What an error calls one column of a table."""
    return f"{name}[{columns.key(index)!r}]" if columns.names else name


def _by_column(
    table: Any, name: str, like: Columns | None, categories: Categories
) -> tuple[Array, Columns]:
    """Read a frame, or an array that may hold labels, one column at a time."""
    names = column_names(table)
    if names is not None:
        if like and like.names:
            require_names(names, like.names, name)
            names = like.names
        # pandas hands such a frame over uncopied, which spares a second copy of X in memory.
        if not categories and _is_one_block(table, names):
            _require_width(len(names), like, name)
            return table.to_numpy().astype(float, copy=False).view(), Columns(len(names), names)
    raw = split(table, names, name, like)
    _require_width(len(raw), like, name)
    columns = Columns(len(raw), names).captioned(map(caption_of, raw))
    levels: dict[int, Any] = {columns.find(key): given for key, given in categories}
    for index, values in enumerate(raw):
        label = column_label(name, columns, index)
        if index in levels:
            values, levels[index] = encode(values, levels[index], label)
        raw[index] = as_numeric(values, label).astype(float, copy=False)
    if len({part.shape for part in raw}) != 1 or raw[0].ndim != 1:
        raise InputError(f"{name} needs columns of one length, each with a name of its own.")
    xp = namespace(*raw)
    # NumPy copies whole columns five times as fast as `stack` interleaves them.
    points = np.array(raw).T if xp is np else xp.stack(raw, axis=1)
    return points, columns._replace(levels=tuple(sorted(levels.items())))


def read_points(
    table: Any,
    name: str,
    like: Columns | None = None,
    categories: Categories = (),
    with_gaps: WithGaps | None = None,
) -> tuple[Array, Columns]:
    """Points as an (n, d) array, with its columns; matched to `like` by name if possible.

    They are finite, but for NaN in the columns that may be missing.
    """
    categories = like.levels if like else categories
    table = as_frame(table)
    if categories or column_names(table) is not None or _has_mixed_rows(table):
        points, columns = _by_column(table, name, like, categories)
    else:
        points = _as_matrix(as_numeric(table, name), name, like)
        columns = Columns(points.shape[1])
        _require_width(columns.width, like, name)
        if (caption := caption_of(table)) != BLANK:
            # An array has one type for all its columns, and one name if it has only one.
            each = (
                caption if columns.width == 1 else Caption(dtype=caption.dtype, clock=caption.clock)
            )
            columns = columns.captioned([each] * columns.width)
    if like:
        require_same_meaning(columns.captions, like, name)
        columns = columns._replace(gaps=like.gaps)
    elif with_gaps:
        columns = with_gaps(columns)
    require_finite(points, name, columns)
    return points, like or columns


def _has_mixed_rows(table: Any) -> bool:
    """Whether a table is rows of Python objects, of which some may be dates and others not."""
    if isinstance(table, np.ndarray):
        return table.dtype.kind == "O" and table.ndim == 2
    first = table[0] if isinstance(table, list | tuple) and table else None
    return isinstance(first, list | tuple) and any(caption_of(cell).is_time for cell in first)


def require_same_meaning(captions: Sequence[Caption], like: Columns, name: str) -> None:
    """Refuse columns whose dates or map coordinates cannot be compared with the training data's."""
    for index, caption in enumerate(captions if like.are_typed else ()):
        wanted = like.caption(index)
        if caption != BLANK and (wanted.levels is None or wanted.is_time):
            require_alike(caption, wanted, f"Column {wanted.name!r} of {name}", "the training data")


def only(table: Any, wanted: Sequence[Hashable] | None) -> Any:
    """A frame without the columns that are not `wanted`, if those are all names that it has."""
    names = column_names(table := as_frame(table))
    if not (names and wanted and all(isinstance(k, str) and k in names for k in wanted)):
        return table
    return {name: table[name] for name in names if name in wanted}
