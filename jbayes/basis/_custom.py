"""Features that the user computes."""

from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jbayes._display.text import as_call
from jbayes._parameters.learn import as_location, current, is_learned
from jbayes._runtime.errors import InputError, PrecisionError
from jbayes._runtime.numbers import as_float
from jbayes._runtime.trees import Array, replace
from jbayes._tables.columns import Columns, as_selection
from jbayes.basis._base import Basis


class Custom(Basis):
    """Any JAX function from one row of X, a vector, to a vector of features.

    It has no structure to exploit, so each row and each predicted point costs size² operations.

    Args:
        function: It runs in float64. It may be a pytree such as an Equinox network or a
            `jax.tree_util.Partial`, whose arrays are then converted, and can be differentiated.
        parameters: If given, the function is called as `function(row, parameters)`. It is a
            pytree of arrays, in which any `jb.Learn(initial)` is learned from the evidence.
        columns: The positions or names of the columns that it is given. Left out, all of them.

    Example:
        >>> basis = jb.basis.Custom(lambda x: jnp.array([x[0] * x[1], jnp.abs(x[1])]))
        >>> basis([[2.0, -3.0]]).tolist()
        [[-6.0, 3.0]]
    """

    arrays: list[Any]
    skeleton: tuple[tuple[Any, ...], Any] = eqx.field(static=True, repr=False)
    columns: tuple[Hashable, ...] | None = eqx.field(static=True)
    indices: tuple[int, ...] = eqx.field(static=True, repr=False)
    count: int | None = eqx.field(static=True, repr=False)

    def __init__(
        self, function: Callable[..., Array], parameters: Any = None, *, columns: Any = None
    ) -> None:
        if not callable(function):
            raise InputError(f"function must be callable, not {type(function).__name__}.")
        parameters = jax.tree.map(lambda p: np.array(p) if isinstance(p, float) else p, parameters)
        leaves, structure = jax.tree.flatten((function, parameters), is_leaf=_is_unknown)
        self.arrays = [_as_number(leaf) for leaf in leaves]
        others = zip(leaves, self.arrays, strict=True)
        self.skeleton = tuple(leaf if array is None else None for leaf, array in others), structure
        self.columns, self.indices, self.count = as_selection(columns), (), None

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", type(self.function).__name__)
        return as_call(self, arrays=None, function=name)

    def _assembled(self) -> tuple[Callable[..., Array], Any]:
        others, structure = self.skeleton
        pairs = zip(self.arrays, others, strict=True)
        return jax.tree.unflatten(structure, [other if a is None else a for a, other in pairs])

    @property
    def function(self) -> Callable[..., Array]:
        """The function, with its arrays in float64."""
        return self._assembled()[0]

    @property
    def parameters(self) -> Any:
        """The parameters; in `post.basis`, with the learned values filled in."""
        return self._assembled()[1]

    @property
    def size(self) -> int:
        if self.count is None:
            raise InputError("A Custom basis learns its size from data; use basis(X).shape[1].")
        return self.count

    @property
    def reads(self) -> tuple[int, ...]:
        return self.indices

    def bind(self, columns: Columns, position: int = 0) -> Basis:
        bound = replace(self, indices=columns.select(self.columns), count=None)
        try:
            result = _traced_row.eval_shape(current(bound), np.zeros(len(bound.indices)))
        except (TypeError, IndexError, ValueError) as error:
            raise InputError(
                f"The Custom function failed on a float64 row of {len(bound.indices)} values. It "
                "must use jax.numpy, and nothing in it (a convolution's kernel, a scan's carry) "
                f"may be fixed at float32. It raised: {error}"
            ) from error
        if jnp.issubdtype(result.dtype, jnp.inexact) and result.dtype != np.float64:
            raise PrecisionError(f"The Custom function returns {result.dtype}; return float64.")
        if result.size == 0:
            raise InputError("The Custom function returns no features; return at least one.")
        return replace(bound, count=result.size)

    def features(self, X: Array) -> Array:
        rows = X[:, np.array(self.indices)]
        return jax.vmap(_one_row, in_axes=(None, 0), out_axes=1)(self, rows).astype(float)


def _is_unknown(leaf: Any) -> bool:
    return is_learned(leaf) or (hasattr(leaf, "log_prob") and hasattr(leaf, "support"))


def _as_number(leaf: Any) -> Any:
    """An array, in float64 if it is real, or a `Learn`; None for anything else."""
    if _is_unknown(leaf):
        node = as_location(leaf, "a parameter")
        size = abs(node.initial).mean()
        return replace(node, unit=size + (size == 0))
    if not eqx.is_array(leaf):
        return None
    return as_float(leaf, "function") if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf


def _one_row(basis: Custom, row: Array) -> Array:
    function, parameters = basis._assembled()
    return jnp.ravel(
        jnp.asarray(function(row) if parameters is None else function(row, parameters))
    )


_traced_row = jax.jit(_one_row)  # so that a function is traced once, not at every fit
