"""Host loops that feed concrete data to a compiled kernel, a block at a time.

Several blocks are in flight at once. On a CPU that fills the cores, since XLA gives the small
operations of one block to a single core. On an accelerator one block travels while another is
computed. Traced data goes to the same kernel whole, and a mesh shares it among its devices.
"""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime import shards
from jbayes._runtime.device import on_cpu, results_stay
from jbayes._runtime.kernel import Compiled
from jbayes._runtime.padding import bucket, padded, tile, weighted_rows
from jbayes._runtime.progress import progress_bar
from jbayes._runtime.threads import MOST_THREADS, in_threads
from jbayes._runtime.trees import Array, in_trace

T = TypeVar("T")


# From a grid's axes and rasters, or from points, to arrays over them.
Mapping = Callable[[tuple[Array, ...]], tuple[Array, ...]]


def reduce_blocks(
    kernel: Callable[[tuple[Array, ...]], T],
    pool: Compiled[[T], T],
    arrays: Sequence[Array],
    *,
    block: int,
    heavy: bool,
) -> T:
    """Combine `kernel(arrays)` over blocks of rows. The first array holds their weights.

    `pool` makes one result of several, stacked. A `heavy` kernel uses every core by itself.
    """
    rows = len(arrays[0])
    if mesh := shards.worth_sharing(rows, *arrays):
        return shards.reduce_shards(kernel, pool, arrays, mesh, block=block)
    if in_trace():
        return kernel(tuple(arrays))
    size, threads = bucket(rows, block), (1 if on_cpu() else 2) if heavy else MOST_THREADS

    def reduce(start: int) -> T:
        return kernel(weighted_rows(arrays, start, size))

    if rows <= size:
        return reduce(0)
    pair = functools.partial(
        shards.pool_pair, pool=pool.using("numpy"), stack=np.stack if on_cpu() else jnp.stack
    )
    first, rest = reduce(0), in_threads(reduce, range(size, rows, size), "reading rows", threads)
    return functools.reduce(lambda *both: pair(both), rest, first)


def aligned(shape: tuple[int, ...], dtype: Any = float) -> np.ndarray:
    """An empty array that JAX can adopt without a copy, which needs 64-byte alignment."""
    spare = np.empty(math.prod(shape) + 64, dtype)
    skip = -spare.__array_interface__["data"][0] % 64 // spare.itemsize
    return spare[skip : skip + math.prod(shape)].reshape(shape)


def ready_for_kernels(array: Array) -> Array:
    """An array that compiled kernels will read many times, laid out so that none must copy it."""
    if not isinstance(array, np.ndarray):
        return array
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def _on_host(
    compute: Callable[[Sequence[int]], tuple[Array, ...]],
    shape: tuple[int, ...],
    sizes: tuple[int, ...],
    lead: tuple[int, ...],
) -> tuple[Array, ...]:
    first, *rest = itertools.product(*map(range, itertools.repeat(0), shape, sizes))
    tiles = compute(first)  # alone, since it may have to compile
    results: tuple[Array, ...] = tuple(aligned(lead + shape, part.dtype) for part in tiles)

    def store(starts: Sequence[int], tiles: tuple[Array, ...] = ()) -> None:
        place = (slice(start, start + size) for start, size in zip(starts, sizes, strict=True))
        where: Any = (..., *place)
        for result, part in zip(results, tiles or compute(starts), strict=True):
            result[where] = np.asarray(part)[tuple(map(slice, result[where].shape))]

    store(first, tiles)
    collections.deque(in_threads(store, rest, "predicting"), maxlen=0)
    return results


@functools.partial(jax.jit, donate_argnums=0)
def _paste(result: Array, part: Array, starts: Sequence[int]) -> Array:
    part = part[tuple(map(slice, result.shape))]
    return jax.lax.dynamic_update_slice(result, part, starts)


def _on_device(
    compute: Callable[[Sequence[int]], tuple[Array, ...]],
    shape: tuple[int, ...],
    sizes: tuple[int, ...],
    lead: tuple[int, ...],
) -> tuple[Array, ...]:
    # The last tile along an axis steps back, so that it too can be pasted whole.
    along = ([*range(0, n - m, m), max(n - m, 0)] for n, m in zip(shape, sizes, strict=True))
    corners = list(itertools.product(*along))
    if len(corners) == 1:
        whole: Any = (..., *map(slice, shape))
        return tuple(part if shape == sizes else part[whole] for part in compute(corners[0]))
    results: list[Array] = []
    for starts in progress_bar("predicting", iterable=corners, unit="block"):
        tiles = compute(starts)
        results = results or [jnp.empty_like(part, shape=lead + shape) for part in tiles]
        corner = (0,) * len(lead) + starts
        results = [_paste(*pair, corner) for pair in zip(results, tiles, strict=True)]
    return tuple(results)


def _on_mesh(kernel: Mapping, arrays: Sequence[Array], rank: int, lead: int, mesh: Any) -> Any:
    # Only an axis that divides evenly leaves the result spread over the devices.
    lengths = [len(axis) for axis in arrays[:rank]]
    axis = min(range(rank), key=lambda k: -lengths[k] % mesh.size / lengths[k])
    axes = [0 if k == axis else None for k in range(rank)] + [axis] * (len(arrays) - rank)
    return shards.map_shards(kernel, arrays, mesh, axes=axes, out_axis=lead + axis)


def map_blocks(
    kernel: Mapping,
    arrays: Sequence[Array],
    *,
    block: Sequence[int],
    outputs: int,
    lead: tuple[int, ...] = (),
) -> tuple[Array, ...]:
    """Assemble what `kernel(arrays)` gives. The arguments are those of `map_chunks`."""
    shape = tuple(len(axis) for axis in arrays[: len(block)])
    if 0 in shape:
        return tuple(np.empty(lead + shape) for _ in range(outputs))
    if mesh := shards.worth_sharing(math.prod(shape), *arrays):
        return _on_mesh(kernel, arrays, len(block), len(lead), mesh)
    if in_trace():
        return kernel(tuple(arrays))
    if on_cpu():
        arrays = [np.asarray(array) for array in arrays]
    sizes, stay = tuple(map(bucket, shape, block)), results_stay()

    def compute(starts: Sequence[int]) -> tuple[Array, ...]:
        fields = [tile(field, starts, sizes) for field in arrays[len(block) :]]
        return kernel((*map(padded, arrays, starts, sizes), *fields))

    return (_on_device if stay else _on_host)(compute, shape, sizes, lead)
