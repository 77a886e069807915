"""Formulas written once for NumPy and for JAX."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime import placement
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import fetch
from jbayes._runtime.threads import MOST_THREADS, in_threads
from jbayes._runtime.trees import Array, is_traced, namespace

_BLOCK = 1 << 14


def broadcast(*arrays: Array) -> Sequence[Array]:
    """`broadcast_arrays`, which takes microseconds to find that there is nothing to do."""
    if len({array.shape for array in arrays}) == 1:
        return arrays
    return namespace(*arrays).broadcast_arrays(*arrays)


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Broadcast the arguments of a formula, and compile it only for large or traced ones."""

    @jax.jit
    @functools.wraps(function)
    def compiled(*arrays: Array) -> Any:
        return function(*jnp.broadcast_arrays(*arrays))

    quiet = np.errstate(all="ignore")(function)

    @functools.wraps(function)
    def call(*arrays: Array) -> Any:
        shapes = {getattr(array, "shape", ()) for array in arrays}
        size = math.prod(next(iter(shapes)) if len(shapes) == 1 else np.broadcast_shapes(*shapes))
        if is_traced(*arrays) or size > placement.WORTH_COMPILING:
            return compiled(*arrays)
        at_hand = [array if type(array) is np.ndarray else fetch(array) for array in arrays]
        return quiet(*(at_hand if len(shapes) == 1 else np.broadcast_arrays(*at_hand)))

    return call


def on_all_cores(ufunc: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """One of SciPy's special functions, which by themselves use a single core."""
    both = np.broadcast(*arrays)
    if both.size <= 2 * _BLOCK:
        return ufunc(*arrays)
    flat, result = [np.broadcast_to(a, both.shape).reshape(-1) for a in arrays], np.empty(both.size)

    def store(start: int) -> None:
        ufunc(*(a[start : start + _BLOCK] for a in flat), out=result[start : start + _BLOCK])

    list(in_threads(store, range(0, both.size, _BLOCK), "probabilities", MOST_THREADS))
    return result.reshape(both.shape)


def common_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape to which named arguments broadcast."""
    try:
        distinct = set(shapes.values())
        return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
        raise InputError(
            f"These shapes do not broadcast together: {listed}. Give one value for all units, or "
            "one for each."
        ) from None
