"""Host loops that feed concrete data to a compiled kernel in blocks of a few fixed shapes.

Fixed shapes mean that a new size of input seldom compiles anything, and that only a block at a
time is converted to float64. Several blocks are in flight at once: XLA gives the small, cached
operations of one block to a single core. Traced data goes to the same kernel whole.
"""

import collections
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import jax
import numpy as np

from jbayes._foundation.device import on_cpu
from jbayes._foundation.progress import progress_bar
from jbayes._foundation.trees import Array, in_trace

S = TypeVar("S")
T = TypeVar("T")

_SMALLEST_BLOCK = 64
_MOST_THREADS = 8


def bucket(length: int, most: int) -> int:
    """The block length for `length` items: the next power of two, up to `most`."""
    return min(max(_SMALLEST_BLOCK, 1 << (length - 1).bit_length()), most)


def padded(array: np.ndarray, start: int, size: int, fill: float | None = None) -> np.ndarray:
    """`size` rows in float64, padded with `fill` or else with copies of the last row."""
    part = array[start : start + size]
    block = np.empty((size, *array.shape[1:]))
    block[: len(part)] = part
    block[len(part) :] = part[-1] if fill is None else fill
    return block


def in_threads(
    function: Callable[[S], T], items: Sequence[S], task: str, threads: int
) -> Iterator[T]:
    """`map`, in order, with a bounded number of items in flight."""
    if not items:
        return
    device = jax.default_device.value

    def run(item: S) -> T:
        # JAX's contexts belong to one thread.
        with jax.enable_x64(True), jax.default_device(device):
            return jax.block_until_ready(function(item))

    def results(pool: ThreadPoolExecutor) -> Iterator[T]:
        pending: collections.deque[Future[T]] = collections.deque()
        for item in items:
            pending.append(pool.submit(run, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)

    threads = min(threads, os.cpu_count() or 1)
    with ThreadPoolExecutor(threads) as pool:
        yield from progress_bar(task, iterable=results(pool), total=len(items), unit="block")


def reduce_blocks(
    kernel: Callable[..., T],
    merge: Callable[[T, T], T],
    weight: Array,
    *arrays: Array,
    block: int,
    threads: int = _MOST_THREADS,
) -> T:
    """Merge `kernel(weight, *arrays)` over blocks of rows. Padding has zero weight."""
    if in_trace() or any(isinstance(array, jax.Array) for array in (weight, *arrays)):
        return kernel(weight, *arrays)
    size = bucket(len(weight), block)

    def reduce(start: int) -> T:
        return kernel(padded(weight, start, size, 0), *(padded(a, start, size) for a in arrays))

    first, rest = reduce(0), range(size, len(weight), size)
    return functools.reduce(merge, in_threads(reduce, rest, "reading rows", threads), first)


def aligned(shape: tuple[int, ...]) -> np.ndarray:
    """An empty array that JAX can adopt without a copy, which needs 64-byte alignment."""
    spare = np.empty(math.prod(shape) + 8)
    skip = -spare.__array_interface__["data"][0] % 64 // 8
    return spare[skip : skip + math.prod(shape)].reshape(shape)


def _tile(field: np.ndarray, place: tuple[slice, ...], sizes: Sequence[int]) -> np.ndarray:
    part = field[place]
    return np.pad(part, [(0, n - m) for n, m in zip(sizes, part.shape, strict=True)], mode="edge")


def map_blocks(
    kernel: Callable[[tuple[Array, ...]], tuple[Array, ...]],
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
    if in_trace() or not on_cpu():
        return kernel(tuple(arrays))
    arrays = [np.asarray(array) for array in arrays]
    sizes = tuple(map(bucket, shape, block))
    if len(arrays) == 1 and sizes[0] >= shape[0]:  # a few points, where every microsecond shows
        tiles = kernel((padded(arrays[0], 0, sizes[0]),))
        return tuple(np.asarray(tile)[..., : shape[0]].copy() for tile in tiles)
    first, *rest = itertools.product(*map(range, itertools.repeat(0), shape, sizes))
    results = tuple(aligned(lead + shape) for _ in range(outputs))

    def store(starts: tuple[int, ...]) -> None:
        place = tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))
        fields = [_tile(field, place, sizes) for field in arrays[len(block) :]]
        for result, tile in zip(
            results, kernel((*map(padded, arrays, starts, sizes), *fields)), strict=True
        ):
            target = result[(slice(None),) * len(lead) + place]
            target[...] = np.asarray(tile)[tuple(map(slice, target.shape))]

    store(first)  # alone, since it may have to compile
    collections.deque(in_threads(store, rest, "predicting", _MOST_THREADS), maxlen=0)
    return results
