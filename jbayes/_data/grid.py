"""Rectangular grids of points, held as their axes."""

import math
from collections.abc import Collection, Iterable
from typing import Any

import equinox as eqx
import numpy as np

from jbayes._data.arrays import on_axes
from jbayes._data.covering import covering_axes
from jbayes._display.places import Legend, Places, places
from jbayes._display.text import show
from jbayes._runtime.device import require_room_for_results
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import first_place, on_callers_devices
from jbayes._runtime.numbers import as_float, as_numeric
from jbayes._runtime.trees import Array, Module, assemble, is_traced, namespace, replace
from jbayes._tables.captions import Caption, caption_of, is_data_array
from jbayes._tables.columns import Columns
from jbayes._tables.table import encode, read_points, require_finite, require_names
from jbayes.basis._sites import Sites

_SURELY_FITS = 1 << 20
# A prediction copies up to this many coordinates, and beyond that refers to the caller's.
_CHEAP_TO_COPY = 1 << 16


class Grid(Module):
    """Every combination of one value from each axis, without ever listing them.

    Results on a grid have shape `(len(axis0), len(axis1), ...)`. Axes need not be evenly spaced.
    Named axes are matched to the columns of a training frame by name, and otherwise axes stand
    for the columns in order.

    Example:
        >>> jb.Grid(lon=np.linspace(0, 1, 300), lat=np.linspace(0, 1, 200)).shape
        (300, 200)
    """

    axes: tuple[Array, ...]
    names: tuple[str, ...] | None = eqx.field(static=True)
    rasters: tuple[Array, ...]
    raster_names: tuple[str, ...] = eqx.field(static=True)
    mask: Array | None
    captions: tuple[Caption, ...] = eqx.field(static=True)

    def __init__(self, /, *axes: Any, **named_axes: Any) -> None:
        given = () if axes and named_axes else axes or tuple(named_axes.values())
        vars(self).update(vars(self._of(given, tuple(named_axes) or None, map(caption_of, given))))

    @classmethod
    def _of(cls, axes: Collection[Any], names: Any, captions: Iterable[Caption]) -> "Grid":
        if not axes:
            raise InputError("Grid needs at least one axis, and all by position or all by name.")
        labelled = zip(names or range(len(axes)), axes, strict=True)
        return assemble(
            cls,
            axes=tuple(_read_axis(values, f"Grid axis {label!r}") for label, values in labelled),
            names=names,
            rasters=(),
            raster_names=(),
            mask=None,
            captions=tuple(Caption("", *caption[1:]) for caption in captions),
        )

    @classmethod
    def like(cls, array: Any) -> "Grid":
        """The grid of an `xarray.DataArray`, with the attributes of its coordinates.

        A dimension named "output" holds independent outputs, and is left out.
        """
        if not is_data_array(array):
            raise InputError(
                f"Grid.like takes an xarray.DataArray, not a {type(array).__name__}; of a Dataset, "
                "pass one variable."
            )
        axes = {name: array[name] for name in array.dims if name != "output"}
        for name, axis in axes.items():
            if not isinstance(name, str):
                raise InputError(f"The array has a dimension named {name!r}; rename it with text.")
            if axis.dtype.kind in "OUT" and axis.size and isinstance(axis.values[0], str):
                raise InputError(
                    f"The coordinate {name!r} holds text. Select one of its entries; or, to fit "
                    'each on its own, rename it "output".'
                )
        return cls._of(axes.values(), tuple(axes), map(caption_of, axes.values()))

    @classmethod
    @on_callers_devices
    def covering(cls, X: Any, shape: Any = None, *, spacing: Any = None, margin: Any = 0) -> "Grid":
        """An evenly spaced grid over the range of each column of X, with its names and dates.

        Args:
            X: Points, as an array or a frame.
            shape: The length of the axes: one for all, one for each, or a mapping by name.
            spacing: The step in place of the length, given in the same ways. For dates it is a
                duration. An axis starts at the least value, and ends at or just past the greatest.
            margin: How far to go beyond the data on each side, as a share of its range.

        Example:
            >>> jb.Grid.covering({"east": [0, 10], "north": [3, 5]}, spacing=0.5)
            Grid(east: 21 from 0 to 10, north: 5 from 3 to 5)
        """
        points, columns = read_points(X, "X")
        axes = covering_axes(points, columns, shape, spacing, margin)
        names = tuple(map(columns.key, range(columns.width)))
        named = all(isinstance(name, str) for name in names)
        captions = map(columns.caption, range(columns.width))
        return cls._of(axes, names if named else None, captions)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(len(axis) for axis in self.axes)

    def _require_shape(self, array: Array, name: str) -> None:
        if array.shape != self.shape:
            raise InputError(
                f"{name} has shape {array.shape} but the grid has shape {self.shape}; give one "
                "value for each cell, with the axes in the grid's order."
            )

    @on_callers_devices
    def with_columns(self, /, **rasters: Any) -> "Grid":
        """The grid with further input columns, given cell by cell.

        They follow the axes in the order given, unless all are matched to a frame by name. Linear
        terms in them keep the fast route. They may be NaN where the grid is masked. An
        `xarray.DataArray` is matched to named axes by its dimensions and coordinates.
        """
        added = {k: as_numeric(in_grid_order(self, array, k), k) for k, array in rasters.items()}
        for name, raster in added.items():
            self._require_shape(raster, name)
            if name in (*(self.names or ()), *self.raster_names):
                raise InputError(f"The grid already has a column {name!r}; choose another name.")
        return replace(
            self,
            rasters=(*self.rasters, *added.values()),
            raster_names=(*self.raster_names, *added),
        )

    @on_callers_devices
    def where(self, mask: Any) -> "Grid":
        """The grid restricted to the cells where `mask` is true. Results elsewhere are NaN."""
        mask = as_numeric(in_grid_order(self, mask, "mask"), "mask")
        self._require_shape(mask, "mask")
        mask = (mask != 0) & (mask == mask) if mask.dtype != bool else mask.copy()
        return replace(self, mask=mask if self.mask is None else mask & self.mask)

    def __repr__(self) -> str:
        each = zip(self.names or [""] * len(self.axes), self.axes, self.captions, strict=True)
        axes = (
            f"{name}{': ' * bool(name)}{_extent(axis, caption)}" for name, axis, caption in each
        )
        more = [f"with {', '.join(self.raster_names)}"] * bool(self.rasters)
        return f"Grid({'; '.join([', '.join(axes), *more, *['masked'] * (self.mask is not None)])})"


def _extent(axis: Array, caption: Caption) -> str:
    if is_traced(axis) or not hasattr(axis, "__array__") or axis.ndim != 1 or not len(axis):
        return str(getattr(axis, "shape", axis))
    first, last = map(show, caption.restore(np.asarray(axis)[[0, -1]]))
    return f"{len(axis):,} from {first} to {last}" if len(axis) > 1 else f"1 at {first}"


def in_grid_order(where: Any, values: Any, name: str) -> Any:
    """`values`, in the order of a grid's cells if both have named dimensions."""
    if isinstance(where, Grid) and where.names and is_data_array(values):
        return on_axes(values, where.names, where.axes, name)
    return values


def as_where(where: Any, columns: Columns) -> Any:
    """The grid of an `xarray.DataArray` that spans a model's columns. Anything else is kept."""
    if not is_data_array(where):
        return where
    # A lone series or coordinate gives its name to a model that has no names of columns.
    names = columns.names or [caption.name for caption in columns.captions[:1] if caption.name]
    # Selecting one entry of a dimension leaves a coordinate that has none.
    single = [name for name in names if name in where.coords and where[name].ndim == 0]
    spans = names and set(where.dims) - {"output"} | set(single) == set(names)
    if not spans or where.name in names or (len(names) == 1 and names[0] not in where.coords):
        return where
    return Grid.like(where.expand_dims(single))


def _read_axis(values: Any, name: str) -> Array:
    if isinstance(values, list | tuple) and any(isinstance(value, str) for value in values):
        raise InputError(f"{name} holds text; give each level as its place in the basis's levels.")
    axis = as_float(values, name)
    if axis.ndim > 1:
        raise InputError(f"{name} has shape {axis.shape}; pass its 1-D coordinates, not a mesh.")
    require_finite(axis.reshape(-1), name)
    return axis.reshape(-1)


def _layout(grid: Grid, columns: Columns) -> tuple[int, ...]:
    names = (*grid.names, *grid.raster_names) if grid.names else None
    by_name = names and columns.names and all(isinstance(n, str) for n in columns.names)
    if by_name:
        require_names(names or (), columns.names or (), "The grid")
    if len(grid.axes) + len(grid.rasters) != columns.width:
        raise InputError(
            f"The grid has {len(grid.axes)} axes and {len(grid.rasters)} further columns, but the "
            f"model was fitted to {columns.width} column(s); give one for each."
        )
    if by_name:
        return columns.select(names)
    if set(grid.raster_names) <= set(columns.names or ()):
        # Rasters go where their names say, and the unnamed axes fill the other places in order.
        placed = tuple(map(columns.find, grid.raster_names))
        return (*(index for index in range(columns.width) if index not in placed), *placed)
    return tuple(range(columns.width))


def _filled(raster: Array, mask: Array | None, name: str) -> Array:
    """A raster that is finite in every cell. Masked cells copy one that is not masked."""
    xp = namespace(raster, mask)
    if mask is not None and raster.size:
        raster = xp.where(mask, raster, raster.ravel()[xp.argmax(mask)])
    if not is_traced(raster) and (mask is None or mask.any()) and not xp.isfinite(raster).all():
        cell = first_place(~xp.isfinite(raster) & (True if mask is None else mask))
        raise InputError(
            f"{name} is {raster[cell]} in cell {cell}; fill it in, or leave such cells out with "
            "grid.where(mask)."
        )
    return raster


def grid_sites(grid: Grid, columns: Columns) -> Sites:
    """A grid as the sites of a model with the given columns."""
    rasters = [
        _filled(r, grid.mask, n) for r, n in zip(grid.rasters, grid.raster_names, strict=True)
    ]
    arrays, layout = [*grid.axes, *rasters], _layout(grid, columns)
    for index, levels in columns.levels:
        # A grid holds numbers, so levels that are not are given by their places.
        codes = tuple(Columns.codes(levels))
        encode(arrays[layout.index(index)], codes, f"The grid's column {columns.key(index)!r}")
    if len(grid.axes) > 1:
        return Sites(arrays, layout, grid.mask)
    points = namespace(*arrays).stack([arrays[k].astype(float) for k in np.argsort(layout)], axis=1)
    return Sites((points,), mask=grid.mask)


def _precision(dtype: Any) -> str:
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    if name not in ("float64", "float32"):
        raise InputError(f"dtype must be float64 or float32, not {name}.")
    return name


def read_where(where: Any, columns: Columns, results: int, dtype: Any = float) -> Sites:
    """Points or a grid as sites, if `results` arrays of a dtype over them fit in memory."""
    if isinstance(where := as_where(where, columns), Grid):
        sites = grid_sites(where, columns)
    else:
        sites = Sites((read_points(where, "where", columns)[0],))
    if dtype is not float:
        sites.dtype = _precision(dtype)
    if (floats := results * math.prod(sites.shape)) > _SURELY_FITS:
        subject = f"A prediction of shape {' × '.join(f'{length:,}' for length in sites.shape)}"
        remedy = "write a grid to a file with jb.write_map, or predict one part at a time"
        require_room_for_results(floats * np.dtype(sites.dtype).itemsize / 8, subject, remedy)
    return sites


def places_of(where: Any, sites: Sites, legend: Legend) -> Places:
    """What a result at `where` needs to label itself."""
    if isinstance(where := as_where(where, legend.columns), Grid):
        names = where.names or [""] * len(where.axes)
        captions = tuple(Caption(k, *c[1:]) for k, c in zip(names, where.captions, strict=True))
        layout = sites.layout or _layout(where, legend.columns)
        return places(None, where.axes, Legend(legend.columns, layout, captions, *legend[3:]))
    points = sites.arrays[0]
    if isinstance(points, np.ndarray) and points.size <= _CHEAP_TO_COPY:
        points = points.astype(float)
    return places(points, (), legend)
