"""Labelled arrays on the axes of a grid or a result, matched by name and by coordinate."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_float, as_numeric
from jbayes._runtime.trees import Array, is_traced
from jbayes._tables.alignment import is_pandas
from jbayes._tables.captions import Caption, caption_of, codes, is_data_array, require_alike
from jbayes._tables.categories import as_cells
from jbayes._tables.dates import first_of

# Coordinates match if they differ by less than this share of a cell, as float32 copies do.
_SLACK = 0.01

Index = slice | np.ndarray


class Axis(NamedTuple):
    """The numbers along one axis, and what they stand for. The name is empty if it has none."""

    caption: Caption
    numbers: Array


class Match(NamedTuple):
    """How the dimensions of a labelled array lie along some axes."""

    dimensions: tuple[int | None, ...]  # for each axis, the array's; None if it has no such one
    entries: tuple[Index, ...]  # for each axis, where its values are along that dimension
    shape: tuple[int, ...]  # of the axes
    others: tuple[int, ...]  # the array's further dimensions, less leading ones of length 1

    def select(self, value: Any) -> Any:
        """The entries of the array that are on the axes, still in its own order of dimensions."""
        taken = dict(zip(self.dimensions, self.entries, strict=True))
        index = tuple(taken.get(k, slice(None)) for k in range(value.ndim))
        return value.iloc[index] if is_pandas(value) else value[index]

    def arrange(self, selected: Array) -> np.ndarray:
        """Selected values with the axes first, and repeated along any that they lack."""
        order = [k for k in self.dimensions if k is not None] + list(self.others)
        moved = np.moveaxis(np.asarray(selected), order, range(len(order)))
        own = [1 if k is None else selected.shape[k] for k in self.dimensions]
        rest = tuple(selected.shape[k] for k in self.others)
        full = (
            n if k is None else m for k, n, m in zip(self.dimensions, self.shape, own, strict=True)
        )
        return np.broadcast_to(moved.reshape(*own, *rest), (*full, *rest))

    def write(self, target: Any, place: tuple[slice, ...], values: Array) -> None:
        """Store the values of a part of the axes in a labelled array that has all of them."""
        index: list[Index | int] = [0] * target.ndim
        for other in self.others:
            index[other] = slice(None)
        for k, entries, part in zip(self.dimensions, self.entries, place, strict=True):
            if k is not None:
                index[k] = _part_of(entries, part, target.shape[k])
        order = [k for k in self.dimensions if k is not None] + list(self.others)
        if np.ndim(values):
            lacking = tuple(axis for axis, k in enumerate(self.dimensions) if k is None)
            values = values.squeeze(lacking).transpose(np.argsort(order))
        (target.iloc if is_pandas(target) else target.variable)[tuple(index)] = values


def _part_of(entries: Index, part: slice, length: int) -> Index:
    if not isinstance(entries, slice):
        return entries[part]
    run = range(length)[entries][part]
    return slice(run.start, None if run.stop < 0 else run.stop, run.step)


def _nearest(wanted: np.ndarray, given: np.ndarray) -> np.ndarray:
    order = np.argsort(given)
    ranked, steps = given[order], np.diff(np.unique(given))
    nearest = np.searchsorted((ranked[1:] + ranked[:-1]) / 2, wanted)
    slack = _SLACK * steps.min() if len(steps) else 1e-7 * abs(given[0])
    return np.where(abs(ranked[nearest] - wanted) <= slack, order[nearest], -1)


def _by_label(axis: Axis, coordinate: Any) -> np.ndarray:
    wanted, cells = np.asarray(axis.numbers).tolist(), as_cells(coordinate)
    given = cells.tolist()
    if levels := axis.caption.levels:
        # Results show labels of mixed types as text, and dates in NumPy's own type.
        shown = axis.caption.restore(np.array(codes(levels)))
        cells = cells.astype(shown.dtype) if cells.dtype.kind == shown.dtype.kind == "M" else cells
        code = dict(zip([*shown.tolist(), *levels], 2 * codes(levels), strict=True))
        given = list(map(code.get, cells.tolist()))
    place = {number: k for k, number in enumerate(given)}
    found = range(len(given)) if given == wanted else [place.get(k, -1) for k in wanted]
    return np.array(found, int)


def _positions(axis: Axis, coordinate: Any, name: str) -> np.ndarray:
    """The place in a coordinate of each value of an axis, or -1."""
    if axis.caption.levels is not None:
        return _by_label(axis, coordinate)
    if isinstance(first_of(coordinate), str):
        return np.full(len(axis.numbers), -1)
    require_alike(caption_of(coordinate), axis.caption, name, "the axis that it must match")
    wanted, given = np.asarray(axis.numbers), np.asarray(as_float(coordinate, name))
    return np.arange(len(given)) if np.array_equal(wanted, given) else _nearest(wanted, given)


def _repeats(coordinate: Any) -> bool:
    return not (coordinate.to_index() if is_data_array(coordinate) else coordinate).is_unique


def _entries(axis: Axis, coordinate: Any, name: str) -> Index:
    if coordinate is None or not len(coordinate):
        return slice(None)
    if is_traced(axis.numbers):
        raise InputError(
            f"{name} has coordinates, but those that it must match are traced. Make the grid or "
            "the prediction inside the traced function, or pass its .values to match by position."
        )
    positions = _positions(axis, coordinate, name)
    if (positions < 0).any():
        absent = axis.caption.restore(np.asarray(axis.numbers)[positions < 0][:1])[0]
        raise InputError(
            f"{name} has no value where {axis.caption.name or 'an axis'} is {absent}. Give it "
            "those coordinates with .reindex or .interp, or pass its .values to match by position."
        )
    is_same = np.array_equal(positions, np.arange(len(coordinate)))
    if not is_same and _repeats(coordinate):
        raise InputError(
            f"{name} has a value of {axis.caption.name or 'a coordinate'} twice; drop one, or pass "
            "its .values to match by position."
        )
    for step in (1, -1) if len(positions) else ():  # a slice needs no copy
        if (np.diff(positions) == step).all():
            end = positions[-1] + step
            return slice(positions[0], None if end < 0 else end, step)
    return positions


def _is_coordinate(index: Any, axis: Axis) -> bool:
    """Whether a pandas index with another name than the axis's says more than the row number."""
    if index.nlevels > 1 or is_traced(axis.numbers):
        return False
    if index.dtype.kind not in "iu":
        return axis.caption.levels is not None or not isinstance(first_of(index), str)
    held = set(index.tolist())
    if axis.caption.levels is not None:
        return index.tolist() != list(range(len(index)))
    return held == set(np.asarray(axis.numbers).tolist()) != set(range(len(index)))


def dimensions_of(value: Any) -> list[tuple[Hashable, Any]]:
    """The name and the coordinate of each dimension. There are none unless `value` is labelled."""
    if is_data_array(value):
        indexed = {k for k in value.dims if k in value.coords and value[k].variable.ndim == 1}
        stacked = {k for k, index in value.indexes.items() if index.nlevels > 1}
        return [(k, value[k] if k in indexed - stacked else None) for k in value.dims]
    return [(index.name, index) for index in value.axes] if is_pandas(value) else []


def _refuse_dimension(name: str, dimension: Hashable, axes: Sequence[Axis]) -> NoReturn:
    raise InputError(
        f"{name} has dimension {dimension!r}, but must have {[a.caption.name for a in axes]}; "
        "rename it, or select one of its entries."
    )


def _by_position(value: Any, axes: Sequence[Axis], name: str) -> dict[int, Any] | None:
    """For an array that shares no name with the axes: its dimensions in order, with coordinates."""
    own = dict(enumerate(coordinate for _, coordinate in dimensions_of(value)))
    if len(own) < len(axes):
        if is_data_array(value) and axes[0].caption.name and value.indexes:
            _refuse_dimension(name, value.dims[0], axes)
        return None
    if is_pandas(value):
        return {k: own[k] if _is_coordinate(own[k], axis) else None for k, axis in enumerate(axes)}
    is_known = not is_traced([axis.numbers for axis in axes])
    for order in itertools.permutations(own, len(axes)) if is_known else ():
        pairs = zip(axes, map(own.get, order), strict=True)
        if all(c is not None and len(c) and _positions(a, c, name).min() >= 0 for a, c in pairs):
            return {k: own[k] for k in order}
    # Axes with no names make no claim about the array's coordinates.
    return {k: own[k] if axis.caption.name else None for k, axis in enumerate(axes)}


def match(value: Any, axes: Sequence[Axis], name: str) -> Match | None:
    """How a pandas or xarray object lies along some axes; or None, to go by position."""
    if not (own := dimensions_of(value)):
        return None
    names, wanted = [key for key, _ in own], [axis.caption.name for axis in axes]
    found: list[tuple[int | None, Any]]
    if any(key in names for key in wanted):
        found = [(k := names.index(w), own[k][1]) if w in names else (None, None) for w in wanted]
    elif (in_order := _by_position(value, axes, name)) is not None:
        found = list(in_order.items())
    else:
        return None
    taken = tuple(k for k, _ in found)
    entries = tuple(_entries(a, c, name) for a, (_, c) in zip(axes, found, strict=True))
    spare = (k for k in range(len(own)) if k not in taken)
    last = max(k for k in taken if k is not None)
    others = tuple(k for k in spare if k > last or value.shape[k] > 1 or names[k] == "output")
    if None in taken and (unknown := [names[k] for k in others if names[k] != "output"]):
        _refuse_dimension(name, unknown[0], axes)
    return Match(taken, entries, tuple(len(axis.numbers) for axis in axes), others)


def require_same_places(value: Any, found: Match, coordinates: dict[str, Any], name: str) -> None:
    """Refuse an array whose further coordinates, such as 2-D latitudes, are not the given ones."""
    for key in coordinates.keys() & (value.coords.keys() if is_data_array(value) else set()):
        if is_traced(wanted := coordinates[key]) or value[key].dtype.kind not in "iufmM":
            continue
        spread = value[key].broadcast_like(value).transpose(*value.dims)
        given = found.arrange(as_numeric(found.select(spread), name))
        for _ in found.others:
            given = given[..., 0]
        slack = 1e-6 * np.nanmax(abs(given)) if value[key].dtype.kind == "f" else 1e-6
        if given.shape == found.shape and (abs(given - np.asarray(wanted)) > slack).any():
            raise InputError(
                f"{name} is at other places: its coordinate {key!r} differs. Put it at the same "
                "places, or pass its .values to match by position."
            )


def on_axes(value: Any, axes: Sequence[Axis], name: str, coordinates: dict[str, Any]) -> Any:
    """The numbers of a labelled array with these axes first. Anything else is returned as it is."""
    if (found := match(value, axes, name)) is None:
        return value
    require_same_places(value, found, coordinates, name)
    return found.arrange(as_numeric(found.select(value), name))
