"""Putting rows in order: equal ones together, or near ones together."""

from collections.abc import Sequence

import numpy as np

from jbayes._runtime.backend import put, xp
from jbayes._runtime.trees import Array, in_trace

# A key along the Z curve has at most this many bits, and is built this many at a time.
_KEY_BITS, _BYTE = 48, 8


def numbered(columns: Sequence[Array] | Array) -> Array:
    """A number for each row, which equal rows share. Numbers rise from 0 in dictionary order.

    NaN equals NaN, and comes last.
    """
    order = None if in_trace() else np.argsort(columns[0])
    if order is None or not (np.diff(columns[0][order]) > 0).all():
        order = xp.lexsort(tuple(columns[::-1]))
    ranked = [column[order] for column in columns]
    changes = [(c[1:] != c[:-1]) & ~(xp.isnan(c[1:]) & xp.isnan(c[:-1])) for c in ranked]
    is_new = xp.any(xp.stack(changes), axis=0)
    return put(xp.zeros(len(order), int), order[1:], xp.cumsum(is_new.astype(int)))


def one_of_each(numbers: Array) -> Array:
    """The first row that has each of the numbers 0, 1, 2, …"""
    return put(
        np.zeros(numbers.max(initial=-1) + 1, int), numbers[::-1], np.arange(len(numbers))[::-1]
    )


def in_z_order(points: Array) -> Array:
    """An order of the points in which neighbours are mostly near each other."""
    points = points[:, :_KEY_BITS] - points[:, :_KEY_BITS].min(axis=0, keepdims=True)
    columns, extent = points.shape[1], points.max(axis=0, keepdims=True)
    bits, places = _KEY_BITS // columns, np.arange(min(_BYTE, _KEY_BITS // columns))
    cells = (points / xp.where(extent > 0, extent, 1) * (2.0**bits - 1)).astype(int)
    spread = ((np.arange(1 << len(places))[:, None] >> places[None]) & 1) @ (1 << columns * places)
    spaced = sum(
        xp.asarray(spread)[(cells >> start) & (len(spread) - 1)] << (columns * start)
        for start in range(0, bits, _BYTE)
    )
    return xp.argsort(spaced @ (1 << np.arange(columns)), stable=True)
