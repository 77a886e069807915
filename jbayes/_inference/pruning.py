"""Learning `ARD` priors, by alternating the coordinate search that prunes with the usual one."""

from typing import NamedTuple

import jax
import numpy as np

from jbayes._inference.objective import Objective
from jbayes._inference.search import maximise
from jbayes._model.model import Model
from jbayes._parameters.space import Space, values_of
from jbayes._runtime.backend import map_each, while_loop, xp
from jbayes._runtime.trees import Array
from jbayes._solvers.dense import selection
from jbayes._solvers.dense.one_pass import OnePass

# The two searches alternate at most this many times.
_MOST_ROUNDS = 20
# The gain in log evidence for which no precision is changed.
_SELECTION_TOLERANCE = 1e-7
# The same for a step of the gradient search.
_GRADIENT_TOLERANCE = 1e-5


class _Round(NamedTuple):
    model: Model
    value: Array  # of the objective
    converged: Array
    left: Array  # the rounds that may still follow; -1 once none is needed


def _from_start(solver: OnePass, space: Space, point: Array, tolerance: float) -> _Round:
    spec = space.tree

    def once(last: _Round) -> _Round:
        model, rested = selection.reselect(solver, spec, last.model, _SELECTION_TOLERANCE)
        chosen = Space(selection.with_selection(spec, model), space.shapes)
        objective, start = Objective(solver, chosen), chosen.pack(values_of(chosen.tree, model))
        if selection.covers(spec):
            value, end, converged = objective(start).value, start, rested
        else:
            found = maximise(objective, start[None], max(tolerance, _GRADIENT_TOLERANCE))
            value, end, converged = found.at.value, found.point, found.converged
        # If the gradient search moved, another feature may now be worth a change.
        done = (rested & (end == start).all()) | (value < last.value + _SELECTION_TOLERANCE)
        return _Round(chosen.at(end), value, converged | done, xp.where(done, -1, last.left - 1))

    model = selection.first_selection(spec, space.at(point))
    first = _Round(model, xp.array(-np.inf, float), xp.array(False), xp.array(_MOST_ROUNDS, int))
    return while_loop(lambda last: last.left > 0, once, first)


def maximise_with_pruning(
    solver: OnePass, space: Space, starts: Array, tolerance: float
) -> tuple[Model, Array]:
    """The best model from some starts, with its features marked as kept; and if it converged."""
    ends = map_each(lambda point: _from_start(solver, space, point, tolerance), starts)
    best = xp.argmax(xp.nan_to_num(ends.value, nan=-np.inf))
    found: _Round = jax.tree.map(lambda array: array[best, ...], ends)
    return found.model, found.converged & (found.left < 0)
