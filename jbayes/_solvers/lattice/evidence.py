"""The evidence of a lattice model, its gradient, and its average information.

With Q the prior's precision, D the rows' and A = Q + ΦᵀDΦ, the mean is w = A⁻¹ΦᵀDy, and

    -2 log evidence = log|A| - log|Q| - log|D| + rᵀDr + wᵀQw + (n - f) log 2π

for residuals r and f flat weights. Q is factorised in the same way as A.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jbayes._runtime.device import on_cpu
from jbayes._runtime.threads import run_together
from jbayes._runtime.trees import Array
from jbayes._solvers.lattice import frontal, rows, stencils
from jbayes._solvers.lattice.capacity import at_hand
from jbayes._solvers.lattice.local import Design
from jbayes._solvers.lattice.pattern import Pattern, layout
from jbayes._solvers.lattice.rows import Residuals, Rows, Sums
from jbayes._solvers.lattice.stencils import Coefficients

T = TypeVar("T")


class Solution(NamedTuple):
    """The posterior of the unknowns."""

    mean: Array
    inverse: Array  # their covariance, at the entries of the pattern
    log_determinant: Array  # of A


def factorise(pattern: Pattern, precision: Array, sums: Sums) -> tuple[frontal.Factor, Array]:
    """The factor of A, and log|A|."""
    values = stencils.plus(precision, sums.gram, pattern)
    return frontal.factorise(layout(pattern).plan, values, sums.moment)


def condition(pattern: Pattern, precision: Array, sums: Sums) -> tuple[Solution, frontal.Factor]:
    """The posterior, and the factor of its precision."""
    factor, log_determinant = factorise(pattern, precision, sums)
    inverse, mean = frontal.selected_inverse(layout(pattern).plan, factor)
    return Solution(mean, inverse, log_determinant), factor


def effective_size(sums: Sums, solution: Solution) -> Array:
    """The trace of the hat matrix."""
    return at_hand(sums.gram) @ at_hand(solution.inverse)


class Evidence(NamedTuple):
    """The evidence at one setting of the hyperparameters, and what was found on the way to it."""

    value: float  # its logarithm
    sums: Sums
    solution: Solution
    residuals: Residuals


def compile_ahead(design: Design, data: Rows, *, information: bool) -> None:
    """Plan the factorisation, and compile the kernels of `evidence` on several cores."""
    plan = layout(design.pattern).plan
    run_together(
        [*rows.compilations(design, data), *frontal.compilations(plan, whitens=information)]
    )


class _Posterior(NamedTuple):
    sums: Sums
    solution: Solution
    residuals: Residuals
    factor: frontal.Factor


class _Prior(NamedTuple):
    log_determinant: Array  # of Q, plus log 2π for each flat weight
    inverse: Array | None  # at the entries of the pattern
    factor: frontal.Factor


def _posterior(design: Design, data: Rows, given: Coefficients) -> _Posterior:
    sums = rows.gather(design, given.noise, data)
    solution, factor = condition(design.pattern, given.precision, sums)
    left = rows.residuals(design, given.noise, data, solution.mean, solution.inverse)
    return _Posterior(sums, solution, left, factor)


def _prior(pattern: Pattern, precision: Array, *, inverts: bool) -> _Prior:
    proper, flat = stencils.made_proper(np.asarray(precision))
    factor, log_determinant = factorise(pattern, proper, Sums.of_no_rows(pattern))
    inverse = frontal.selected_inverse(layout(pattern).plan, factor)[0] if inverts else None
    return _Prior(log_determinant + flat * np.log(2 * np.pi), inverse, factor)


def _side_by_side(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """On a CPU each job gets a core of its own. One job fills an accelerator."""
    return run_together(jobs) if on_cpu() else [job() for job in jobs]


def _evaluate(
    design: Design, data: Rows, given: Coefficients, *, inverts: bool
) -> tuple[Evidence, frontal.Factor, _Prior]:
    """The evidence, the factor of A, and the prior."""
    layout(pattern := design.pattern)  # once, and not by both
    jobs: list[Callable[[], Any]] = [
        functools.partial(_posterior, design, data, given),
        functools.partial(_prior, pattern, given.precision, inverts=inverts),
    ]
    (sums, solution, left, factor), prior = _side_by_side(jobs)
    (penalty,) = stencils.times(given.precision[None], solution.mean, pattern) @ solution.mean
    terms = solution.log_determinant, -prior.log_determinant, sums.log_noise, left.misfit, penalty
    return Evidence(-sum(jax.device_get(terms)) / 2, sums, solution, left), factor, prior


def evidence(design: Design, data: Rows, given: Coefficients) -> Evidence:
    """The posterior and the log evidence."""
    return _evaluate(design, data, given, inverts=False)[0]


def _gradient(
    pattern: Pattern, changes: Coefficients, at: Evidence, prior: _Prior
) -> tuple[np.ndarray, Array]:
    """The gradient, and each change in Q times w."""
    assert prior.inverse is not None
    pulls = stencils.times(changes.precision, at.solution.mean, pattern)
    traces = stencils.traces(changes.precision, at.solution.inverse - prior.inverse, pattern)
    squares, slope = jax.device_get((pulls @ at.solution.mean, at.residuals.slope))
    return -(traces + squares + changes.noise @ slope) / 2, pulls.T


def with_information(
    design: Design, data: Rows, given: Coefficients, changes: Coefficients
) -> tuple[Evidence, np.ndarray, Array]:
    """The evidence, its gradient along `changes`, and the average information.

    The last is ½ uᵢᵀPuⱼ (Gilmour, Thompson and Cullis, 1995), where P is the precision of y and
    uᵢ = ∂ᵢP⁻¹·Py. It costs one more solve with each factor.
    """
    at, factor, prior = _evaluate(design, data, given, inverts=True)
    gradient, pulls = _gradient(design.pattern, changes, at, prior)
    plan, left = layout(design.pattern).plan, at.residuals
    noise = changes.noise / given.noise[0]
    pairs = (prior.factor, pulls), (factor, pulls + left.moments @ noise.T)
    whole, explained = _side_by_side([functools.partial(frontal.whiten, plan, *p) for p in pairs])
    information = whole.T @ whole - explained.T @ explained + noise @ left.gram @ noise.T
    return at, gradient, information / 2
