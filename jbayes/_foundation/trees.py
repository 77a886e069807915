"""Questions about pytrees, and edits to them, that eager and traced code share."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

T = TypeVar("T")

# A NumPy array, a JAX array or a tracer. Set-up code keeps to NumPy, which compiles nothing.
Array = Any


with jax.ensure_compile_time_eval():
    _EAGER = get_opaque_trace_state()


def in_trace() -> bool:
    """Whether a `jit`, `vmap` or `grad` is in progress, whatever it is tracing."""
    return get_opaque_trace_state() != _EAGER


def is_traced(*trees: Any) -> bool:
    """Whether any leaf belongs to a `jit`, `vmap` or `grad` in progress."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*arrays: Any) -> Any:
    """`jax.numpy` if any argument is a JAX array, and otherwise `numpy`."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def replace(module: T, **changes: Any) -> T:
    """A copy of an immutable module with some fields changed, static ones included."""
    module = copy.copy(module)
    for name, value in changes.items():
        object.__setattr__(module, name, value)
    return module


@jax.custom_batching.custom_vmap
def _in_every_lane(flag: Array) -> Array:
    return flag


@_in_every_lane.def_vmap
def _merge_lanes(size: int, batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return _in_every_lane(jnp.all(flag)), False


def unless(trusted: Array, result: T, fallback: Callable[[], T]) -> T:
    """`result` where it is trusted, and otherwise what the slower `fallback` computes.

    Eagerly, an unused fallback is never compiled. Under `vmap` a batched `cond` would always run
    both branches, so the whole batch takes the fallback when any member needs it, and only then.
    """
    trusted = _in_every_lane(trusted) if is_traced(trusted) else trusted
    if not is_traced(trusted):
        return result if trusted else fallback()
    return jax.lax.cond(trusted, lambda: result, fallback)
