"""Learning the noise when there are features enough to pass through every row.

The evidence is then often highest with no noise at all, and intervals are far too narrow. Such a
search is repeated under a prior that is uniform in the noise variance, and not in its logarithm.
That is the same as counting two rows fewer. With ν residual degrees of freedom the noise becomes
RSS / (ν - 2), which is the variance of the Student-t that integrating it out would give.
"""

from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jbayes._inference.objective import Objective
from jbayes._inference.search import maximise
from jbayes._model.model import Model
from jbayes._parameters.learn import is_learned
from jbayes._parameters.space import Space, unknowns
from jbayes._runtime.backend import while_loop, xp
from jbayes._runtime.trees import Array, in_trace, replace
from jbayes._solvers.dense.evidence import gaussian_log_evidence, whitening
from jbayes._solvers.dense.one_pass import OnePass
from jbayes.prior import Isotropic

T = TypeVar("T")

# A fit that leaves fewer residual degrees of freedom than this has not measured the noise.
_LEAST_FREEDOM = 4
# The larger noise is rejected if it loses more log evidence than this, as it does on exact data.
_DECISIVE = 4.0


def wary(solver: OnePass, is_scarce: Array) -> OnePass:
    """The solver for a search: under the uniform prior if `is_scarce`, and otherwise as it is."""
    freedom = solver.problem.freedom
    fewer = xp.where(is_scarce, xp.maximum(freedom - 2, freedom / 2), freedom)
    return replace(solver, problem=solver.problem._replace(freedom=fewer))


def _has_few_to_spare(solver: OnePass) -> Array:
    return solver.problem.freedom - len(solver.problem.proper) < _LEAST_FREEDOM


def may_interpolate(solver: OnePass, spec: Model) -> bool:
    """Whether a learned `Isotropic` prior may take the place of a noise with no hyperprior."""
    return (
        is_learned(spec.noise)
        and spec.noise.hyperprior is None
        and any(isinstance(prior, Isotropic) and unknowns(prior) for prior in spec.priors)
        and (in_trace() or bool(_has_few_to_spare(solver)))
    )


class _Attempt(NamedTuple):
    point: Array
    converged: Array
    is_wary: Array
    log_evidence: Array
    is_due: Array  # whether a wary search must follow


def maximise_warily(
    solver: OnePass, space: Space, starts: Array, tolerance: float, rounding: Array
) -> tuple[Array, Array, Array]:
    """The best point, whether the search converged, and whether it took the uniform prior."""
    problem = solver.problem

    def search(last: _Attempt) -> _Attempt:
        is_wary = last.log_evidence > -np.inf
        objective = Objective(wary(solver, is_wary), space)
        point, _, converged = maximise(objective, starts, tolerance, rounding=rounding)
        at = whitening(space.at(point))
        factor = solver.factor(at.log_scale)
        value = gaussian_log_evidence(problem, factor.half_log_det, factor.misfit, at.log_noise)
        left = problem.freedom - factor.leverage()[problem.proper].sum()
        is_due = _has_few_to_spare(solver) & (left < _LEAST_FREEDOM) & xp.isfinite(value)
        found = _Attempt(point, xp.asarray(converged), is_wary, value, is_due & ~is_wary)
        is_refuted = is_wary & ~(value > last.log_evidence - _DECISIVE)
        return either(is_refuted, last._replace(is_due=found.is_due), found)

    no, yes = xp.asarray(False), xp.asarray(True)
    first = _Attempt(starts[0], no, no, xp.array(-np.inf, float), yes)
    return while_loop(lambda last: last.is_due, search, first)[:3]


def either(flag: Array, yes: T, no: T) -> T:
    """One of two pytrees, by a flag that may be traced."""
    chosen: T = jax.tree.map(lambda a, b: xp.where(flag, a, b), yes, no)
    return chosen
