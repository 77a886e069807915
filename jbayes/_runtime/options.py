"""Compiling with options for XLA, which drops some from one release to the next."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

T = TypeVar("T")


def _jit(function: Callable[..., Any], options: dict[str, Any], **settings: Any) -> Any:
    return jax.jit(function, compiler_options=options, **settings)


def _nothing() -> None:
    """The least program on which an option can be tried."""


@functools.cache
def _is_accepted(name: str, value: Any) -> bool:
    try:
        _jit(_nothing, {name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


class JitWithOptions:
    """`jax.jit` with those of the `options` that the installed XLA accepts.

    They are tried one by one only after a call fails, so they cost nothing where all are accepted.
    """

    def __init__(
        self, function: Callable[..., Any], options: dict[str, Any], **settings: Any
    ) -> None:
        self._function, self._options, self._settings = function, options, settings
        self._jitted = _jit(function, options, **settings)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._attempt(lambda jitted: jitted(*args, **kwargs))

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compile ahead of a call. Arrays may be mere shapes."""
        self._attempt(lambda jitted: jitted.lower(*args, **kwargs).compile())

    def _attempt(self, run: Callable[[Any], T]) -> T:
        try:
            return run(self._jitted)
        except jax.errors.JaxRuntimeError:
            kept = {
                name: value for name, value in self._options.items() if _is_accepted(name, value)
            }
            if kept == self._options:
                raise
        self._jitted = _jit(self._function, kept, **self._settings)
        return run(self._jitted)
