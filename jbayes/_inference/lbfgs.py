"""Minimisation by L-BFGS, as one compiled loop.

Optax supplies the direction. The line search is ours: it runs inside the same loop, one evaluation
to a step, so the objective is compiled once and a batch under `vmap` has no inner loop to wait on.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jbayes._runtime.trees import Array

# From a point to the value, the gradient, and a guess at the Hessian: a matrix or a diagonal.
Objective = Callable[[Array], tuple[Array, Array, Array]]

_MOST_EVALUATIONS = 400
_MOST_TRIALS = 16
# No coordinate moves further than this in a first trial. They are logarithms.
_LONGEST_STEP = 3.0
_PROBE = 0.5
# A search that rounding has stalled still counts as converged this close to the optimum.
_CLOSE_ENOUGH = 1e-3
# Once the expected gain is below this, so many evaluations without lowering it mean a stall.
_NEARLY_THERE, _MOST_IDLE = 1e-7, 4


class Minimum(NamedTuple):
    """Where a search ended."""

    point: Array
    value: Array
    converged: Array
    evaluations: Array


class _Base(NamedTuple):
    """The best point so far, and the line that leaves it."""

    point: Array
    value: Array
    direction: Array
    slope: Array
    memory: Any
    whitened: Array  # the point in the coordinates that L-BFGS sees


class _Bracket(NamedTuple):
    """Step lengths along the line: one to try, one known too short, and one known too long."""

    step: Array
    short: Array
    long: Array
    trials: Array


class _State(NamedTuple):
    base: _Base
    bracket: _Bracket
    frame: Array  # the columns are steps along which the guessed Hessian is the identity
    evaluations: Array
    least_gain: Array
    idle: Array


def _select(condition: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def _whitening(curvature: Array) -> Array:
    if curvature.ndim == 1:
        return curvature**-0.5
    return solve_triangular(jnp.linalg.cholesky(curvature), jnp.eye(len(curvature)), lower=True).T


def _apply(frame: Array, vector: Array) -> Array:
    return frame * vector if frame.ndim == 1 else frame @ vector


def _narrow(bracket: _Bracket, base: _Base, value: Array, too_long: Array) -> _Bracket:
    step = bracket.step
    short, long = jnp.where(too_long, bracket.short, step), jnp.where(too_long, step, bracket.long)
    vertex = -0.5 * base.slope * step**2 / (value - base.value - base.slope * step)
    inside = jnp.clip(jnp.nan_to_num(vertex), 0.9 * short + 0.1 * long, 0.4 * short + 0.6 * long)
    following = jnp.where(too_long, inside, jnp.minimum(4 * step, 0.5 * (short + long)))
    return _Bracket(following, short, long, bracket.trials + 1)


def _open_bracket(step: Array) -> _Bracket:
    zero = jnp.zeros(())
    return _Bracket(step, zero, zero + jnp.inf, jnp.zeros((), jnp.int32))


def _advance(
    objective: Objective, lbfgs: Any, rounding: Array, probe: bool, state: _State
) -> _State:
    """Evaluate the next trial, and either move there or narrow the bracket."""
    base, bracket, first = state.base, state.bracket, state.evaluations == 0
    shift = bracket.step * base.direction
    point = base.point + _apply(state.frame, shift)
    value, gradient, curvature = objective(point)
    frame = jnp.where(first, _whitening(curvature), state.frame)
    gradient = _apply(frame.T, gradient)
    slope = gradient @ base.direction
    decreased = value <= base.value + 1e-4 * bracket.step * base.slope
    level = (value <= base.value + rounding) & (slope <= -0.8 * base.slope)
    too_long = ~((decreased | level) & jnp.isfinite(slope))
    accepted = first | (~too_long & (slope >= 0.9 * base.slope))

    with jax.numpy_dtype_promotion("standard"):  # optax mixes widths of integers
        descent, memory = lbfgs.update(gradient, base.memory, base.whitened + shift)
    direction = -jnp.where(first, gradient, descent)
    moved = _Base(point, value, direction, gradient @ direction, memory, base.whitened + shift)
    length = jnp.abs(_apply(frame, direction)).max()
    step = jnp.minimum(1, _LONGEST_STEP / length)
    if probe:
        step = jnp.where(first & (length > 0), jnp.maximum(step, _PROBE / length), step)
    base, bracket = _select(
        accepted,
        (moved, _open_bracket(step)),
        (base, _narrow(bracket, base, value, too_long)),
    )
    gain = -base.slope / 2
    idle = jnp.where((gain >= state.least_gain) & (gain < _NEARLY_THERE), state.idle + 1, 0)
    least_gain = jnp.minimum(gain, state.least_gain)
    return _State(base, bracket, frame, state.evaluations + 1, least_gain, idle)


def _unfinished(tolerance: Array, probe: bool, state: _State) -> Array:
    hopeful = (state.bracket.trials < _MOST_TRIALS) & (state.evaluations < _MOST_EVALUATIONS)
    hopeful &= state.idle < _MOST_IDLE
    # Until a probe has found the ground rising at once, the slope alone proves nothing.
    bracket = state.bracket
    probing = probe & (state.evaluations == bracket.trials + 1) & (state.base.slope < 0)
    probing &= ((bracket.trials == 0) | (bracket.short > 0)) & (bracket.trials < _MOST_TRIALS)
    return probing | (state.evaluations == 0) | (hopeful & (-state.base.slope > 2 * tolerance))


def minimise(
    objective: Objective,
    start: Array,
    *,
    tolerance: Array,
    rounding: Array,
    diagonal: bool = False,
    probe: bool = False,
) -> Minimum:
    """Descend until the next step is expected to gain less than `tolerance`.

    A step must meet Wolfe's conditions. Values that differ by less than `rounding` cannot be told
    apart, and slopes alone then decide (Hager and Zhang, 2005). `diagonal` says which form the
    objective's curvature takes. With `probe`, the first step is long however small the slope,
    which finds the way off a plateau.
    """
    import optax

    lbfgs, origin = optax.scale_by_lbfgs(memory_size=10), jnp.zeros(len(start))
    zero, count = jnp.zeros(()), jnp.zeros((), jnp.int32)
    base = _Base(start, zero, origin, zero, lbfgs.init(origin), origin)
    frame = jnp.ones(len(start)) if diagonal else jnp.eye(len(start))
    state = jax.lax.while_loop(
        functools.partial(_unfinished, tolerance, probe),
        functools.partial(_advance, objective, lbfgs, rounding, probe),
        _State(base, _Bracket(zero, zero, zero, count), frame, count, zero + jnp.inf, count),
    )
    near = jnp.abs(state.base.slope) <= 2 * jnp.maximum(tolerance, _CLOSE_ENOUGH)
    return Minimum(
        state.base.point, state.base.value, near & jnp.isfinite(state.base.value), state.evaluations
    )


def best_of(search: Callable[[Array], Minimum], starts: Array, *, together: bool) -> Minimum:
    """The lowest minimum reached from several starts, run side by side or in turn."""
    if len(starts) == 1:
        return search(starts[0])
    found = jax.vmap(search)(starts) if together else jax.lax.map(search, starts)
    # Between equally good ends, prefer one that converged, and then the earliest.
    rank = (
        found.value
        + jnp.where(found.converged, 0, _CLOSE_ENOUGH)
        + 1e-9 * jnp.arange(len(starts), dtype=float)
    )
    best = jnp.argmin(jnp.where(jnp.isnan(rank), jnp.inf, rank))
    return jax.tree.map(lambda array: array[best], found)
