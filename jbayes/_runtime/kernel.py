"""`jax.jit`, with compiler settings that suit the job."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.device import on_cpu
from jbayes._runtime.precision import caller_has_x64
from jbayes._runtime.trees import Array, in_trace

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


@jax.tree_util.register_static
class _Layout:
    """Where the leaves of a pytree lie in one vector."""

    def __init__(self, leaves: list[Array], structure: Any) -> None:
        ends = itertools.pairwise([0, *itertools.accumulate(leaf.size for leaf in leaves)])
        self.places = [(slice(*run), a.shape) for run, a in zip(ends, leaves, strict=True)]
        self.others = [(k, a.dtype) for k, a in enumerate(leaves) if a.dtype != np.float64]
        self.structure = structure

    def restore(self, vector: np.ndarray) -> Any:
        leaves = [vector[run].reshape(shape) for run, shape in self.places]
        for index, dtype in self.others:
            leaves[index] = leaves[index].astype(dtype)
        return jax.tree_util.tree_unflatten(self.structure, leaves)


def _in_one_vector(function: Callable[P, Any]) -> Callable[P, tuple[Array, _Layout]]:
    @functools.wraps(function)
    def packed(*args: P.args, **kwargs: P.kwargs) -> tuple[Array, _Layout]:
        leaves, structure = jax.tree.flatten(function(*args, **kwargs))
        leaves = list(map(jnp.asarray, leaves))
        vector = jnp.concatenate([leaf.ravel().astype(float) for leaf in leaves])
        return vector, _Layout(leaves, structure)

    return packed


class Kernel(Generic[P, T]):
    """A compiled function. Inside a user's trace it takes the settings of their program."""

    def __init__(self, function: Callable[P, T], static: tuple[str, ...], shuffles: bool) -> None:
        compile_with = functools.partial(jax.jit, static_argnames=static)
        options = _FOR_SPEED | (_OLDER if shuffles else {}), _FOR_LATENCY | _OLDER
        self.uncompiled, self._nested = function, compile_with(function)
        self._fast, self._prompt = (compile_with(function, compiler_options=o) for o in options)
        packed = _in_one_vector(function)
        self._packed = [compile_with(packed, compiler_options=o) for o in options]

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

    def fetched(self, *, small: bool) -> Callable[P, T]:
        """`sized`, for many small results: if they are bound for NumPy, they come as one array.

        Each array that a call returns costs 5 µs, which soon outweighs a small job.
        """
        if in_trace() or caller_has_x64() or not on_cpu():
            return self.sized(small=small)

        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            vector, layout = self._packed[small](*args, **kwargs)
            return layout.restore(np.asarray(vector))

        return call


def kernel(*static: str, shuffles: bool = False) -> Callable[[Callable[P, T]], Kernel[P, T]]:
    """Make a `Kernel` of a function, naming its static arguments.

    One that `shuffles` mostly gathers, scatters and transposes tensors.
    """
    return lambda function: Kernel(function, static, shuffles)
