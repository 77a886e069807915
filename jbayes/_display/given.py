"""Values that are given for the elements of a result, put in its order by their labels."""

from typing import Any

import jax
import numpy as np

from jbayes._display.places import Coordinate, Layout, Places, batch_rank, lay_out, shared
from jbayes._runtime.numbers import as_numeric
from jbayes._runtime.trees import is_traced
from jbayes._tables.alignment import in_order_of, in_output_order
from jbayes._tables.axes import Axis, Match, dimensions_of, match, on_axes, require_same_places
from jbayes._tables.captions import caption_of, is_data_array


def _is_indexed_by(value: Any, along: list[Coordinate], has_rows: bool) -> bool:
    """Whether the first dimension of a value is the one column of some points."""
    name, index = dimensions_of(value)[0]
    if len(along) > 1 or index is None or name == along[0].caption.name:
        return len(along) == 1 and index is not None
    return not has_rows and along[0].caption.is_time and caption_of(index).is_time


def _at_points(at: Places, layout: Layout, value: Any, name: str) -> Any:
    along = [one for one in layout.coordinates if one.dimension == 0]
    if at.legend.has_outputs:
        value = in_output_order(value, at.legend.columns.outputs, name)
    if _is_indexed_by(value, along, at.legend.rows is not None):
        found = match(value, [Axis(along[0].caption, along[0].numbers)], name)
        return value if found is None else found.select(value)
    value = in_order_of(at.legend.rows, value, name, "the result")
    if is_data_array(value):
        rest = tuple(range(1, value.ndim))
        in_place = Match((0,), (slice(None),), (len(along[0].numbers),), rest)
        require_same_places(value, in_place, {c.caption.name: c.numbers for c in along}, name)
    return value


def _when_traced(at: Places, value: Any, name: str) -> Any:
    """The labels of rows and outputs are static, but the coordinates of a grid are not."""
    if at.points is None and not at.legend.grouped:
        return on_axes(value, list(map(Axis, at.legend.captions, at.axes)), name, {})
    value = in_output_order(value, at.legend.columns.outputs, name)
    return in_order_of(at.legend.rows, value, name, "the result")


def on_places(at: Places | None, shape: tuple[int, ...], value: Any, name: str) -> Any:
    """A pandas or xarray value in the order of a result. Anything else is returned as it is."""
    if at is None or not dimensions_of(value):
        return value
    if is_traced(at):
        return _when_traced(at, value, name)
    if batch := batch_rank(at):  # what suits one member of a batch broadcasts over the others
        at, shape = jax.tree.map(lambda array: shared(array, batch), at), shape[batch:]
    if not (layout := lay_out(at, shape)).coordinates:
        return value
    if at.points is not None or at.legend.grouped:
        return _at_points(at, layout, value, name)
    axes = [Axis(one.caption, one.numbers) for one in layout.coordinates]
    if (found := match(value, axes, name)) is None:
        return value
    rasters = zip(at.legend.rasters, at.rasters, strict=True)
    further = {c.name: raster[(..., *[None] * at.legend.has_outputs)] for c, raster in rasters}
    require_same_places(value, found, further, name)
    arranged = found.arrange(as_numeric(found.select(value), name))
    # Further dimensions, such as several thresholds, broadcast from the front.
    return np.moveaxis(arranged, range(len(axes)), range(-len(axes), 0))
