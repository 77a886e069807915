"""One source for array code that runs on JAX under a trace, and on NumPy otherwise.

XLA takes about 10 ms to compile each operation, so NumPy finishes a small job long before JAX could
start it. `xp` stands for whichever library is in use, and the functions here cover what the two
spell differently. `kernel.Compiled` decides whether a function is traced.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # which loads each subpackage on first use

from jbayes._runtime.trees import Array, in_trace

S = TypeVar("S")
T = TypeVar("T")


class _Dispatch:
    def __init__(self, traced: Callable[[], Any], eager: Callable[[], Any]) -> None:
        self._traced, self._eager = traced, eager

    def __getattr__(self, name: str) -> Any:
        return getattr(self._traced() if in_trace() else self._eager(), name)


xp = _Dispatch(lambda: jnp, lambda: np)
special = _Dispatch(lambda: jax.scipy.special, lambda: scipy.special)


def put(array: Array, index: Any, value: Any) -> Array:
    """A copy of `array` with `value` at `index`."""
    if in_trace():
        return jnp.asarray(array).at[index].set(value)
    array = np.array(array)
    array[index] = value
    return array


def sparse_product(rows: Array, columns: Array, values: Array, size: int, dense: Array) -> Array:
    """The product of a sparse matrix of `size` rows, given by its entries, with a dense matrix."""
    if in_trace():
        return jax.ops.segment_sum(jnp.asarray(dense)[columns] * values[:, None], rows, size)
    return scipy.sparse.csr_array((values, (rows, columns)), (size, len(dense))) @ dense


def stop_gradient(tree: T) -> T:
    return jax.lax.stop_gradient(tree) if in_trace() else tree


def cond(flag: Array, yes: Callable[[], T], no: Callable[[], T]) -> T:
    if in_trace():
        return jax.lax.cond(flag, yes, no)
    return yes() if flag else no()


def while_loop(going: Callable[[S], Any], step: Callable[[S], S], state: S) -> S:
    if in_trace():
        return jax.lax.while_loop(going, step, state)
    while going(state):
        state = step(state)
    return state


def fold(step: Callable[[S, Array], S], state: S, items: Array) -> S:
    """The state after a step for each of the items along the first axis."""
    if in_trace():
        return jax.lax.scan(lambda state, item: (step(state, item), None), state, items)[0]
    for item in items:
        state = step(state, item)
    return state


def map_each(function: Callable[[S], T], items: S) -> T:
    """`function` of each item along the first axis of a pytree, in turn, with results stacked."""
    if in_trace():
        return jax.lax.map(function, items)
    leaves, structure = jax.tree.flatten(items)
    results = [function(jax.tree.unflatten(structure, item)) for item in zip(*leaves, strict=True)]
    return jax.tree.map(lambda *parts: np.stack(parts), *results)
