"""The one place that decides how a function of arrays is run: on NumPy, or compiled by XLA."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Generic, Literal, ParamSpec, TypeVar

import jax
import numpy as np

from jbayes._runtime.blas import numpy_on_one_thread
from jbayes._runtime.device import on_cpu
from jbayes._runtime.options import JitWithOptions
from jbayes._runtime.trees import in_trace, to_numpy

P = ParamSpec("P")
T = TypeVar("T")

# How a call is run on a CPU:
# - "numpy" compiles nothing, and suits only a function that is written with `backend.xp`;
# - "quick" compiles with no optimisation, for jobs so small that the compiler is the whole wait;
# - "optimised" compiles for speed, as every call on an accelerator does.
# On any device, "steered" runs as Python that calls other kernels and branches on their results.
Mode = Literal["numpy", "quick", "optimised", "steered"]

_OPTIMISED: dict[str, Any] = {
    # XLA keeps to 256-bit vectors unless told. Processors without wider ones are unaffected.
    "xla_cpu_prefer_vector_width": 512,
    # On a GPU, cuBLAS's own choice of float64 product is as good, and saves half the compilation.
    "xla_gpu_autotune_level": 0,
    "xla_gpu_enable_triton_gemm": False,
    # XLA would hand cuBLAS a slice in place, and one at an odd offset is refused as misaligned.
    "xla_gpu_enable_dynamic_slice_fusion": False,
}
_QUICK: dict[str, Any] = {"xla_backend_optimization_level": 0}
# JAX 0.10's older code generator is quicker, and its newer one can hang on shuffled indices.
_OLDER = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
# On arrays of up to this many elements, NumPy gains nothing from a second thread.
_SMALL = 1 << 20


class Compiled(Generic[P, T]):
    """A kernel. Inside a trace it is a plain `jax.jit`, which takes the caller's settings."""

    def __init__(
        self, function: Callable[P, T], static: tuple[str, ...], mode: Mode, shuffles: bool
    ) -> None:
        jit = functools.partial(JitWithOptions, function, static_argnames=static)
        self._function, self._nested = function, jit({})
        self._optimised = jit(_OPTIMISED | (_OLDER if shuffles else {}))
        self._quick = jit(_QUICK | _OLDER)
        self._mode = mode
        self.__doc__ = function.__doc__

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._runner(self._mode)(*args, **kwargs)

    def using(self, mode: Mode) -> Callable[P, T]:
        """The kernel, to be run in some other mode than its usual one."""
        return _InMode(self, mode)

    def _runner(self, mode: Mode) -> Callable[..., T]:
        if in_trace():
            return self._nested
        if mode == "steered":
            return self._function
        if mode == "optimised" or not on_cpu():
            return self._optimised
        return self._quick if mode == "quick" else self._on_numpy

    def _on_numpy(self, *args: P.args, **kwargs: P.kwargs) -> T:
        args = to_numpy(args)
        is_small = all(np.size(leaf) <= _SMALL for leaf in jax.tree.leaves(args))
        threads = numpy_on_one_thread() if is_small else contextlib.nullcontext()
        with threads, np.errstate(all="ignore"):  # as in JAX, where overflow and NaN are silent
            return to_numpy(self._function(*args, **kwargs))

    def compile(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Compile ahead of a call. Arrays may be mere shapes."""
        self._optimised.compile(*args, **kwargs)


@dataclasses.dataclass(frozen=True)
class _InMode(Generic[P, T]):
    """Hashable, so that it can be a static argument of another kernel."""

    compiled: Compiled[P, T]
    mode: Mode

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.compiled._runner(self.mode)(*args, **kwargs)


def kernel(
    *static: str, mode: Mode = "optimised", shuffles: bool = False
) -> Callable[[Callable[P, T]], Compiled[P, T]]:
    """Make a kernel of a function, naming its static arguments.

    One that `shuffles` mostly gathers, scatters and transposes tensors.
    """
    return lambda function: Compiled(function, static, mode, shuffles)
