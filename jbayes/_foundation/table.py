"""Arrays and frames of input points, as one checked (n, d) array."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from jbayes._foundation.columns import Columns
from jbayes._foundation.errors import InputError
from jbayes._foundation.numbers import as_numeric
from jbayes._foundation.trees import Array, is_traced, namespace


def _names(table: Any) -> tuple[Hashable, ...] | None:
    if isinstance(table, Mapping):
        return tuple(table)
    return tuple(table.columns) if hasattr(table, "columns") else None


def require_names(given: Sequence[Hashable], wanted: Sequence[Hashable], name: str) -> None:
    """Refuse a table or grid that lacks a column of the training data."""
    missing = [column for column in wanted if column not in given]
    if missing:
        raise InputError(
            f"{name} has no column {missing[0]!r}: the model was fitted to {list(wanted)}, and "
            f"{name} has {list(given)}. Add or rename it."
        )


def _stack(table: Any, names: Sequence[Hashable], name: str) -> Array:
    parts = [as_numeric(table[column], f"{name}[{column!r}]") for column in names]
    if len({part.shape for part in parts}) != 1 or parts[0].ndim != 1:
        raise InputError(f"{name} needs columns of one length, each with a name of its own.")
    return namespace(*parts).stack([part.astype(float) for part in parts], axis=1)


def require_finite(points: Array, name: str, columns: Columns | None = None) -> None:
    """Refuse NaN or infinity, naming the first. Good input costs no temporary array."""
    if is_traced(points) or points.size == 0 or points.dtype.kind != "f":
        return
    if np.isfinite(float(points.min())) and np.isfinite(float(points.max())):
        return
    place = np.argwhere(~np.isfinite(points))[0]
    column = f", column {columns.key(int(place[1]))!r}" if columns and columns.width > 1 else ""
    raise InputError(
        f"{name} has {points[tuple(place)]} in row {place[0]}{column}; inputs must be finite, so "
        "fill in or drop that row."
    )


def read_points(table: Any, name: str, like: Columns | None = None) -> tuple[Array, Columns]:
    """Points as a finite (n, d) array, with its columns; matched to `like` by name if possible."""
    names = _names(table)
    if names is None:
        points = as_numeric(table, name)
    else:
        if like and like.names:
            require_names(names, like.names, name)
            names = like.names
        points = _stack(table, names, name)
    if points.ndim == 1 or (points.ndim == 0 and like):
        points = points.reshape(-1, 1)
    if points.ndim != 2 or points.shape[1] == 0:
        raise InputError(f"{name} has shape {points.shape}, but must be (n,) or (n, columns).")
    columns = Columns(points.shape[1], names)
    if like and like.width != columns.width:
        raise InputError(
            f"{name} has {columns.width} column(s), but the model was fitted to {like.width}; "
            f"pass an array of shape (n, {like.width}), even for one point."
        )
    require_finite(points, name, columns)
    return points, columns
