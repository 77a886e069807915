"""Questions about pytrees, and edits to them, that eager and traced code share."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

T = TypeVar("T")

# Tracers count as JAX arrays.
Array = jax.Array | np.ndarray


with jax.ensure_compile_time_eval():
    _EAGER = get_opaque_trace_state()


class Module(eqx.Module):
    """An immutable pytree whose methods are plain bound methods.

    Equinox would make a new pytree of a method at each access, which takes longer than a small
    fit does.
    """

    __getattribute__ = object.__getattribute__

    def __getstate__(self) -> dict[str, Any]:
        # Unpickled with x64 off, JAX arrays would be rounded to float32.
        return {name: jax.tree.map(_unrounded, value) for name, value in vars(self).items()}


def _unrounded(leaf: Any) -> Any:
    is_real = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.floating)
    return np.asarray(leaf) if is_real and not is_traced(leaf) else leaf


def in_trace() -> bool:
    """Whether a `jit`, `vmap` or `grad` is in progress, whatever it is tracing."""
    return get_opaque_trace_state() != _EAGER


def is_traced(*trees: Any) -> bool:
    """Whether any leaf belongs to a `jit`, `vmap` or `grad` in progress."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*arrays: Any) -> Any:
    """`jax.numpy` if any argument is a JAX array, and otherwise `numpy`."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def add_up(arrays: Iterable[Array]) -> Array:
    """The sum of one or more arrays."""
    return functools.reduce(operator.add, arrays)


def to_numpy(tree: T) -> T:
    """A pytree with NumPy arrays for leaves. Those of JAX on a CPU are not copied."""
    leaves, structure = jax.tree.flatten(tree)
    if all(isinstance(leaf, np.ndarray) for leaf in leaves):
        return tree
    return jax.tree.unflatten(structure, map(np.asarray, leaves))


def assemble(kind: type[T], **fields: Any) -> T:
    """A module with the given fields, made without calling its `__init__`."""
    module = object.__new__(kind)
    vars(module).update(fields)
    return module


def replace(module: T, **changes: Any) -> T:
    """A copy of an immutable module with some fields changed, static ones included."""
    return assemble(type(module), **{**vars(module), **changes})


@jax.custom_batching.custom_vmap
def in_every_lane(flag: Array) -> Array:
    """`flag`; under `vmap`, whether it holds for the whole batch, so that a `cond` stays one."""
    return flag


@in_every_lane.def_vmap
def _merge_lanes(size: int, batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return in_every_lane(jnp.all(flag)), False


def unless(trusted: Array, result: T, fallback: Callable[[], T]) -> T:
    """`result` where it is trusted, and otherwise what the slower `fallback` computes.

    Eagerly, an unused fallback is never compiled. Under `vmap` a batched `cond` would always run
    both branches, so the whole batch takes the fallback when any member needs it, and only then.
    """
    trusted = in_every_lane(trusted) if is_traced(trusted) else trusted
    if not is_traced(trusted):
        return result if trusted else fallback()
    return jax.lax.cond(trusted, lambda: result, fallback)
