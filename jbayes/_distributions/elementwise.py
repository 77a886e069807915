"""Formulas written once for NumPy and for JAX."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime import placement
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import fetch
from jbayes._runtime.threads import in_threads
from jbayes._runtime.trees import Array, is_traced

# The number of elements that a thread takes at a time.
_BLOCK = 1 << 14


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Broadcast the arguments of a formula, and compile it only for large or traced ones.

    Other arguments go to NumPy, so that a first call does not wait for the compiler.
    """

    @jax.jit
    @functools.wraps(function)
    def compiled(*arrays: Array) -> Any:
        return function(*jnp.broadcast_arrays(*arrays))

    @functools.wraps(function)
    def call(*arrays: Array) -> Any:
        size = math.prod(np.broadcast_shapes(*map(np.shape, arrays)))
        if is_traced(*arrays) or size > placement.WORTH_COMPILING:
            return compiled(*arrays)
        with np.errstate(all="ignore"):
            return function(*np.broadcast_arrays(*map(fetch, arrays)))

    return call


def on_all_cores(ufunc: Callable[..., np.ndarray], *arrays: Array) -> np.ndarray:
    """One of SciPy's special functions, which take up to 0.2 s for 10⁶ elements on one core."""
    whole = np.broadcast_arrays(*arrays)
    flat, result = [array.reshape(-1) for array in whole], np.empty(whole[0].size)

    def store(start: int) -> None:
        ufunc(*(a[start : start + _BLOCK] for a in flat), out=result[start : start + _BLOCK])

    list(in_threads(store, range(0, result.size, _BLOCK), "probabilities"))
    return result.reshape(whole[0].shape)


def common_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape to which named arguments broadcast."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
        raise InputError(
            f"These shapes do not broadcast together: {listed}. Give one value for all, or one for "
            "each."
        ) from None
