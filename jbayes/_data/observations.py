"""Training data, checked."""

from typing import Any, NamedTuple

import numpy as np

from jbayes._data.grid import Grid, as_where, grid_sites, in_grid_order
from jbayes._data.rows import Cells, as_cells
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import first_place
from jbayes._runtime.numbers import all_finite, as_numeric, ones
from jbayes._runtime.trees import Array, is_traced, namespace
from jbayes._tables.captions import BLANK, caption_of, is_data_array
from jbayes._tables.columns import Columns
from jbayes._tables.table import (
    Categories,
    as_frame,
    only,
    read_points,
    require_finite,
    require_names,
)
from jbayes.basis import Basis


class Observations(NamedTuple):
    """Rows of training data, in the dtypes and the memory in which they came."""

    X: Array | Cells  # (n, d)
    y: Array  # (n,) or (n, k); NaN where missing
    weight: Array  # (n,)
    columns: Columns
    std_error: Array | None = None  # shaped like y
    shape: tuple[int, ...] = ()  # of the rows as given: (n,), or a grid's
    grid: Grid | None = None


def _per_row(value: Any, name: str, shape: tuple[int, ...], *, outputs: bool) -> Array:
    """An array with an entry for each row or cell, and perhaps a last axis, as (n,) or (n, k)."""
    array, rank = as_numeric(value, name), len(shape)
    if array.ndim == 0 and name != "y":
        array = namespace(array).broadcast_to(array, shape)
    if rank == 1 and array.ndim and len(array) != shape[0]:
        raise InputError(
            f"{name} has {len(array)} rows but X has {shape[0]}; pass one for each row of X."
        )
    if array.shape[:rank] != shape or array.ndim > rank + outputs or 0 in array.shape:
        more = ", or that with a last axis of outputs" if outputs else ""
        raise InputError(f"{name} has shape {array.shape}, but must have shape {shape}{more}.")
    return array.reshape(-1, *array.shape[rank:])


def _require_no_infinity(y: Array) -> None:
    if is_traced(y) or y.dtype.kind != "f" or (isinstance(y, np.ndarray) and all_finite(y)):
        return
    # These skip NaN, and make no temporary array.
    ends = (np.fmin.reduce(y, None), np.fmax.reduce(y, None)) if isinstance(y, np.ndarray) else y
    if (abs(namespace(y).asarray(ends)) == np.inf).any():
        row = first_place(namespace(y).isinf(y))[0]
        raise InputError(
            f"y is infinite in row {row}; correct it, or make it NaN to leave the row out."
        )


def require_sizes(array: Array, name: str) -> None:
    """Refuse weights or errors that are negative or not finite."""
    require_finite(array, name)
    if not is_traced(array) and array.size and array.min() < 0:
        place = first_place(array < 0)
        raise InputError(f"{name} is {array[place]} in row {place[0]}; it must be zero or more.")


def _read_errors(std_error: Any, y: Array, shape: tuple[int, ...]) -> Array:
    errors = _per_row(std_error, "std_error", shape, outputs=y.ndim == 2)
    if errors.ndim == 2 and errors.shape != y.shape:
        raise InputError(f"std_error has shape {errors.shape} but y has shape {y.shape}.")
    xp = namespace(errors, y)
    # A missing observation needs no error.
    errors = xp.where(xp.isnan(y), 1, errors if errors.ndim == y.ndim else errors[:, None])
    require_sizes(errors, "std_error")
    return errors


def _ones(y: Array) -> Array:
    """A weight of 1 for each row, made where y is so that it need not travel there."""
    if isinstance(y, np.ndarray) or is_traced(y):
        return ones(len(y))
    return namespace(y).ones_like(y if y.ndim == 1 else y[:, 0], float)


def _gridded(array: Any, like: Columns | None) -> tuple[Grid, Any]:
    """An `xarray.DataArray` of responses as X and y."""
    grid = as_where(array.rename(None), like) if like else None
    return grid if isinstance(grid, Grid) else Grid.like(array), array


def _grid_rows(
    grid: Grid, like: Columns | None, categories: Categories, grids: bool
) -> tuple[Array | Cells, Columns]:
    names = (*grid.names, *grid.raster_names) if grid.names else None
    columns = like or Columns(len(grid.axes) + len(grid.rasters), names)
    sites = grid_sites(grid, columns)
    separable = grids and sites.layout and not grid.rasters and not categories
    X: Array | Cells = Cells(sites.axes, sites.layout or ()) if separable else sites.points()
    if categories and not like:
        table = dict(zip(names, sites.points().T, strict=True)) if names else X
        X, columns = read_points(table, "X", None, categories)
    return X, like or columns.captioned([*grid.captions, *[BLANK] * len(grid.rasters)])


def _named_outputs(y: Any, columns: Columns, like: Columns | None) -> tuple[Any, Columns]:
    """y with its outputs in the order of training, and the columns with what y calls itself."""
    by_frame, names = not is_data_array(y), None
    if by_frame and hasattr(y, "columns"):
        names = tuple(y.columns)
    elif not by_frame and y.dims[-1:] == ("output",) and "output" in y.coords:
        names = tuple(y["output"].values.tolist())
    if not like:
        return y, columns._replace(outputs=names, response=caption_of(y)._replace(dtype=""))
    if names and like.outputs and like.outputs != names:
        require_names(names, like.outputs, "y")
        y = y[list(like.outputs)] if by_frame else y.sel(output=list(like.outputs))
    return y, like


def _read_y(y: Any, shape: tuple[int, ...], mask: Array | None) -> Array:
    y = _per_row(y, "y", shape, outputs=True)
    if mask is not None:
        y = namespace(y, mask).where(mask.reshape(-1, *[1] * (y.ndim - 1)), y, np.nan)
    _require_no_infinity(y)
    return y


def _read_weight(sample_weight: Any, shape: tuple[int, ...], mask: Array | None) -> Array:
    weight = _per_row(sample_weight, "sample_weight", shape, outputs=False)
    weight = weight if mask is None else namespace(weight, mask).where(mask.ravel(), weight, 0)
    require_sizes(weight, "sample_weight")
    return weight


def read_observations(
    X: Any,
    y: Any,
    sample_weight: Any,
    like: Columns | None = None,
    *,
    std_error: Any = None,
    categories: Categories = (),
    grids: bool = False,
) -> Observations:
    """Check and convert training data. With `grids`, rows that form one are kept as `Cells`."""
    if isinstance(y, Basis):
        raise InputError("The second argument is y; if X holds it too, pass the basis as basis=.")
    # With one dimension and no coordinate, an array is only a list of numbers.
    if y is None and is_data_array(X) and (X.ndim > 1 or X.coords):
        X, y = _gridded(X, like)
    grid, mask = (X, X.mask) if isinstance(X, Grid) else (None, None)
    if grid:
        given = {"y": y, "sample_weight": sample_weight, "std_error": std_error}
        y, sample_weight, std_error = (in_grid_order(grid, v, k) for k, v in given.items())
        shape, (X, columns) = grid.shape, _grid_rows(grid, like, categories, grids)
    else:
        X, columns = read_points(X, "X", like, categories)
        shape, X = (len(X),), as_cells(X) if grids else X
    if 0 in shape:
        raise InputError("X has no rows; pass at least one observation.")
    if y is None:
        raise InputError(
            "y is missing; pass it. X alone may be an xarray.DataArray with coordinates, or an "
            "iterable of (X, y) chunks."
        )
    # A frame on a grid is a raster, whose columns are not outputs.
    if not isinstance(y, np.ndarray) and (len(shape) == 1 or is_data_array(y)):
        y, columns = _named_outputs(as_frame(y), columns, like)
    y = _read_y(y, shape, mask)
    weight = _ones(y) if sample_weight is None else _read_weight(sample_weight, shape, mask)
    errors = None if std_error is None else _read_errors(std_error, y, shape)
    return Observations(X, y, weight, columns, errors, shape, grid)


def read_for(
    basis: Basis,
    X: Any,
    y: Any,
    sample_weight: Any,
    std_error: Any = None,
    like: Columns | None = None,
) -> Observations:
    """Training data for a basis. One that names all its columns ignores a frame's others."""
    X = X if isinstance(X, np.ndarray) else only(X, basis.named_columns())
    return read_observations(
        X, y, sample_weight, like, std_error=std_error, categories=basis.categories(), grids=True
    )
