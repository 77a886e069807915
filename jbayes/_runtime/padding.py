"""Parts of arrays, padded to a few fixed shapes so that a new size seldom compiles anything."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.device import on_cpu
from jbayes._runtime.trees import Array

_SMALLEST_BLOCK = 64


def power_above(count: int) -> int:
    """The least power of two that is `count` or more."""
    return 1 << (count - 1).bit_length()


def power_below(count: float) -> int:
    """The greatest power of two that is `count` or less, and at least 1."""
    return 1 << max(int(count).bit_length() - 1, 0)


def bucket(length: int, most: int) -> int:
    """The block length for `length` items: the next power of two, up to `most`."""
    return min(max(_SMALLEST_BLOCK, power_above(length)), most)


@functools.partial(jax.jit, static_argnames=("size", "fill", "axis"))
def _on_device(array: Array, start: int, size: int, fill: float | None, axis: int) -> Array:
    how = {"mode": "clip"} if fill is None else {"mode": "fill", "fill_value": fill}
    return jnp.take(array.astype(float), start + jnp.arange(size), axis, **how)


def padded(array: Array, start: int, size: int, fill: float | None = None) -> Array:
    """`size` rows in float64, padded with `fill` or else with copies of the last row."""
    if isinstance(array, jax.Array):
        is_whole = start == 0 and size == len(array) and array.dtype == np.float64
        return array if is_whole else _on_device(array, start, size, fill, 0)
    part = array[start : start + size]
    block = np.empty((size, *array.shape[1:]))
    block[: len(part)] = part
    block[len(part) :] = part[-1] if fill is None else fill
    return block


def weighted_rows(arrays: Sequence[Array], start: int, size: int) -> tuple[Array, ...]:
    """`size` rows of each array, uncopied if possible. The first holds weights, 0 in padding."""

    def run(array: Array, fill: float | None) -> Array:
        if isinstance(array, np.ndarray) and start + size <= len(array):
            part = array[start : start + size]
            if part.dtype == np.float64 and part.flags.c_contiguous:
                return part
            if part.strides == (0,) and not on_cpu():  # one number, which is all that need travel
                return jnp.full(size, part[0], float)
        return padded(array, start, size, fill)

    return run(arrays[0], 0), *(run(array, None) for array in arrays[1:])


def tile(field: Array, starts: Sequence[int], sizes: Sequence[int]) -> Array:
    """A box of a raster, padded with copies of its edges."""
    if isinstance(field, jax.Array):
        for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
            field = _on_device(field, start, size, None, axis)
        return field
    part = field[tuple(slice(a, a + size) for a, size in zip(starts, sizes, strict=True))]
    return np.pad(part, [(0, n - m) for n, m in zip(sizes, part.shape, strict=True)], mode="edge")
