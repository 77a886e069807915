"""Optax's L-BFGS as one compiled loop, for searches under a trace or with many unknowns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jbayes._inference.newton import CLOSE_ENOUGH
from jbayes._inference.objective import Optimum
from jbayes._model.protocols import Derivatives
from jbayes._runtime import linalg
from jbayes._runtime.trees import Array

_MOST_STEPS = 400
# Added to the information at the start, which keeps the first step moderate.
_RIDGE = 0.5
# After this many steps in a row that gain nothing, rounding has stalled the search.
_MOST_IDLE = 3


class _State(NamedTuple):
    point: Array  # in coordinates where the start is 0, and its information is the identity
    value: Array  # of the loss, which is minus the objective
    gradient: Array
    optimiser: Any
    steps: Array
    idle: Array


def _whitening(information: Array, *, diagonal: bool) -> Callable[[Array, bool], Array]:
    """Multiplication by a matrix F, or by its transpose, where FFᵀ inverts the information."""
    if diagonal or information.ndim == 1:
        scale = (_RIDGE + (information if information.ndim == 1 else jnp.diag(information))) ** -0.5
        return lambda vector, _: scale * vector
    lower = linalg.cholesky(information + _RIDGE * jnp.eye(len(information)))
    frame = linalg.invert(lower, exact=True).T
    return lambda vector, transposed: (frame.T if transposed else frame) @ vector


def lbfgs(
    objective: Callable[[Array], Derivatives], start: Array, tolerance: Array, *, diagonal: bool
) -> Optimum:
    """Climb until the gradient promises less than `tolerance`.

    The information at the start preconditions the search: all of it, or only its `diagonal`.
    """
    import optax  # which takes a quarter of a second to import

    first = objective(start)
    frame = _whitening(first.information, diagonal=diagonal)

    def with_gradient(point: Array) -> tuple[Array, Array]:
        found = objective(start + frame(point, False))
        # Optax's line search backs away from infinity, but not from NaN.
        is_finite = jnp.isfinite(found.value + found.gradient.sum())
        gradient = jnp.where(is_finite, -frame(found.gradient, True), 0)
        return jnp.where(is_finite, -found.value, jnp.inf), gradient

    loss = jax.custom_vjp(lambda point: with_gradient(point)[0])
    loss.defvjp(with_gradient, lambda gradient, cotangent: (cotangent * gradient,))
    # After whitening, a Newton step has length 1 and needs no further scaling.
    optimiser = optax.lbfgs(scale_init_precond=diagonal)

    def step(state: _State) -> _State:
        change, inner = optimiser.update(
            state.gradient,
            state.optimiser,
            state.point,
            value=state.value,
            grad=state.gradient,
            value_fn=loss,
        )
        value, gradient = (optax.tree.get(inner, name) for name in ("value", "grad"))
        improves = (value < state.value) | (
            gradient @ gradient < state.gradient @ state.gradient / 2
        )
        idle = jnp.where(improves, 0, state.idle + 1)
        # A line search that fails may end uphill, and the search then stays where it was.
        is_sound = value < state.value + CLOSE_ENOUGH
        moved = _State(state.point + change, value, gradient, inner, state.steps + 1, idle)
        stayed = state._replace(idle=jnp.full_like(idle, _MOST_IDLE))
        return jax.tree.map(lambda a, b: jnp.where(is_sound, a, b), moved, stayed)

    def promise(state: _State) -> Array:
        return state.gradient @ state.gradient / 2

    def going(state: _State) -> Array:
        return (
            (promise(state) > tolerance) & (state.idle < _MOST_IDLE) & (state.steps < _MOST_STEPS)
        )

    origin, zero = jnp.zeros(len(start)), jnp.zeros((), int)
    with jax.numpy_dtype_promotion("standard"):  # optax mixes widths of integers
        gradient = -frame(first.gradient, True)
        state = _State(origin, -first.value, gradient, optimiser.init(origin), zero, zero)
        state = jax.lax.while_loop(going, step, state)
    point = start + frame(state.point, False)
    converged = promise(state) <= jnp.maximum(tolerance, CLOSE_ENOUGH)
    at = Derivatives(-state.value, *objective(point)[1:3])
    return Optimum(point, at, converged & jnp.isfinite(state.value))
