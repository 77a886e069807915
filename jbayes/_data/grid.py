"""Rectangular grids of points, held as their axes."""

from collections.abc import Collection, Sequence
from typing import Any

import equinox as eqx
import numpy as np

from jbayes._data.coordinates import locating, spanned
from jbayes._data.covering import covering_axes
from jbayes._display.text import show
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import on_callers_devices
from jbayes._runtime.numbers import as_float, as_numeric
from jbayes._runtime.trees import Array, Module, assemble, is_traced, replace
from jbayes._tables.axes import Axis, dimensions_of, match, on_axes, require_same_places
from jbayes._tables.captions import Caption, is_data_array
from jbayes._tables.categories import read_values
from jbayes._tables.table import read_points, require_finite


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
    raster_captions: tuple[Caption, ...] = eqx.field(static=True)
    # The axes that only number the cells, since rasters say where those are.
    unread: tuple[str, ...] = eqx.field(static=True)

    def __init__(self, /, *axes: Any, **named_axes: Any) -> None:
        if not (axes or named_axes) or (axes and named_axes):
            raise InputError("Grid needs at least one axis, and all by position or all by name.")
        given = named_axes.items() or enumerate(axes)
        read = [_read_axis(values, f"Grid axis {label!r}") for label, values in given]
        vars(self).update(vars(_grid_of(read, tuple(named_axes) or None)))

    @classmethod
    def like(cls, array: Any) -> "Grid":
        """The grid of an `xarray.DataArray`, with the attributes of its coordinates and its CRS.

        A dimension named "output" holds independent outputs, and is left out. Where dimensions
        have no coordinates, latitudes and longitudes over them say where the cells are.
        """
        if not is_data_array(array):
            raise InputError(
                f"Grid.like takes an xarray.DataArray, not a {type(array).__name__}; of a Dataset, "
                "pass one variable."
            )
        return grid_around(array, locating(array))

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
        return _grid_of(list(map(Axis, captions, axes)), names if named else None)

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
        terms in them keep the fast route. They may hold labels, and may be missing where the grid
        is masked. An `xarray.DataArray` is matched to the axes by its dimensions and coordinates.
        """
        added = {name: _read_raster(self, values, name) for name, values in rasters.items()}
        for name, (raster, _) in added.items():
            self._require_shape(raster, name)
            if name in (*(self.names or ()), *self.raster_names):
                raise InputError(f"The grid already has a column {name!r}; choose another name.")
        return replace(
            self,
            rasters=(*self.rasters, *(raster for raster, _ in added.values())),
            raster_captions=(*self.raster_captions, *(caption for _, caption in added.values())),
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
    first, last = (show(end, caption) for end in caption.restore(np.asarray(axis)[[0, -1]]))
    return f"{len(axis):,} from {first} to {last}" if len(axis) > 1 else f"1 at {first}"


def _read_axis(values: Any, name: str) -> Axis:
    numbers, caption = read_values(values, name)
    if numbers.ndim > 1:
        raise InputError(f"{name} has shape {numbers.shape}; pass its 1-D coordinates, not a mesh.")
    axis = as_float(numbers, name).reshape(-1)
    require_finite(axis, name)
    return Axis(caption, axis)


def _grid_of(axes: Collection[Axis], names: Any) -> Grid:
    each = zip(axes, names or [""] * len(axes), strict=True)
    return assemble(
        Grid,
        axes=tuple(axis.numbers for axis in axes),
        names=names,
        captions=tuple(axis.caption._replace(name=name) for axis, name in each),
        mask=None,
        **dict.fromkeys(("rasters", "raster_names", "raster_captions", "unread"), ()),
    )


def grid_around(array: Any, coordinates: Sequence[Any]) -> Grid:
    """The grid of a `DataArray`, with some of its further coordinates as columns."""
    axes: dict[str, Any] = {}
    for name, coordinate in dimensions_of(array):
        if not isinstance(name, str):
            raise InputError(f"The array has a dimension named {name!r}; rename it with text.")
        if name != "output":
            axes[name] = np.arange(array.sizes[name]) if coordinate is None else coordinate
    grid = Grid(**axes).with_columns(**{name: array[name] for name in coordinates})
    grid = replace(grid, unread=tuple(k for k in axes if k in spanned(array, coordinates)))
    for raster in grid.rasters:  # a swath has no coordinates off the edge of the Earth
        grid = grid.where(~np.isnan(raster)) if np.isnan(raster).any() else grid
    return grid


def axes_of(grid: Grid) -> list[Axis]:
    """The axes of a grid, each with its caption."""
    return list(map(Axis, grid.captions, grid.axes))


def locations_of(grid: Grid) -> dict[str, Array]:
    """The rasters that say where the cells are, if the axes do not."""
    return dict(zip(grid.raster_names, grid.rasters, strict=True)) if grid.unread else {}


def in_grid_order(grid: Grid, values: Any, name: str) -> Any:
    """`values` in the order of a grid's cells, if they are labelled."""
    return on_axes(values, axes_of(grid), name, locations_of(grid))


def _read_raster(grid: Grid, values: Any, name: str) -> tuple[Array, Caption]:
    if found := match(values, axes_of(grid), name):
        require_same_places(values, found, locations_of(grid), name)
    numbers, caption = read_values(found.select(values) if found else values, name)
    return found.arrange(numbers) if found else numbers, caption._replace(name=name)
