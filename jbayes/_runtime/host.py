"""Small computations, which a GPU would take longer to compile than the CPU takes to finish."""

import contextlib
from typing import Any, TypeVar

import jax

from jbayes._runtime.kernel import Compiled
from jbayes._runtime.trees import in_trace, to_numpy

T = TypeVar("T")


def host() -> contextlib.AbstractContextManager[Any]:
    """A context in which the CPU is the default device, unless JAX was started without it."""
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    except RuntimeError:
        return contextlib.nullcontext()


def on_host(function: Compiled[..., T], /, *arguments: Any, **options: Any) -> T:
    """Run a kernel of a few small arrays there, from NumPy arrays to NumPy arrays.

    Inside a trace it is just called.
    """
    if in_trace():
        return function(*arguments, **options)
    with host():
        return to_numpy(function.using("quick")(*to_numpy(arguments), **options))
