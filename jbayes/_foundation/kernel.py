"""`jax.jit`, with compiler settings that suit the job."""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import jax

from jbayes._foundation.device import on_cpu
from jbayes._foundation.trees import in_trace

P = ParamSpec("P")
T = TypeVar("T")

# XLA keeps to 256-bit vectors unless told. Processors without wider ones are unaffected.
_FOR_SPEED: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
# On a GPU, cuBLAS's own choice of float64 product is as good, and saves half the compilation.
_FOR_SPEED |= {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
# XLA would hand cuBLAS a slice in place, and one at an odd offset is refused as misaligned.
_FOR_SPEED |= {"xla_gpu_enable_dynamic_slice_fusion": False}
# On small arrays the wait is for the compiler, and optimised code would gain microseconds.
_FOR_LATENCY: dict[str, Any] = {"xla_backend_optimization_level": 0}
# JAX 0.10's older code generator is quicker, and its newer one can hang on shuffled indices.
_OLDER = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}


class Kernel(Generic[P, T]):
    """A compiled function. Inside a user's trace it takes the settings of their program."""

    def __init__(self, function: Callable[P, T], static: tuple[str, ...], shuffles: bool) -> None:
        compile_with = functools.partial(jax.jit, function, static_argnames=static)
        self._nested = compile_with()
        self._fast = compile_with(compiler_options=_FOR_SPEED | (_OLDER if shuffles else {}))
        self._prompt = compile_with(compiler_options=_FOR_LATENCY | _OLDER)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return (self._nested if in_trace() else self._fast)(*args, **kwargs)

    def _small(self, *args: P.args, **kwargs: P.kwargs) -> T:
        if in_trace() or not on_cpu():
            return self(*args, **kwargs)
        return self._prompt(*args, **kwargs)

    def compile(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Compile ahead of a call. Arrays may be mere shapes."""
        self._fast.lower(*args, **kwargs).compile()

    def sized(self, *, small: bool) -> Callable[P, T]:
        """The version for a job that is, or is not, too small to repay optimisation."""
        return self._small if small else self


def kernel(*static: str, shuffles: bool = False) -> Callable[[Callable[P, T]], Kernel[P, T]]:
    """Make a `Kernel` of a function, naming its static arguments.

    One that `shuffles` mostly gathers, scatters and transposes tensors.
    """
    return lambda function: Kernel(function, static, shuffles)
