"""Features that the user computes."""

from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jbayes._foundation.columns import Columns, as_selection
from jbayes._foundation.errors import InputError, PrecisionError
from jbayes._foundation.numbers import as_float
from jbayes._foundation.trees import Array, replace
from jbayes.basis._base import Basis


class Custom(Basis):
    """Any JAX function from one row of X, a vector, to a vector of features.

    It has no structure to exploit, so each row and each predicted point costs size² operations.

    Args:
        function: It runs in float64. It may be a pytree such as an Equinox network or a
            `jax.tree_util.Partial`, whose arrays are then converted, and can be differentiated.
        columns: The positions or names of the columns that it is given. Left out, all of them.

    Example:
        >>> basis = jb.basis.Custom(lambda x: jnp.array([x[0] * x[1], jnp.abs(x[1])]))
        >>> basis([[2.0, -3.0]]).tolist()
        [[-6.0, 3.0]]
    """

    arrays: list[Array | None]
    skeleton: tuple[tuple[Any, ...], Any] = eqx.field(static=True, repr=False)
    columns: tuple[Hashable, ...] | None = eqx.field(static=True)
    indices: tuple[int, ...] = eqx.field(static=True, repr=False)
    count: int | None = eqx.field(static=True, repr=False)

    def __init__(self, function: Callable[[Array], Array], *, columns: Any = None) -> None:
        if not callable(function):
            raise InputError(f"function must be callable, not {type(function).__name__}.")
        leaves, structure = jax.tree.flatten(function)
        self.arrays = [_widen(leaf) if eqx.is_array(leaf) else None for leaf in leaves]
        self.skeleton = tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves), structure
        self.columns, self.indices, self.count = as_selection(columns), (), None

    @property
    def function(self) -> Callable[[Array], Array]:
        """The function, with its arrays in float64."""
        others, structure = self.skeleton
        pairs = zip(self.arrays, others, strict=True)
        return jax.tree.unflatten(structure, [other if a is None else a for a, other in pairs])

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
            result = jax.eval_shape(_one_row, bound, np.zeros(len(bound.indices)))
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


def _widen(array: Array) -> Array:
    return as_float(array, "function") if jnp.issubdtype(array.dtype, jnp.floating) else array


def _one_row(basis: Custom, row: Array) -> Array:
    return jnp.ravel(jnp.asarray(basis.function(row)))
