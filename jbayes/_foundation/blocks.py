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


def _block(array: np.ndarray, start: int, size: int, fill: float | None = None) -> np.ndarray:
    """`size` rows in float64, padded with `fill` or else with copies of the last row."""
    part = array[start : start + size]
    block = np.empty((size, *array.shape[1:]))
    block[: len(part)] = part
    block[len(part) :] = part[-1] if fill is None else fill
    return block


def _in_threads(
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
        return kernel(_block(weight, start, size, 0), *(_block(a, start, size) for a in arrays))

    first, rest = reduce(0), range(size, len(weight), size)
    return functools.reduce(merge, _in_threads(reduce, rest, "reading rows", threads), first)


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """An empty array that JAX can adopt without a copy, which needs 64-byte alignment."""
    spare = np.empty(math.prod(shape) + 8)
    skip = -spare.ctypes.data % 64 // 8
    return spare[skip : skip + math.prod(shape)].reshape(shape)


def map_blocks(
    kernel: Callable[[tuple[Array, ...]], tuple[Array, ...]],
    axes: Sequence[Array],
    *,
    block: Sequence[int],
    outputs: int,
) -> tuple[Array, ...]:
    """Assemble the `outputs` arrays that `kernel(axes)` gives over the product of `axes`."""
    shape = tuple(len(axis) for axis in axes)
    if 0 in shape:
        return tuple(np.empty(shape) for _ in range(outputs))
    if in_trace() or not on_cpu():
        return kernel(tuple(axes))
    axes = [np.asarray(axis) for axis in axes]
    sizes = tuple(map(bucket, shape, block))
    first, *rest = itertools.product(*map(range, itertools.repeat(0), shape, sizes))

    results = tuple(_aligned(shape) for _ in range(outputs))

    def store(starts: tuple[int, ...]) -> None:
        place = tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))
        for result, tile in zip(
            results, kernel(tuple(map(_block, axes, starts, sizes))), strict=True
        ):
            target = result[place]
            target[...] = np.asarray(tile)[tuple(map(slice, target.shape))]

    store(first)  # alone, since it may have to compile
    collections.deque(_in_threads(store, rest, "predicting", _MOST_THREADS), maxlen=0)
    return results
