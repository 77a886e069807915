"""Derivatives of an optimum with respect to what was held fixed."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jbayes._runtime.trees import Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def stationary(objective: Callable[[Array, Any], Array], point: Array, fixed: Any) -> Array:
    """`point`, known to be stationary for `objective(·, fixed)`, as a function of `fixed`."""
    return point


@stationary.defjvp
def _stationary_jvp(objective: Callable[[Array, Any], Array], primals: Any, tangents: Any) -> Any:
    # The gradient stays zero: the implicit function theorem. Where the evidence has levelled
    # off the Hessian is singular, and the point may as well stay put.
    point, fixed = stationary(objective, *primals), primals[1]
    gradient = jax.grad(objective)
    _, push = jax.jvp(functools.partial(gradient, point), (fixed,), (tangents[1],))
    return point, -jnp.linalg.pinv(jax.jacfwd(gradient)(point, fixed), rtol=1e-14) @ push
