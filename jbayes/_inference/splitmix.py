"""SplitMix64 (Steele, Lea and Flood, 2014), for the coin flips inside one NUTS transition.

Each transition gets a fresh 64-bit seed from NumPy. JAX's own generator would take a third of the
time to compile the sampler, and a quarter of the time to run it.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.trees import Array

_GOLDEN, _FIRST, _SECOND = map(
    np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


def _stream(key: Array, shape: tuple[int, ...]) -> Array:
    """The first outputs of the generator whose state is the two 32-bit words of `key`."""
    state = (key[0].astype(np.uint64) << 32) | key[1].astype(np.uint64)
    z = state + (np.arange(1, math.prod(shape) + 1, dtype=np.uint64) * _GOLDEN).reshape(shape)
    z = (z ^ (z >> 30)) * _FIRST
    z = (z ^ (z >> 27)) * _SECOND
    return z ^ (z >> 31)


def _split(key: Array, shape: tuple[int, ...]) -> Array:
    words = _stream(key, shape)
    return jnp.stack([words >> 32, words], axis=-1).astype(np.uint32)


def _bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    return (_stream(key, shape) >> (64 - width)).astype(f"uint{width}")


@functools.cache
def _generator() -> Any:
    from jax.extend.random import define_prng_impl

    unused: Any = None  # keys are made from their words, and only ever split
    return define_prng_impl(
        key_shape=(2,), seed=unused, split=_split, random_bits=_bits, fold_in=unused, tag="mix"
    )


def splitmix_key(words: Array) -> Array:
    """A JAX key from two 32-bit words."""
    return jax.random.wrap_key_data(words, impl=_generator())
