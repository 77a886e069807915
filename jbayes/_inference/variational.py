"""The normal from which a new y is predicted, under a likelihood that is not Gaussian.

Laplace's normal uses only the curvature at the mode. Over a run of zero counts it gives weight to
values of f that those zeros rule out, and so overstates the mean of exp(f). The variational normal
matches the slope and curvature of each row's log density on average, and not at one point (Opper
and Archambeau, 2009). Under a flat level, its expected counts add up to the observed total.
"""

import functools
from typing import NamedTuple

import numpy as np

from jbayes._data.rows import Rows
from jbayes._inference.laplace import moments_at_rows
from jbayes._model.model import Model
from jbayes._model.protocols import Solver, WithWeights
from jbayes._runtime.backend import fold, stop_gradient, while_loop, xp
from jbayes._runtime.trees import Array, in_trace
from jbayes.likelihood import Likelihood

# The search widens the normal from the narrow side, so it is safe to stop it after this many steps.
_MOST_STEPS = 60
# The first step can leave every curvature as it was, and yet move the mean.
_FEWEST_STEPS = 2
# The search ends when the leverages of the rows would change by less than this share of their sum.
_TOLERANCE = 1e-3
# The furthest that a step looks above the last point of expansion, where curvature soars.
_REACH = 1.0
# The rows keep about this much leverage in all, so that a row's curvature can recover in few steps.
_LEAST_LEVERAGE = 1e-3
# A rise of this much in the logarithm of a curvature is as good as infinite.
_FAR = 100.0
# Under a trace, derivatives come from this many further steps.
_DIFFERENTIATED = 6


class _Iterate(NamedTuple):
    point: Array  # the f at which each row's curvature was taken
    response: Array
    errors: Array  # the inverses of those curvatures
    change: Array  # in the leverages
    steps: Array

    def working(self, rows: Rows) -> Rows:
        y = xp.where(xp.isnan(rows.y), xp.nan, self.response)
        return rows._replace(y=y, error_variance=self.errors)


def _slope_and_curvature(likelihood: Likelihood, rows: Rows, f: Array) -> tuple[Array, Array]:
    working = likelihood.weigh(rows, f)[0]
    assert working.error_variance is not None
    gap = xp.where(xp.isnan(rows.y), 0, working.y - f)
    return gap / working.error_variance, 1 / working.error_variance


def _step(
    solver: Solver, model: Model, likelihood: Likelihood, rows: Rows, state: _Iterate
) -> _Iterate:
    """A natural-gradient step (Khan and Lin, 2017), taken in the logarithms of the curvatures."""
    mean, variance = moments_at_rows(solver, model, state.working(rows))
    shift = likelihood._shift_per_variance * variance
    target, shares = mean + shift, xp.where(xp.isnan(rows.y), 0, rows.counts * variance)
    # More curvature means less variance, which then asks for less. That swing needs damping,
    # unless the row's leverage is too small to matter even if every row had as much.
    damping = 1 + shift * xp.minimum(len(shares) * shares / state.errors, 1)
    point = state.point + xp.minimum((target - state.point) / damping, _REACH)
    least = _LEAST_LEVERAGE / (len(shares) * xp.maximum(stop_gradient(shares), 1))
    point = xp.maximum(point, xp.log(least))
    slope = _slope_and_curvature(likelihood, rows, xp.minimum(target, point + _REACH))[0]
    errors = 1 / _slope_and_curvature(likelihood, rows, point)[1]
    leverages = shares / state.errors
    wanted = xp.abs(xp.expm1(xp.minimum(target - state.point, _FAR)))
    change = leverages @ wanted / leverages.sum()
    return _Iterate(point, mean + slope * errors, errors, change, state.steps + 1)


@np.errstate(all="ignore")
def variational(
    solver: Solver, fit: WithWeights, likelihood: Likelihood, rows: Rows
) -> WithWeights:
    """The variational normal at the hyperparameters of `fit`, which is Laplace's."""
    if not likelihood._shift_per_variance:
        return fit
    working, point = likelihood.first_rows(rows)
    assert working.error_variance is not None
    state = _Iterate(point, working.y, working.error_variance, xp.zeros(()), xp.zeros((), int))
    given = solver, fit.model, likelihood, rows
    state = while_loop(
        lambda state: (
            ((state.change > _TOLERANCE) | (state.steps < _FEWEST_STEPS))
            & (state.steps < _MOST_STEPS)
        ),
        functools.partial(_step, *stop_gradient(given)),
        stop_gradient(state),
    )
    if in_trace():
        state = fold(lambda state, _: _step(*given, state), state, xp.zeros(_DIFFERENTIATED))
    return solver.gather(state.working(rows)).condition(fit.model)
