"""Lengths to which arrays are padded, so that lattices of a like size share compiled programs.

Any fixed ladder of lengths would part two lattices that lie on either side of a rung. So the first
array of a kind is given room to spare, and later ones take the same length if it suits them.
Padding changes no result.
"""

import collections
import math
import weakref
from collections.abc import Hashable

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.blocks import aligned
from jbayes._runtime.device import on_cpu
from jbayes._runtime.trees import Array, in_trace, is_traced

# A new length is this many times what is needed. A mesh 10% longer each way needs 1.21 times.
_SPARE = 1.3
# An earlier length is taken again unless it is more than this many times what is needed.
_MOST_SPARE = 2

# The padded form of each array that has one, by the identity of that array.
_PADDED: dict[int, jax.Array] = {}
# The lengths given so far, for each kind of array.
_GIVEN: dict[Hashable, list[int]] = collections.defaultdict(list)


def capacity(kind: Hashable, needed: int, least: int = 1) -> int:
    """A length for `needed` items of some kind. Any number up to `least` shares one length."""
    given, needed = _GIVEN[kind], max(needed, least)
    for length in given:
        if needed <= length <= _MOST_SPARE * needed:
            return length
    given.append(math.ceil(_SPARE * needed))
    return given[-1]


def at_hand(array: Array) -> Array:
    """The array for light work between kernels: in NumPy on a CPU, where that compiles nothing."""
    return np.asarray(array) if on_cpu() and not is_traced(array) else jnp.asarray(array)


def joined(parts: list[Array], *shape: int) -> jax.Array:
    """Arrays end to end, padded with zeros to a shape, in float64 on the device."""
    parts = [at_hand(part) for part in parts]
    if not all(isinstance(part, np.ndarray) for part in parts):
        whole = jnp.concatenate(parts, dtype=float)
        return jnp.pad(whole, [(0, n - m) for n, m in zip(shape, whole.shape, strict=True)])
    padded = aligned(shape)
    padded.fill(0)
    own = slice(sum(map(len, parts))), *map(slice, parts[0].shape[1:])
    np.concatenate(parts, out=padded[own])
    return jax.device_put(padded)


def _remember(array: Array, padded: jax.Array) -> None:
    _PADDED[id(array)] = padded
    weakref.finalize(array, _PADDED.pop, id(array), None)


def unpadded(padded: jax.Array, length: int) -> Array:
    """The start of a kernel's result. On a CPU neither this nor `repadded` then copies it."""
    array = at_hand(padded)[:length]
    _remember(array, padded)
    return array


def repadded(array: Array, length: int) -> jax.Array:
    """A vector on the device, with anything after it up to a length. It is padded only once."""
    if in_trace():  # the caller's program is compiled for this one lattice anyway
        return jnp.asarray(array, float)
    if len(_PADDED.get(id(array), ())) != length:
        _remember(array, joined([array], length))
    return _PADDED[id(array)]
