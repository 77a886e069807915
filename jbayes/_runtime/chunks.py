"""Loops over chunks inside one compiled program, so that working memory stays bounded.

Outside a trace the job is a small one that runs on NumPy, and it is done in one piece.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jbayes._runtime.trees import Array, in_trace

T = TypeVar("T")


def reduce_chunks(add: Callable[..., T], total: T, weight: Array, *arrays: Array, chunk: int) -> T:
    """Fold `add(total, weight, *arrays)` over runs of `chunk` rows.

    The last run steps back to stay in bounds, and the rows that it repeats get zero weight.
    """
    rows = len(weight)
    if rows <= chunk or not in_trace():
        return add(total, weight, *arrays)

    @jax.checkpoint
    def step(total: T, first: Array) -> tuple[T, None]:
        start = jnp.minimum(first, rows - chunk)
        part, *rest = (jax.lax.dynamic_slice_in_dim(a, start, chunk) for a in (weight, *arrays))
        return add(total, jnp.where(start + jnp.arange(chunk) >= first, part, 0), *rest), None

    return jax.lax.scan(step, total, jnp.arange(0, rows, chunk))[0]


def reduce_in_lanes(add: Callable[..., T], zeros: T, *arrays: Array, chunk: int, lanes: int) -> T:
    """`reduce_chunks` for sums, with each chunk split among up to `lanes` separate totals."""
    lanes = math.gcd(lanes, min(chunk, len(arrays[0])))
    if lanes == 1:
        return reduce_chunks(add, zeros, *arrays, chunk=chunk)

    def add_each(totals: T, *parts: Array) -> T:
        return jax.vmap(add)(totals, *(a.reshape(lanes, -1, *a.shape[1:]) for a in parts))

    totals = jax.tree.map(lambda zero: jnp.broadcast_to(zero, (lanes, *zero.shape)), zeros)
    totals = reduce_chunks(add_each, totals, *arrays, chunk=chunk)
    return jax.tree.map(lambda total: total.sum(axis=0), totals)


def map_chunks(
    function: Callable[[tuple[Array, ...]], tuple[Array, ...]],
    arrays: Sequence[Array],
    *,
    chunk: Sequence[int],
    outputs: int,
    dtype: Any = float,
    lead: tuple[int, ...] = (),
    checks: int = 0,
) -> tuple[Array, ...]:
    """Assemble `outputs` arrays of shape `lead` + a grid's from tiles of shape `chunk`.

    `arrays` holds the grid's axes, one for each entry of `chunk`, then any arrays of its shape.
    After the outputs come `checks` flags, each true if it is for every tile.
    """
    axes, fields = arrays[: len(chunk)], arrays[len(chunk) :]
    shape = tuple(len(axis) for axis in axes)
    chunk = tuple(map(min, chunk, shape))
    if chunk == shape or not in_trace():
        return function(tuple(arrays))
    counts = [-(-length // size) for length, size in zip(shape, chunk, strict=True)]

    @jax.checkpoint
    def step(results: tuple[Array, ...], number: Array) -> tuple[tuple[Array, ...], None]:
        # Dynamic slices clamp their start, so the last tile overlaps its neighbour.
        starts = [
            i * size for i, size in zip(jnp.unravel_index(number, counts), chunk, strict=True)
        ]
        pieces = [jax.lax.dynamic_slice(field, starts, chunk) for field in fields]
        tiles = function((*map(jax.lax.dynamic_slice_in_dim, axes, starts, chunk), *pieces))
        pairs, corner = list(zip(results, tiles, strict=True)), [0] * len(lead) + starts
        pasted = (jax.lax.dynamic_update_slice(r, t, corner) for r, t in pairs[:outputs])
        return (*pasted, *(so_far & flag for so_far, flag in pairs[outputs:])), None

    empty = (jnp.zeros(lead + shape, dtype),) * outputs + (jnp.array(True),) * checks
    return jax.lax.scan(step, empty, jnp.arange(math.prod(counts)))[0]
