"""Formulas written once for NumPy and for JAX."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._foundation import residence
from jbayes._foundation.errors import InputError
from jbayes._foundation.mesh import fetch
from jbayes._foundation.trees import Array, is_traced


def elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Broadcast the arguments of a formula, and compile it only for large or traced ones."""

    @jax.jit
    @functools.wraps(function)
    def compiled(*arrays: Array) -> Any:
        return function(*jnp.broadcast_arrays(*arrays))

    @functools.wraps(function)
    def call(*arrays: Array) -> Any:
        size = math.prod(np.broadcast_shapes(*map(np.shape, arrays)))
        if is_traced(arrays) or size > residence.WORTH_COMPILING:
            return compiled(*arrays)
        with np.errstate(all="ignore"):
            return function(*np.broadcast_arrays(*map(fetch, arrays)))

    return call


def common_shape(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape to which named arguments broadcast."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
        raise InputError(
            f"These shapes do not broadcast together: {listed}. Give one value for all units, or "
            "one for each."
        ) from None
