"""L-BFGS as one compiled loop, for searches under a trace or with many unknowns.

Optax supplies the direction. Its line search is a loop of its own, in which every member of a
`vmap` batch waits for the slowest at every step. The one here takes one trial for each turn of the
outer loop. That makes a batch of fits with lengthscales four times as fast, and halves the time to
compile it.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jbayes._inference.newton import CLOSE_ENOUGH
from jbayes._inference.objective import Optimum
from jbayes._model.protocols import Derivatives
from jbayes._runtime import linalg
from jbayes._runtime.trees import Array

# How many past steps shape the direction.
_MEMORY = 10
_MOST_EVALUATIONS = 400
# The search gives up after this many trials along one line.
_MOST_TRIALS = 16
# No coordinate moves further than this in a line's first trial. Most are logarithms.
_LONGEST_STEP = 3.0
# Added to the information at the start, which keeps the first step moderate.
_RIDGE = 0.5
# Below this expected gain, rounding error may hide any further progress.
_NEARLY_THERE = 1e-7
# The search then stops after this many evaluations that do not lower the expected gain.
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
    """The same line with a better step: by a parabola if it was too long, or else a longer one."""
    step = line.step
    short, long = jnp.where(too_long, line.short, step), jnp.where(too_long, step, line.long)
    vertex = 0.5 * line.slope * step**2 / (line.slope * step - gain)
    inside = jnp.clip(jnp.nan_to_num(vertex), 0.9 * short + 0.1 * long, 0.4 * short + 0.6 * long)
    step = jnp.where(too_long, inside, jnp.minimum(4 * step, (short + long) / 2))
    return line._replace(step=step, short=short, long=long, trials=line.trials + 1)


def _judge(line: _Line, gain: Array, slope: Array, rounding: Array) -> tuple[Array, Array]:
    """Whether a trial step is too long, and whether it meets Wolfe's conditions.

    Values that differ by less than `rounding` cannot be told apart, and slopes alone then decide
    (Hager and Zhang, 2005).
    """
    is_level = (gain >= -rounding) & (slope >= -0.8 * line.slope)
    gains_enough = ((gain >= 1e-4 * line.step * line.slope) | is_level) & jnp.isfinite(slope)
    return ~gains_enough, gains_enough & (slope <= 0.9 * line.slope)


def _directions() -> Any:
    import optax  # which is slow to import

    return optax.scale_by_lbfgs(memory_size=_MEMORY)


def _line_from(
    point: Array, at: Derivatives, whitened: Array, frame: Array, state: _State
) -> _Line:
    """The line that leaves an accepted point."""
    gradient = _apply(frame.T, at.gradient)
    with jax.numpy_dtype_promotion("standard"):  # optax mixes widths of integers
        descent, memory = _directions().update(-gradient, state.line.memory, whitened)
    direction = jnp.where(state.evaluations == 0, gradient, -descent)
    step = jnp.minimum(1, _LONGEST_STEP / jnp.abs(_apply(frame, direction)).max())
    bracket, trials = (jnp.zeros(()), jnp.array(jnp.inf)), jnp.zeros_like(state.evaluations)
    slope = gradient @ direction
    return _Line(point, at, whitened, direction, slope, memory, step, *bracket, trials)


def _advance(objective: Callable[[Array], Derivatives], rounding: Array, state: _State) -> _State:
    """Try one step: start a new line from it, or narrow the search along the old one."""
    line, is_first = state.line, state.evaluations == 0
    shift = line.step * line.direction
    point = line.point + _apply(state.frame, shift)
    value, gradient, information, _ = objective(point)
    if information.ndim != state.frame.ndim:
        information = jnp.diag(information)
    frame = jnp.where(is_first, _whitening(information), state.frame)
    gain, slope = value - line.at.value, _apply(frame.T, gradient) @ line.direction
    too_long, accepted = _judge(line, gain, slope, rounding)
    at = Derivatives(value, gradient, information)
    line = jax.tree.map(
        lambda moved, stayed: jnp.where(is_first | accepted, moved, stayed),
        _line_from(point, at, line.whitened + shift, frame, state),
        _narrowed(line, gain, too_long),
    )
    is_idle = (line.slope >= state.least_slope) & (line.slope < 2 * _NEARLY_THERE)
    idle = jnp.where(is_idle, state.idle + 1, 0)
    least_slope = jnp.minimum(line.slope, state.least_slope)
    return _State(line, frame, state.evaluations + 1, least_slope, idle)


def _before_start(start: Array, *, diagonal: bool) -> _State:
    """A state whose first step has length zero, so that the loop evaluates the start itself."""
    zero, count, origin = jnp.zeros(()), jnp.zeros((), jnp.int32), jnp.zeros(len(start))
    frame = jnp.ones(len(start)) if diagonal else jnp.eye(len(start))
    nowhere, memory = Derivatives(zero, origin, frame), _directions().init(origin)
    line = _Line(start, nowhere, origin, origin, zero, memory, zero, zero, zero, count)
    return _State(line, frame, count, zero + jnp.inf, count)


def lbfgs(
    objective: Callable[[Array], Derivatives],
    start: Array,
    tolerance: Array,
    rounding: Array,
    *,
    diagonal: bool,
) -> Optimum:
    """Climb until the next step is expected to gain less than `tolerance`.

    `rounding` is the error that the objective's value may have. The information at the start
    preconditions the search: all of it, or only its `diagonal`.
    """

    def going(state: _State) -> Array:
        hopeful = (state.line.trials < _MOST_TRIALS) & (state.evaluations < _MOST_EVALUATIONS)
        hopeful &= (state.idle < _MOST_IDLE) & (state.line.slope > 2 * tolerance)
        return hopeful | (state.evaluations == 0)

    advance = functools.partial(_advance, objective, rounding)
    line = jax.lax.while_loop(going, advance, _before_start(start, diagonal=diagonal)).line
    is_near = jnp.abs(line.slope) <= 2 * jnp.maximum(tolerance, CLOSE_ENOUGH)
    return Optimum(line.point, line.at, is_near & jnp.isfinite(line.at.value))
