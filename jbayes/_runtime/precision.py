"""The boundary inside which everything is float64, whatever the caller's JAX settings."""

import contextvars
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from jbayes._runtime.errors import PrecisionError
from jbayes._runtime.forks import require_threads
from jbayes._runtime.mesh import callers_mesh, fetch, on_callers_devices
from jbayes._runtime.trees import in_trace

P = ParamSpec("P")
T = TypeVar("T")

EPSILON = float(np.finfo(np.float64).eps)

# The relative error that a fast route may commit before a slower one takes over.
TOLERANCE = 1e-6

_NEEDS_X64 = (
    "jbayes computes in float64, but this call is inside a jit, vmap or grad that rounds to "
    'float32. Run jax.config.update("jax_enable_x64", True) at the start of your program.'
)


_CALLER_X64 = contextvars.ContextVar("caller_x64", default=False)
_EXHAUSTED = object()


def caller_has_x64() -> bool:
    """Whether the public call in progress was made with x64 on."""
    return _CALLER_X64.get()


def as_caller(items: Iterable[T]) -> Iterator[T]:
    """Iterate from inside the boundary, while the user's generator keeps the user's settings."""
    enabled, iterator = _CALLER_X64.get(), iter(items)
    while True:
        with jax.enable_x64(enabled), callers_mesh():
            item: Any = next(iterator, _EXHAUSTED)
        if item is _EXHAUSTED:
            return
        yield item


def _to_host(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray) or not isinstance(leaf, jax.Array):
        return leaf
    if isinstance(leaf, jax.core.Tracer):
        raise PrecisionError(_NEEDS_X64)
    return fetch(leaf)


class OnHost(np.ndarray):
    """A view of an array that stays in host memory when it is handed to the caller."""


def _to_device(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray | np.generic) and not isinstance(leaf, OnHost):
        # JAX remembers the float32 copy of an array that a float32 jit closed over; a view is new.
        return jax.device_put(np.asarray(leaf).view(), may_alias=True)
    return leaf


def for_caller(tree: T) -> T:
    """JAX arrays if the caller has x64 on. Otherwise NumPy arrays, which JAX will not round."""
    require_threads()
    return jax.tree.map(_to_device if jax.enable_x64.value else _to_host, tree)


def in_float64(function: Callable[P, T]) -> Callable[P, T]:
    """Run a public call with x64 on, and hand back arrays that the caller can safely use."""
    placed = on_callers_devices(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        require_threads()
        if not (has_x64 := jax.enable_x64.value) and in_trace():
            raise PrecisionError(_NEEDS_X64)
        token = _CALLER_X64.set(has_x64)
        try:
            with jax.enable_x64(True):
                result = placed(*args, **kwargs)
        finally:
            _CALLER_X64.reset(token)
        return for_caller(result)

    return call
