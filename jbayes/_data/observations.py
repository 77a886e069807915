"""Training data, checked."""

from typing import Any, NamedTuple

import numpy as np

from jbayes._data.grid import Grid, in_grid_order
from jbayes._data.rows import Cells, as_cells
from jbayes._data.settings import check_settings
from jbayes._data.sites import grid_columns, grid_sites
from jbayes._data.where import as_where
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import fetch, first_place
from jbayes._runtime.numbers import all_finite, as_numeric, ones
from jbayes._runtime.trees import Array, is_traced, namespace
from jbayes._tables.alignment import (
    aligned,
    in_output_order,
    is_pandas,
    output_names,
)
from jbayes._tables.captions import Levels, caption_of, is_data_array
from jbayes._tables.categories import Spare, has_spares
from jbayes._tables.columns import Columns
from jbayes._tables.table import (
    Categories,
    WithGaps,
    as_frame,
    only,
    read_points,
    require_finite,
)
from jbayes.basis import Basis
from jbayes.basis._auto import has_auto


class Observations(NamedTuple):
    """Rows of training data, in the dtypes and the memory in which they came."""

    X: Array | Cells  # (n, d)
    y: Array  # (n,) or (n, k); NaN where missing
    weight: Array  # (n,)
    columns: Columns
    std_error: Array | None = None  # shaped like y
    shape: tuple[int, ...] = ()  # of the rows as given: (n,), or a grid's
    grid: Grid | None = None

    def used(self) -> np.ndarray:
        """Whether each row has a weight, and a y for some output."""
        has_y = ~np.isnan(fetch(self.y)).reshape(len(self.y), -1).all(axis=1)
        return np.asarray(has_y & (fetch(self.weight) > 0))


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
        raise InputError(
            f"std_error has shape {errors.shape} but y has shape {y.shape}; give it that shape, or "
            "one error for each row."
        )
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


def _with_spares(columns: Columns) -> dict[int, Levels]:
    return {index: levels for index, levels in columns.levels if has_spares(levels)}


def _as_training(X: Array, columns: Columns) -> Array:
    """X with each label that has no level as `Spare.OTHER`, so that `Spare.NEW` gets no rows."""
    if not (factors := _with_spares(columns)):
        return X
    highest = np.full((1, columns.width), np.inf)
    highest[0, list(factors)] = [levels.index(Spare.OTHER) for levels in factors.values()]
    return namespace(X).minimum(X, highest)


def _grid_rows(
    grid: Grid, like: Columns | None, basis: Basis | None, grids: bool, with_gaps: WithGaps | None
) -> tuple[Array | Cells, Columns]:
    categories = basis.categories() if basis else ()
    columns = like or grid_columns(grid, categories, _unread(grid, basis))
    columns = with_gaps(columns) if with_gaps else columns
    sites = grid_sites(grid, columns)
    if not (grids and sites.layout) or grid.rasters or categories or _with_spares(columns):
        return sites.points(), columns
    read = [(axis, k) for axis, k in zip(sites.axes, sites.layout, strict=True) if k >= 0]
    axes, order = zip(*read, strict=True)
    return Cells(axes, order) if len(axes) > 1 else axes[0][:, None], columns


def _unread(grid: Grid, basis: Basis | None) -> list[str]:
    """The axes that are not inputs: those that number cells, and lone bands, times or levels."""
    named = basis.named_columns() if basis else []
    lone = [name for name, size in zip(grid.names or (), grid.shape, strict=False) if size == 1]
    if not basis or len(lone) == len(grid.axes) or any(isinstance(key, int) for key in named):
        return list(grid.unread)
    # An explicit basis may count on a lone time, as when a cube is summarised slice by slice.
    return [*grid.unread, *(k for k in lone if k not in named and (k == "band" or has_auto(basis)))]


def _with_outputs(y: Any, columns: Columns) -> Columns:
    """The columns, with what y calls itself and its outputs."""
    response = caption_of(y)._replace(dtype="", clock=None, crs="")
    return columns._replace(outputs=output_names(y), response=response)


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


def _in_one_order(grid: Grid | None, X: Any, given: dict[str, Any]) -> tuple[Any, ...]:
    """X and the values of its rows, with all that are labelled in one order."""
    if grid is None:
        return aligned(X=X, **given)
    # Series with row numbers for labels say nothing of the grid, but they do of each other.
    series = {k: v for k, v in given.items() if len(grid.shape) == 1 and is_pandas(v)}
    given |= zip(series, aligned(**series), strict=True)
    return X, *(in_grid_order(grid, values, name) for name, values in given.items())


def read_observations(
    X: Any,
    y: Any,
    sample_weight: Any,
    like: Columns | None = None,
    *,
    std_error: Any = None,
    basis: Basis | None = None,
    grids: bool = False,
    ignored: Categories = (),
    with_gaps: WithGaps | None = None,
) -> Observations:
    """Check and convert training data. With `grids`, rows that form one are kept as `Cells`.

    `ignored` lists columns of labels that the basis does not read.
    """
    if isinstance(y, Basis):
        raise InputError("The second argument is y; if X holds it too, pass the basis as basis=.")
    # With one dimension and no coordinate, an array is only a list of numbers.
    if y is None and is_data_array(X) and (X.ndim > 1 or X.coords):
        X, y = _gridded(X, like)
    grid, mask, table = (X, X.mask, None) if isinstance(X, Grid) else (None, None, X)
    if grid:
        shape, (X, columns) = grid.shape, _grid_rows(grid, like, basis, grids, with_gaps)
        X = _as_training(X, columns)
    else:
        categories = [*basis.categories(), *ignored] if basis else ()
        X, columns = read_points(X, "X", like, categories, with_gaps)
        X = _as_training(X, columns)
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
        y = y if is_data_array(y) else as_frame(y)
        columns = like or _with_outputs(y, columns)
        y = in_output_order(y, columns.outputs, "y")
    std_error = in_output_order(std_error, columns.outputs, "std_error")
    given = {"y": y, "sample_weight": sample_weight, "std_error": std_error}
    _, y, sample_weight, std_error = _in_one_order(grid, table, given)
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
    prior: Any = None,
    **options: Any,
) -> Observations:
    """Training data for a basis. One that names all its columns ignores a frame's others."""
    if y is not None and not isinstance(X, np.ndarray):
        X = only(X, basis.named_columns())
    data = read_observations(
        X, y, sample_weight, like, std_error=std_error, basis=basis, grids=True, **options
    )
    check_settings(basis, prior, data.X, data.columns)
    return data
