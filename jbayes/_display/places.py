"""Where the elements of a result lie. Predictions carry this, and work it out only when asked."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._runtime.precision import OnHost
from jbayes._runtime.trees import Array, Module
from jbayes._tables.alignment import RowLabels
from jbayes._tables.captions import BLANK, Caption, codes
from jbayes._tables.categories import has_spares
from jbayes._tables.columns import Columns


@jax.tree_util.register_static  # as `Columns` is
class Legend(NamedTuple):
    """What the coordinates of a result mean."""

    columns: Columns = Columns(0)  # of the model
    layout: tuple[int, ...] = ()  # the column that each axis of a grid supplies
    captions: tuple[Caption, ...] = ()  # of each axis
    has_outputs: bool = False
    quantity: str = ""  # what is predicted, unless that is y
    grouped: bool = False  # whether the last axis only gives a group to each entry of the first
    rasters: tuple[Caption, ...] = ()
    rows: RowLabels | None = None  # of the points


class Places(Module):
    """A grid's axes, with any rasters that say where its cells are; or (n, d) points."""

    points: Array | None
    axes: tuple[Array, ...]
    legend: Legend = eqx.field(static=True)
    rasters: tuple[Array, ...] = ()


class Coordinate(NamedTuple):
    """Values along one dimension of a result."""

    caption: Caption
    dimension: int
    numbers: np.ndarray
    values: np.ndarray  # what the numbers stand for
    column: int = -1  # of the model, if it is one

    @classmethod
    def of(cls, caption: Caption, dimension: int, numbers: Array, column: int = -1) -> "Coordinate":
        numbers = np.asarray(numbers)
        return cls(caption, dimension, numbers, caption.restore(numbers), column)


class Layout(NamedTuple):
    """The names of a result's dimensions, its coordinates, and what its values are."""

    dimensions: tuple[str, ...]
    coordinates: list[Coordinate]
    quantity: Caption
    # Coordinates of cells, such as 2-D latitudes, each with the dimensions that it varies along.
    rasters: Sequence[tuple[Caption, list[int], np.ndarray]] = ()
    rows: Any = None  # the pandas index of the points


def _on_host(array: Array) -> Array:
    return array.view(OnHost) if isinstance(array, np.ndarray) else array


def places(
    points: Array | None, axes: Sequence[Array], legend: Legend, rasters: Sequence[Array] = ()
) -> Places:
    """`Places`, whose coordinates are not copied to a device on their way to the caller."""
    points = None if points is None else _on_host(points)
    return Places(points, tuple(map(_on_host, axes)), legend, tuple(map(_on_host, rasters)))


def categories(name: str, labels: Any) -> tuple[np.ndarray, Caption]:
    """Labels of any kind as numbers, and the caption that restores them."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "iuf":
        return labels, Caption(name, levels=())
    cells = labels.tolist() if isinstance(labels, np.ndarray) else labels
    levels = tuple(dict.fromkeys(cells))
    code = dict(zip(levels, codes(levels), strict=True))
    return np.array([code[cell] for cell in cells], float), Caption(name, levels=levels)


def as_labels(labels: Any) -> np.ndarray:
    """Labels as numbers, dates or text, which files can hold."""
    numbers, caption = categories("", labels)
    return caption.restore(numbers)


def labelled(legend: Legend | None = None, /, **labels: Any) -> Places:
    """The places of a result whose dimensions are categories, such as groups or features."""
    axes, captions = zip(*map(categories, labels, labels.values()), strict=True)
    return places(None, axes, (legend or Legend())._replace(captions=captions))


def with_groups(at: Places, labels: np.ndarray) -> Places:
    """Places that also have the group of each point, or of each entry of a single axis."""
    numbers, caption = categories("group", labels)
    legend = at.legend._replace(captions=(*at.legend.captions, caption), grouped=True)
    return places(at.points, (*at.axes, numbers), legend, at.rasters)


def shared(array: Array, batch: int) -> np.ndarray:
    """The coordinates of every member of a batch that `vmap` returned."""
    array = np.asarray(array)
    first = array[(0,) * batch]
    if batch and not (array == first).all():
        raise InputError(
            "This is a batch of results at different places; take one of them, as in "
            "jax.tree.map(lambda leaf: leaf[0], batch)."
        )
    return first


def _coordinates(at: Places, batch: int) -> list[Coordinate]:
    columns, found = at.legend.columns, []
    if at.points is not None:
        for index, numbers in enumerate(shared(at.points, batch).T):
            found.append(Coordinate.of(columns.caption(index), batch, numbers, index))
    for k, (axis, caption) in enumerate(zip(at.axes, at.legend.captions, strict=True)):
        is_groups = at.legend.grouped and k == len(at.axes) - 1
        index = at.legend.layout[k] if at.legend.layout and not is_groups else -1
        fitted = columns.caption(index) if index >= 0 else BLANK
        # Beside spare levels, the numbers of an axis are labels and not places among the levels.
        fitted = fitted._replace(levels=()) if has_spares(fitted.levels) else fitted
        # An axis of dates holds seconds, even where the model takes dates for levels.
        caption = caption.over(fitted._replace(levels=None) if caption.is_time else fitted)
        dimension = batch + (0 if is_groups else k)
        found.append(Coordinate.of(caption, dimension, shared(axis, batch), index))
    return found


def _outputs(columns: Columns, dimension: int, count: int) -> Coordinate:
    numbers, caption = categories("output", columns.outputs or np.arange(count))
    return Coordinate.of(caption, dimension, numbers)


def _raster(caption: Caption, raster: Array, batch: int) -> tuple[Caption, list[int], np.ndarray]:
    numbers = shared(raster, batch)
    varies = [k for k, stride in enumerate(numbers.strides) if stride or not numbers.size]
    numbers = numbers[tuple(slice(None) if k in varies else 0 for k in range(numbers.ndim))]
    return caption, [batch + k for k in varies], caption.restore(np.array(numbers))


def batch_rank(at: Places) -> int:
    """The number of axes that `vmap` has added."""
    return at.points.ndim - 2 if at.points is not None else at.axes[0].ndim - 1


def lay_out(at: Places | None, shape: tuple[int, ...]) -> Layout:
    """The layout of a result. If it has no places, or no longer fits them, it is bare."""
    bare = Layout(tuple(f"dim_{k}" for k in range(len(shape))), [], BLANK)
    if at is None:
        return bare
    scattered, legend, batch = at.points is not None, at.legend, batch_rank(at)
    rank = batch + (1 if scattered or legend.grouped else len(at.axes)) + legend.has_outputs
    if batch < 0 or rank != len(shape):
        return bare
    found = _coordinates(at, batch)
    if any(len(one.values) != shape[one.dimension] for one in found):
        return bare
    if legend.has_outputs:
        found.append(_outputs(legend.columns, rank - 1, shape[-1]))
    along = [[one.caption.name for one in found if one.dimension == k] for k in range(rank)]
    names = [one[0] if len(one) == 1 else "point" for one in along[batch:]]
    quantity = Caption(legend.quantity) if legend.quantity else legend.columns.response
    rasters = [_raster(*each, batch) for each in zip(legend.rasters, at.rasters, strict=True)]
    rows = legend.rows and legend.rows.index
    return Layout((*bare.dimensions[:batch], *names), found, quantity, rasters, rows)
