"""L-BFGS as one compiled loop, for searches under a trace or with many unknowns.

Optax supplies the direction. Its line search is a loop of its own, in which every member of a
`vmap` batch waits for the slowest at every step. The one here takes one trial for each turn of the
outer loop. That makes a batch of fits with lengthscales four times as fast, and halves the time to
compile it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jbayes._inference.newton import CLOSE_ENOUGH
from jbayes._inference.objective import Optimum
from jbayes._model.protocols import Derivatives
from jbayes._runtime import linalg
from jbayes._runtime.trees import Array

_MOST_EVALUATIONS = 400
# The search gives up after this many trials along one line.
_MOST_TRIALS = 16
# No coordinate moves further than this in a line's first trial. Most are logarithms.
_LONGEST_STEP = 3.0
# Added to the information at the start, which keeps the first step moderate.
_RIDGE = 0.5
# Below this expected gain, `_MOST_IDLE` evaluations that do not lower it mean rounding error.
_NEARLY_THERE = 1e-7
_MOST_IDLE = 4


class _Line(NamedTuple):
    """The best point so far, and the search along the line that leaves it."""

    point: Array
    at: Derivatives
    whitened: Array  # the point in the coordinates that L-BFGS sees
    direction: Array  # in those coordinates
    slope: Array  # along it, which is twice the expected gain
    memory: Any
    step: Array  # the length to try next
    short: Array  # one that is known to be too short
    long: Array  # one that is known to be too long
    trials: Array


class _State(NamedTuple):
    line: _Line
    frame: Array  # its columns are steps along which the first information is the identity
    evaluations: Array
    least_slope: Array
    idle: Array


def _whitening(information: Array) -> Array:
    if information.ndim == 1:
        return (information + _RIDGE) ** -0.5
    ridged = information + _RIDGE * jnp.eye(len(information))
    return linalg.invert(linalg.cholesky(ridged), exact=True).T


def _apply(frame: Array, vector: Array) -> Array:
    return frame * vector if frame.ndim == 1 else frame @ vector


def _narrowed(line: _Line, gain: Array, too_long: Array) -> _Line:
    step = line.step
    short, long = jnp.where(too_long, line.short, step), jnp.where(too_long, step, line.long)
    vertex = 0.5 * line.slope * step**2 / (line.slope * step - gain)
    inside = jnp.clip(jnp.nan_to_num(vertex), 0.9 * short + 0.1 * long, 0.4 * short + 0.6 * long)
    step = jnp.where(too_long, inside, jnp.minimum(4 * step, (short + long) / 2))
    return line._replace(step=step, short=short, long=long, trials=line.trials + 1)


def lbfgs(
    objective: Callable[[Array], Derivatives],
    start: Array,
    tolerance: Array,
    rounding: Array,
    *,
    diagonal: bool,
) -> Optimum:
    """Climb until the next step is expected to gain less than `tolerance`.

    A step must meet Wolfe's conditions. Values that differ by less than `rounding` cannot be told
    apart, and slopes alone then decide (Hager and Zhang, 2005). The information at the start
    preconditions the search: all of it, or only its `diagonal`.
    """
    import optax  # which is slow to import

    directions = optax.scale_by_lbfgs(memory_size=10)

    def advance(state: _State) -> _State:
        line, is_first = state.line, state.evaluations == 0
        shift = line.step * line.direction
        value, gradient, information, _ = objective(
            point := line.point + _apply(state.frame, shift)
        )
        if diagonal != (information.ndim == 1):
            information = jnp.diag(information)
        frame = jnp.where(is_first, _whitening(information), state.frame)
        at, gradient = Derivatives(value, gradient, information), _apply(frame.T, gradient)
        gain, slope = value - line.at.value, gradient @ line.direction
        is_level = (gain >= -rounding) & (slope >= -0.8 * line.slope)
        too_long = ~(((gain >= 1e-4 * line.step * line.slope) | is_level) & jnp.isfinite(slope))
        with jax.numpy_dtype_promotion("standard"):  # optax mixes widths of integers
            descent, memory = directions.update(-gradient, line.memory, line.whitened + shift)
        direction = jnp.where(is_first, gradient, -descent)
        step = jnp.minimum(1, _LONGEST_STEP / jnp.abs(_apply(frame, direction)).max())
        onward = direction, gradient @ direction, memory, step, zero, zero + jnp.inf, count
        accepted = is_first | (~too_long & (slope <= 0.9 * line.slope))
        line = jax.tree.map(
            lambda moved, stayed: jnp.where(accepted, moved, stayed),
            _Line(point, at, line.whitened + shift, *onward),
            _narrowed(line, gain, too_long),
        )
        is_idle = (line.slope >= state.least_slope) & (line.slope < 2 * _NEARLY_THERE)
        least, idle = (
            jnp.minimum(line.slope, state.least_slope),
            jnp.where(is_idle, state.idle + 1, 0),
        )
        return _State(line, frame, state.evaluations + 1, least, idle)

    def going(state: _State) -> Array:
        hopeful = (state.line.trials < _MOST_TRIALS) & (state.evaluations < _MOST_EVALUATIONS)
        hopeful &= (state.idle < _MOST_IDLE) & (state.line.slope > 2 * tolerance)
        return hopeful | (state.evaluations == 0)

    zero, count, origin = jnp.zeros(()), jnp.zeros((), jnp.int32), jnp.zeros(len(start))
    frame = jnp.ones(len(start)) if diagonal else jnp.eye(len(start))
    nowhere = Derivatives(zero, origin, frame)
    line = _Line(
        start, nowhere, origin, origin, zero, directions.init(origin), zero, zero, zero, count
    )
    line = jax.lax.while_loop(
        going, advance, _State(line, frame, count, zero + jnp.inf, count)
    ).line
    is_near = jnp.abs(line.slope) <= 2 * jnp.maximum(tolerance, CLOSE_ENOUGH)
    return Optimum(line.point, line.at, is_near & jnp.isfinite(line.at.value))
