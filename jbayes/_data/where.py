"""The places at which a question is asked: points, a grid, or an array that stands for one."""

import math
from typing import Any

import numpy as np

from jbayes._data.coordinates import spanned
from jbayes._data.grid import Grid, grid_around, in_grid_order
from jbayes._data.sites import grid_sites, layout_of
from jbayes._display.places import Legend, Places, places
from jbayes._runtime.device import require_room_for_results
from jbayes._runtime.errors import InputError
from jbayes._tables.alignment import aligned, in_output_order, row_labels
from jbayes._tables.captions import is_data_array
from jbayes._tables.columns import Columns
from jbayes._tables.table import read_points
from jbayes.basis._sites import Sites

_SURELY_FITS = 1 << 20
# A prediction copies up to this many coordinates, and beyond that refers to the caller's.
_CHEAP_TO_COPY = 1 << 16


def as_where(where: Any, columns: Columns) -> Any:
    """The grid of an `xarray.DataArray` that spans a model's columns. Anything else is kept."""
    if not is_data_array(where):
        return where
    # A lone series or coordinate gives its name to a model that has no names of columns.
    names = columns.names or [caption.name for caption in columns.captions[:1] if caption.name]
    known = {*where.coords, *(where.dims if len(names) > 1 else ())}
    if not names or where.name in names or not known.issuperset(names):
        return where
    if any(where.sizes[k] != 1 for k in set(where.dims) - spanned(where, names) - {"output"}):
        return where
    # Selecting one entry of a dimension leaves a coordinate that has none.
    where = where.expand_dims([name for name in names if not where[name].ndim])
    return grid_around(where, [name for name in names if name not in where.dims])


def at_places(where: Any, columns: Columns, values: Any, name: str) -> Any:
    """A value for each place, in the order of `where` if both are labelled."""
    values = in_output_order(values, columns.outputs, name) if name == "std_error" else values
    if isinstance(where := as_where(where, columns), Grid):
        return in_grid_order(where, values, name)
    return aligned(where=where, **{name: values})[1] if row_labels(values) else values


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
        located = slice(None if where.unread else 0)
        legend = legend._replace(
            layout=layout_of(where, legend.columns),
            captions=where.captions,
            rasters=where.raster_captions[located],
        )
        return places(None, where.axes, legend, where.rasters[located])
    points = sites.arrays[0]
    if isinstance(points, np.ndarray) and points.size <= _CHEAP_TO_COPY:
        points = points.astype(float)
    return places(points, (), legend._replace(rows=row_labels(where)))
