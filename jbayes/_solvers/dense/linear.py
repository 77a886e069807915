"""The Gram matrix, on a CPU, of a basis that is only a constant and the columns of X."""

import functools

import jax

from jbayes._runtime.trees import Array
from jbayes._solvers.dense.triangles import weighted_product


@jax.custom_batching.sequential_vmap
def _in_turn(left: Array, weight: Array, right: Array) -> Array:
    return weighted_product(left.T, weight, right.T)


@jax.custom_jvp
def product(left: Array, weight: Array, right: Array) -> Array:
    """`weighted_product` of columns of X. Under `vmap`, the members of a batch take turns.

    Each then stays in cache, where a weighted copy of them all would take a third of a fit.
    """
    return _in_turn(left.T, weight, right.T)


# JAX cannot transpose a custom batching rule, so derivatives take the plain product.
product.defjvp(functools.partial(jax.jvp, weighted_product))
