"""Values of an `xarray.DataArray` on the cells of a grid, matched by name and by coordinate."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_float
from jbayes._runtime.trees import Array, is_traced

# Coordinates match if they differ by less than this share of a cell, as float32 copies do.
_SLACK = 0.01


def _positions(wanted: np.ndarray, given: np.ndarray) -> np.ndarray:
    """The place in `given` of each of `wanted`, or -1."""
    order = np.argsort(given)
    ranked, steps = given[order], np.diff(np.unique(given))
    nearest = np.searchsorted((ranked[1:] + ranked[:-1]) / 2, wanted)
    slack = _SLACK * steps.min() if len(steps) else 1e-7 * abs(given[0])
    return np.where(abs(ranked[nearest] - wanted) <= slack, order[nearest], -1)


def _matched(array: Any, dimension: str, axis: Array, name: str) -> Any:
    if dimension not in array.coords or is_traced(axis) or not array.sizes[dimension]:
        return array
    axis, given = np.asarray(axis), as_float(array[dimension].values, f"{name}'s {dimension!r}")
    if np.array_equal(axis, given):
        return array
    if np.array_equal(axis, given[::-1]):  # as latitudes often are; a slice needs no copy
        return array.isel({dimension: slice(None, None, -1)})
    positions = _positions(axis, np.asarray(given))
    if (positions < 0).any():
        raise InputError(
            f"{name} has no value at entry {np.argmin(positions)} of the grid's axis "
            f"{dimension!r}. Put it on the grid's coordinates with .interp or .reindex, or pass "
            "its .values to match cells by position."
        )
    return array.isel({dimension: positions})


def on_axes(array: Any, names: Sequence[str], axes: Sequence[Array], name: str) -> Any:
    """`array` with the named axes first. It is repeated along any that it lacks.

    An array that shares no dimension with the axes is left to be matched by position.
    """
    lacking = {k: len(axis) for k, axis in zip(names, axes, strict=True) if k not in array.dims}
    if len(lacking) == len(names):
        return array
    if lacking and (others := [k for k in array.dims if k not in names]):
        raise InputError(
            f"{name} has dimension {others[0]!r}, but the grid's axes are {list(names)}; rename "
            "it, or select one of its entries."
        )
    for dimension, axis in zip(names, axes, strict=True):
        array = array if dimension in lacking else _matched(array, dimension, axis, name)
    if lacking:
        array = array.drop_vars(lacking, errors="ignore").expand_dims(lacking)
    return array if array.dims[: len(names)] == tuple(names) else array.transpose(*names, ...)
