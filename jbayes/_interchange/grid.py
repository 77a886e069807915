"""Rectangular grids of points, held as their axes."""

import math
from typing import Any

import equinox as eqx

from jbayes._foundation.columns import Columns
from jbayes._foundation.device import require_memory
from jbayes._foundation.errors import InputError
from jbayes._foundation.numbers import as_float
from jbayes._foundation.table import read_points, require_finite, require_names
from jbayes._foundation.trees import Array
from jbayes.basis._sites import Sites


class Grid(eqx.Module):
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

    def __init__(self, /, *axes: Any, **named_axes: Any) -> None:
        if bool(axes) == bool(named_axes):
            raise InputError("Grid needs at least one axis, and all by position or all by name.")
        self.names = tuple(named_axes) or None
        labelled = named_axes.items() if named_axes else enumerate(axes)
        self.axes = tuple(_read_axis(values, f"Grid axis {label!r}") for label, values in labelled)

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(len(axis) for axis in self.axes)


def _read_axis(values: Any, name: str) -> Array:
    axis = as_float(values, name)
    if axis.ndim > 1:
        raise InputError(f"{name} has shape {axis.shape}; pass its 1-D coordinates, not a mesh.")
    require_finite(axis.reshape(-1), name)
    return axis.reshape(-1)


def _layout(grid: Grid, columns: Columns) -> tuple[int, ...]:
    by_name = grid.names and columns.names and all(isinstance(n, str) for n in columns.names)
    if by_name:
        require_names(grid.names or (), columns.names or (), "The grid")
    if len(grid.axes) != columns.width:
        raise InputError(
            f"The grid has {len(grid.axes)} axes, but the model was fitted to {columns.width} "
            "column(s); give one axis for each."
        )
    return columns.select(grid.names if by_name else None)


def read_where(where: Any, columns: Columns, results: int) -> Sites:
    """Points or a grid as sites, if `results` arrays over them fit in memory."""
    if isinstance(where, Grid):
        sites = Sites(where.axes, _layout(where, columns))
    else:
        sites = Sites((read_points(where, "where", columns)[0],))
    subject = f"A prediction of shape {' × '.join(f'{length:,}' for length in sites.shape)}"
    require_memory(results * math.prod(sites.shape), subject, "predict one part of it at a time")
    return sites
