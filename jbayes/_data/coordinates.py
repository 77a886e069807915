"""The coordinates that say where the cells of an `xarray.DataArray` are."""

from typing import Any

from jbayes._display.selection import EAST, NORTH, TIME, direction
from jbayes._tables.axes import dimensions_of
from jbayes._tables.captions import caption_of


def locating(array: Any) -> list[str]:
    """The names of coordinates, such as 2-D latitudes, that stand in for those of dimensions."""
    bare = {name for name, coordinate in dimensions_of(array) if coordinate is None}
    found = {
        name: one.dims
        for name, one in array.coords.items()
        if one.ndim and name not in array.dims and bare.issuperset(one.dims)
        if one.dtype.kind in "iufM" and direction(caption_of(one)) in (EAST, NORTH, TIME)
    }
    return list(found) if len(found) >= len(set().union(*found.values())) else []


def spanned(array: Any, names: Any) -> set[str]:
    """The dimensions along which some coordinates, or dimensions, of an array vary."""
    return {dimension for name in names for dimension in array[name].dims}
