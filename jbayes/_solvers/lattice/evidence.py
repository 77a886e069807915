"""The evidence of a lattice model, its gradient, and its average information.

With Q the prior's precision, D the rows' and A = Q + ΦᵀDΦ, the mean is w = A⁻¹ΦᵀDy, and

    -2 log evidence = log|A| - log|Q| - log|D| + rᵀDr + wᵀQw + (n - f) log 2π

for residuals r and f flat weights. Q is factored too, by the same compiled kernel.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.kernel import kernel
from jbayes._runtime.threads import run_together
from jbayes._runtime.trees import Array
from jbayes._solvers.lattice import frontal, rows, stencils
from jbayes._solvers.lattice.local import Design
from jbayes._solvers.lattice.pattern import Pattern, layout
from jbayes._solvers.lattice.rows import Residuals, Rows, Sums
from jbayes._solvers.lattice.stencils import Coefficients


class Solution(NamedTuple):
    """The posterior of the unknowns."""

    mean: Array
    inverse: Array  # their covariance, at the entries of the pattern
    log_determinant: Array  # of A


@kernel("pattern")
def _entries(rows: Array, kinds: Array, extra: Array, *, pattern: Pattern) -> Array:
    return stencils.entries(rows, kinds, pattern) + extra


def factorise(pattern: Pattern, precision: Array, sums: Sums) -> tuple[frontal.Factor, Array]:
    """The factor of A, and log|A|."""
    plan, kinds, _ = layout(pattern)
    values = _entries(precision, kinds, sums.gram, pattern=pattern)
    return frontal.factorise(plan, values, sums.moment)


def condition(pattern: Pattern, precision: Array, sums: Sums) -> tuple[Solution, frontal.Factor]:
    """The posterior, and the factor of its precision."""
    factor, log_determinant = factorise(pattern, precision, sums)
    inverse, mean = frontal.selected_inverse(layout(pattern).plan, factor, count=pattern.entries)
    return Solution(mean, inverse, log_determinant), factor


def effective_size(sums: Sums, solution: Solution) -> Array:
    """The trace of the hat matrix."""
    return jnp.vdot(sums.gram, solution.inverse)


class Evidence(NamedTuple):
    """The evidence at one setting of the hyperparameters, and what was found on the way to it."""

    value: float  # its logarithm
    sums: Sums
    solution: Solution
    residuals: Residuals


def compile_ahead(design: Design, data: Rows, *, information: bool) -> None:
    """Compile the large kernels of `evidence` on several cores. On a GPU that is most of a fit."""
    pattern, plan = design.pattern, layout(design.pattern).plan
    noise, mean, inverse = (
        jax.ShapeDtypeStruct((length,), np.float64)
        for length in (1 + 3**pattern.axes, pattern.size, pattern.entries)
    )
    jobs: list[Callable[[], object]] = [
        *frontal.compilations(plan, pattern.size, pattern.entries, whitens=information),
        functools.partial(rows.residuals.compile, design, noise, data, mean, inverse),
        functools.partial(rows.gather.compile, design, noise, data),
    ]
    run_together(jobs)


def _posterior(
    design: Design, data: Rows, given: Coefficients
) -> tuple[frontal.Factor, Sums, Solution, Residuals]:
    sums = rows.gather(design, given.noise, data)
    solution, factor = condition(design.pattern, given.precision, sums)
    left = rows.residuals(design, given.noise, data, solution.mean, solution.inverse)
    return factor, sums, solution, jax.block_until_ready(left)


@kernel()
def _pulls(matrices: Array, mean: Array, kinds: Array, neighbours: Array) -> tuple[Array, Array]:
    """Each of some matrices times w, and w times that. For a change in Q, the first is g."""
    pulls = stencils.times(matrices, mean, kinds, neighbours)
    return pulls, mean @ pulls


def _with_prior(
    pattern: Pattern, precision: Array, sums: Sums, solution: Solution, left: Residuals
) -> tuple[Evidence, frontal.Factor]:
    """The evidence, and the factor of Q."""
    proper, flat = stencils.made_proper(precision, pattern.axes)
    factor, log_prior = factorise(pattern, proper, Sums.of_no_rows(pattern))
    (penalty,) = jax.device_get(_pulls(precision[None], solution.mean, *layout(pattern)[1:])[1])
    terms = (solution.log_determinant, log_prior, sums.log_noise, left.misfit, penalty)
    value = np.dot([1, -1, 1, 1, 1], jax.device_get(terms)) - flat * np.log(2 * np.pi)
    return Evidence(-value / 2, sums, solution, left), factor


def evidence(design: Design, data: Rows, given: Coefficients) -> Evidence:
    """The posterior and the log evidence."""
    found = _posterior(design, data, given)[1:]  # one factor goes before the next is made
    return _with_prior(design.pattern, given.precision, *found)[0]


@kernel("pattern")
def _traces(
    changes: Array, inverse: Array, less: Array, kinds: Array, *, pattern: Pattern
) -> Array:
    return stencils.traces(changes, inverse - less, kinds, pattern)


def _gradient(
    pattern: Pattern, changes: Coefficients, at: Evidence, prior: frontal.Factor, squares: Array
) -> np.ndarray:
    plan, kinds, _ = layout(pattern)
    less, _ = frontal.selected_inverse(plan, prior, count=pattern.entries)
    traces = _traces(changes.precision, at.solution.inverse, less, kinds, pattern=pattern)
    traces, squares, slope = jax.device_get((traces, squares, at.residuals.slope))
    return -(traces + squares + changes.noise @ slope) / 2


def with_gradient(
    design: Design, data: Rows, given: Coefficients, changes: Coefficients
) -> tuple[Evidence, np.ndarray]:
    """The evidence, and its gradient along `changes`."""
    pattern, found = design.pattern, _posterior(design, data, given)[1:]
    at, prior = _with_prior(pattern, given.precision, *found)
    squares = _pulls(changes.precision, at.solution.mean, *layout(pattern)[1:])[1]
    return at, _gradient(pattern, changes, at, prior, squares)


@kernel()
def _pushes(pulls: Array, moments: Array, noise: Array) -> Array:
    """g + ΦᵀDU·∂noise."""
    return pulls + moments @ noise.T


@kernel()
def _information(whole: Array, explained: Array, gram: Array, noise: Array) -> Array:
    return (whole.T @ whole - explained.T @ explained + noise @ gram @ noise.T) / 2


def with_information(
    design: Design, data: Rows, given: Coefficients, changes: Coefficients
) -> tuple[Evidence, np.ndarray, Array]:
    """The same, and the average information.

    That is ½ uᵢᵀPuⱼ (Gilmour, Thompson and Cullis, 1995), where P is the precision of y and
    uᵢ = ∂ᵢP⁻¹·Py. It costs one more solve with each factor.
    """
    pattern = design.pattern
    plan, kinds, neighbours = layout(pattern)
    factor, sums, solution, left = _posterior(design, data, given)
    pulls, squares = _pulls(changes.precision, solution.mean, kinds, neighbours)
    pushes = _pushes(pulls, left.moments, changes.noise)
    explained = jax.block_until_ready(frontal.whiten(plan, factor, pushes))
    del factor  # before the next is made

    at, prior = _with_prior(pattern, given.precision, sums, solution, left)
    whole = frontal.whiten(plan, prior, pulls)
    information = _information(whole, explained, left.gram, changes.noise)
    return at, _gradient(pattern, changes, at, prior, squares), information
