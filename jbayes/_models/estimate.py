"""From statistics to a posterior, by the fastest route that keeps enough digits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jbayes._model.model import Model
from jbayes._models import diagnose
from jbayes._models.solve import Effort, solve
from jbayes._parameters.space import unknowns
from jbayes._runtime.precision import TOLERANCE
from jbayes._runtime.trees import is_traced, unless
from jbayes._solvers.dense.belief import Belief
from jbayes._solvers.dense.summary import Summary, with_gram
from jbayes._solvers.dense.tiling import is_small
from jbayes._tables.columns import Columns

# Up to this size, one QR costs too little to try the Gram matrix first.
SMALL_QR = 48
# Up to this size a search can afford to polish its optimum to rounding error.
_CHEAP_STEPS, POLISHED = 256, 1e-13


class Goal(NamedTuple):
    """How good a fit must be."""

    tolerance: float = TOLERANCE  # the relative error allowed before the root takes over
    settled: float | None = None  # the gain in log evidence too small to search on for
    prompt: bool = False  # whether a short compilation comes before a fast search


USUAL = Goal()


def estimate(
    summary: Summary,
    spec: Model,
    columns: Columns,
    regather: Callable[[], Summary] | None,
    goal: Goal = USUAL,
    restarts: int | None = None,
) -> Belief:
    """The posterior: from the Gram matrix, and again from its root if that lost digits.

    `regather` rereads the rows for a root, if the summary has none and the rows are at hand.
    """
    size, searches = spec.basis.size, bool(unknowns(spec))
    settled = goal.settled or (POLISHED if size <= _CHEAP_STEPS else 1e-8)
    run = solve.fetched(small=goal.prompt or not searches) if is_small(size, size) else solve
    diagnose.check_data(summary, spec, columns)
    if summary.gram is None:
        belief = run(summary, spec, settled, effort=Effort(False, restarts))[0]
        if np.asarray(belief.error) <= min(goal.tolerance, TOLERANCE):
            return belief._replace(summary=summary)
        summary = with_gram(summary)

    def with_root() -> Summary:
        nonlocal summary
        found = regather() if summary.root is None and regather else summary
        # What a traced branch gathers cannot be kept outside it.
        summary = summary if is_traced(found) else found
        return found

    def exactly() -> Belief:
        return run(with_root(), spec, settled, effort=Effort(True, restarts))[0]

    if summary.root is not None and size <= SMALL_QR and not searches:
        belief = exactly()
    else:
        belief, graded = run(summary, spec, settled, effort=Effort(False, restarts))
        checks = belief.error, graded
        error, graded = checks if is_traced(checks) else map(np.asarray, checks)
        accurate = error <= goal.tolerance
        if summary.root is None and regather is None:
            diagnose.require_digits(accurate)
            return belief._replace(converged=belief.converged & accurate, summary=summary)
        belief = unless(accurate & ~graded if size <= SMALL_QR else accurate, belief, exactly)
    diagnose.check_determined(belief, spec, columns, with_root)
    return belief._replace(summary=summary)
