"""Learning `ARD` priors, by alternating the coordinate search that prunes with the usual one.

The evidence keeps about a third of all irrelevant features, and each takes up some of the noise.
Where rows are scarce those leave no noise at all, so a prior on the set of features is needed too.
"""

from typing import NamedTuple

import jax
import numpy as np

from jbayes._inference.objective import Objective
from jbayes._inference.scarcity import either, wary
from jbayes._inference.search import maximise
from jbayes._model.model import Model
from jbayes._parameters.learn import is_learned
from jbayes._parameters.space import Space, values_of
from jbayes._runtime.backend import map_each, special, while_loop, xp
from jbayes._runtime.trees import Array
from jbayes._solvers.dense import selection
from jbayes._solvers.dense.one_pass import OnePass

# The two searches alternate at most this many times.
_MOST_ROUNDS = 20
# The gain in log evidence for which no precision is changed.
_SELECTION_TOLERANCE = 1e-7
# The same for a step of the gradient search.
_GRADIENT_TOLERANCE = 1e-5
# Rows are scarce only if the evidence keeps more than this many features for each of them.
_KEPT_PER_ROW = 1 / 8
# Each of these searches charges a share of log M for a feature, among M. A low charge lets in
# features that help only together, and the higher ones that follow it drop the rest.
_CHARGES = np.array([0, 0.25, 0.5, 1, 0.25, 0.5, 1, 0.5, 1, 1])
# Which of them begin afresh. The others go on from the one before, and the first from no charge.
_AFRESH = np.diff(_CHARGES, prepend=-1) <= 0


class _Round(NamedTuple):
    model: Model
    value: Array  # of the objective
    converged: Array
    left: Array  # the rounds that may still follow; -1 once none is needed


def _from_start(
    solver: OnePass, space: Space, model: Model, tolerance: float, cost: Array
) -> _Round:
    """The end of a search that charges `cost` for each feature that it keeps."""
    spec = space.tree

    def once(last: _Round) -> _Round:
        model, rested = selection.reselect(solver, spec, last.model, _SELECTION_TOLERANCE, cost)
        chosen = Space(selection.with_selection(spec, model), space.shapes)
        objective, start = Objective(solver, chosen), chosen.pack(values_of(chosen.tree, model))
        if selection.covers(spec):
            value, end, converged = objective(start).value, start, rested
        else:
            found = maximise(objective, start[None], max(tolerance, _GRADIENT_TOLERANCE))
            value, end, converged = found.at.value, found.point, found.converged
        value = value - cost * selection.count_kept(spec, model)
        # If the gradient search moved, another feature may now be worth a change.
        done = (rested & (end == start).all()) | (value < last.value + _SELECTION_TOLERANCE)
        return _Round(chosen.at(end), value, converged | done, xp.where(done, -1, last.left - 1))

    first = _Round(model, xp.array(-np.inf, float), xp.array(False), xp.array(_MOST_ROUNDS, int))
    return while_loop(lambda last: last.left > 0, once, first)


def _log_prior(kept: Array, size: int, freedom: Array) -> Array:
    """The log prior of one set of k features among M, for so many degrees of freedom.

    The number k has probability ∝ 1 / (k + 1), shared equally among its sets. The last term is
    the small-sample correction of AIC, which rules out a set chosen to pass through the rows. It
    fades as k nears M, where there is little to choose.
    """
    share = special.gammaln(kept + 1) + special.gammaln(size - kept + 1)
    correction = kept * (kept + 1) / xp.maximum(freedom - kept - 1, 1e-3)
    return share - xp.log1p(kept) - (1 - kept / size) * correction


class _Ladder(NamedTuple):
    step: Array
    last: Model
    best: _Round  # whose value includes the prior of its set of features


def _most_probable(
    solver: OnePass, space: Space, fresh: Model, found: _Round, tolerance: float, is_scarce: Array
) -> _Round:
    """The most probable end of searches under each of the charges, if the rows are scarce."""
    size, cautious = selection.count_candidates(space.tree), wary(solver, is_scarce)

    def climb(ladder: _Ladder) -> _Ladder:
        cost = xp.asarray(_CHARGES)[ladder.step] * np.log(size)
        start = either(xp.asarray(_AFRESH)[ladder.step], fresh, ladder.last)
        end = _from_start(cautious, space, start, tolerance, cost)
        kept = selection.count_kept(space.tree, end.model)
        value = end.value + cost * kept + _log_prior(kept, size, solver.problem.freedom)
        best = either(value > ladder.best.value, end._replace(value=value), ladder.best)
        return _Ladder(ladder.step + 1, end.model, best)

    first = _Ladder(xp.array(0, int), found.model, found._replace(value=xp.array(-np.inf, float)))
    return while_loop(lambda ladder: is_scarce & (ladder.step < len(_CHARGES)), climb, first).best


def maximise_with_pruning(
    solver: OnePass, space: Space, starts: Array, tolerance: float
) -> tuple[Model, Array, Array]:
    """The best model, with its features marked as kept; if it converged; and if rows are scarce."""
    spec, freedom = space.tree, solver.problem.freedom

    def search(point: Array) -> _Round:
        first = selection.first_selection(spec, space.at(point))
        return _from_start(solver, space, first, tolerance, np.zeros(()))

    ends = map_each(search, starts)
    best = xp.argmax(xp.nan_to_num(ends.value, nan=-np.inf))
    found: _Round = jax.tree.map(lambda array: array[best, ...], ends)
    is_scarce = xp.asarray(False)
    if is_learned(spec.noise):
        is_crowded = selection.count_kept(spec, found.model) > _KEPT_PER_ROW * freedom
        is_scarce = selection.has_few_rows(spec, freedom) & is_crowded
        unstarted = Space.around(spec, space.unpack(starts[0])).tree
        empty = selection.first_selection(unstarted, space.at(starts[0]))
        found = _most_probable(solver, space, empty, found, tolerance, is_scarce)
    return found.model, found.converged & (found.left < 0), is_scarce
