"""Laplace's method, for any likelihood on any solver.

Near the mode of f, the likelihood is that of a working response z with known error variance
e = 1/W, where W is minus the second derivative of the log density (`Likelihood.weigh`). So the mode
is found by repeated Gaussian fits, and the evidence is the last one's, with z's density exchanged
for y's (Rasmussen and Williams, 2006, sections 3.4 and 5.5.1).

The solver's model has no noise. What it counts as noise is then only the detail that its basis
misses, and here that is part of f.
"""

import dataclasses
import math
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._model.protocols import Derivatives, Solver, WithWeights
from jbayes._parameters.space import Space
from jbayes._runtime.backend import stop_gradient, while_loop, xp
from jbayes._runtime.errors import SingularError
from jbayes._runtime.trees import Array, in_trace
from jbayes.likelihood import Likelihood

L = TypeVar("L", bound=WithWeights)

_MOST_STEPS = 100
# The mode is found when no row's f moves by more than this.
_TOLERANCE = 1e-8
# Below this, a move that is no shorter than the last one is rounding error.
_ROUNDING = 1e-4
# A step is halved until it raises the log posterior, or until this share of it is left.
_SHORTEST = 1e-9
# A step that moves no f by more than this needs no such test, which rounding could fail.
_SAFE = 0.01
# The share of the implicit term's shift of z that is really made. Its square is the error.
_NUDGE = 1e-3


class Mode(NamedTuple):
    """The Gaussian model that matches the posterior at its mode."""

    rows: Rows  # the working response, with its errors
    correction: Array  # what to add to the log evidence of those
    shift: Array  # e times the derivative of the log evidence by f, through W alone
    converged: Array


class _Iterate(NamedTuple):
    f: Array
    pull: Array  # minus the gradient by f of its log prior density
    moved: Array  # the most that any f moved in the last step
    before: Array  # the same in the step before
    steps: Array


def _has_converged(state: _Iterate) -> Array:
    return (state.moved < _TOLERANCE) | ((state.moved < _ROUNDING) & (state.moved >= state.before))


def moments_at_rows(solver: Solver, model: Model, working: Rows) -> tuple[Array, Array]:
    """The mean and variance of f at each row, given a working response."""
    at = solver.gather(working).condition(model).at_rows(working)
    mean, variance, missed = map(xp.asarray, at)
    share = missed / (missed + working.error_variance)
    residual = xp.where(xp.isnan(working.y), 0, working.y - mean)
    return mean + share * residual, (1 - share) * ((1 - share) * variance + missed)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Laplace:
    """A solver for rows under a likelihood, made of one for Gaussian rows."""

    solver: Solver
    likelihood: Likelihood
    rows: Rows
    start: Array  # f at each row. Outside a trace, each search for a mode leaves its end here

    @property
    def _counts(self) -> Array:
        return xp.where(xp.isnan(self.rows.y), 0, self.rows.counts).astype(float)

    def _newton(self, model: Model, f: Array) -> tuple[Array, Array]:
        """Newton's step from f, and the prior's pull at its end."""
        working, _ = self.likelihood.weigh(self.rows, f)
        assert working.error_variance is not None
        end, seen = moments_at_rows(self.solver, model, working)[0], self._counts > 0
        pull = self._counts * (working.y - end) / working.error_variance
        return xp.where(seen, end - f, 0), xp.where(seen, pull, 0)

    def _step(self, model: Model, state: _Iterate) -> _Iterate:
        step, pull = self._newton(model, state.f)
        moved, before = xp.abs(step).max(), self.likelihood.log_densities(self.rows, state.f)

        def overshoots(share: Array) -> Array:
            after = self.likelihood.log_densities(self.rows, state.f + share * step)
            cost = share * (state.pull + share * (pull - state.pull) / 2) @ step
            gains = self._counts @ xp.where(self._counts > 0, after - before, 0) >= cost
            return ~gains & (share > _SHORTEST) & (share * moved > _SAFE) & (state.steps > 0)

        # The start is no function of the model, so the first step is taken whole.
        share = while_loop(overshoots, lambda share: share / 2, xp.ones(()))
        pull = state.pull + share * (pull - state.pull)
        return _Iterate(state.f + share * step, pull, moved, state.moved, state.steps + 1)

    def _search(self, model: Model) -> _Iterate:
        def going(state: _Iterate) -> Array:
            return ~_has_converged(state) & ~xp.isnan(state.moved) & (state.steps < _MOST_STEPS)

        far = xp.array(np.inf, float)
        first = _Iterate(self.start, xp.zeros_like(self.start), far, far, xp.zeros((), int))
        return while_loop(going, lambda state: self._step(model, state), first)

    @np.errstate(all="ignore")
    def mode(self, model: Model) -> Mode:
        """The mode, for a model whose hyperparameters are all numbers."""
        end = stop_gradient(self)._search(stop_gradient(model))
        f, converged = end.f, _has_converged(end)
        if in_trace():
            # At the mode a Newton step stays put, and each one doubles the order of the derivatives
            # that are exact. An optimum's own derivatives need the second.
            for _ in range(2):
                f = f + self._newton(model, f)[0]
        elif converged:
            self.start = f
        working, slope = self.likelihood.weigh(self.rows, f)
        variance, errors = moments_at_rows(self.solver, model, working)[1], working.error_variance
        assert errors is not None
        gaussian = -0.5 * (xp.log(2 * math.pi * errors) + (working.y - f) ** 2 / errors)
        exchange = self.likelihood.log_densities(self.rows, f) - gaussian
        correction = self._counts @ xp.where(self._counts > 0, exchange, 0)
        return Mode(working, correction, -0.5 * variance * slope, converged)

    def condition(self, model: Model) -> WithWeights:
        mode = self.mode(model)
        return corrected(self.solver.gather(mode.rows).condition(model), mode)

    def differentiate(self, space: Space, point: Array) -> Derivatives:
        """The gradient has an implicit term, since the mode moves and W moves with it.

        That term is the derivative of the Gaussian gradient as z moves along `Mode.shift`. The
        Gaussian gradient is quadratic in z, so two evaluations give both terms.
        """
        mode = self.mode(space.at(point))

        def shifted(share: float) -> list[Array]:
            rows = mode.rows._replace(y=mode.rows.y + share * mode.shift)
            return list(map(xp.asarray, self.solver.gather(rows).differentiate(space, point)[:3]))

        (above, up, information), (below, down, _) = shifted(_NUDGE), shifted(-_NUDGE)
        value = xp.where(mode.converged, (above + below) / 2 + mode.correction, -np.inf)
        return Derivatives(value, (up + down) / 2 + (up - down) / (2 * _NUDGE), information)


def corrected(gaussian: L, mode: Mode) -> L:
    """The posterior given the working response, as that given y."""
    return gaussian._replace(
        log_evidence=gaussian.log_evidence + mode.correction,
        converged=gaussian.converged & mode.converged,
    )


def require_mode(mode: Mode) -> None:
    """Refuse a posterior that has no mode. Under a trace, `converged` says it instead."""
    if not in_trace() and not mode.converged:
        raise SingularError(
            "The posterior has no finite mode. That happens when a weight with a flat prior can "
            "run off to infinity, as for a level whose counts are all zero. Give its term a "
            "proper prior, such as jb.prior.Isotropic(1.0)."
        )
