"""The evidence of a lattice model, its gradient, and its average information.

With Q the prior's precision, D the rows' and A = Q + ΦᵀDΦ, the mean is w = A⁻¹ΦᵀDy, and

    -2 log evidence = log|A| - log|Q| - log|D| + rᵀDr + wᵀQw + (n - f) log 2π

for residuals r and f flat weights. Q is factored too, which is cheaper: it joins no two meshes.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._foundation.kernel import kernel
from jbayes._foundation.threads import in_threads
from jbayes._foundation.trees import Array
from jbayes._lattice import rows, stencils
from jbayes._lattice.local import Design
from jbayes._lattice.pattern import Pattern, layout
from jbayes._lattice.rows import Data, Residuals, Sums
from jbayes._lattice.stencils import Coefficients
from jbayes._sparse import frontal


class Solution(NamedTuple):
    """The posterior of the unknowns."""

    mean: Array
    inverse: Array  # their covariance, at the entries of the pattern
    log_determinant: Array  # of A


@kernel("pattern")
def _entries(rows: Array, kinds: Array, extra: Array, *, pattern: Pattern) -> Array:
    return stencils.entries(rows, kinds, pattern) + extra


def factorise(pattern: Pattern, precision: Array, gram: Array) -> tuple[frontal.Factor, Array]:
    """The factor of A, and log|A|."""
    plan, _, kinds, _ = layout(pattern)
    return frontal.factorise(plan, _entries(precision, kinds, gram, pattern=pattern))


def condition(pattern: Pattern, precision: Array, sums: Sums) -> tuple[Solution, frontal.Factor]:
    """The posterior, and the factor of its precision."""
    plan, (factor, log_determinant) = (
        layout(pattern).posterior,
        factorise(pattern, precision, sums.gram),
    )
    mean = frontal.solve(plan, factor, sums.moment[:, None])[:, 0]
    inverse = frontal.selected_inverse(plan, factor, count=pattern.entries)
    return Solution(mean, inverse, log_determinant), factor


def effective_size(sums: Sums, solution: Solution) -> Array:
    """The trace of the hat matrix."""
    return jnp.vdot(sums.gram, solution.inverse)


class Evidence(NamedTuple):
    """The evidence at one setting of the hyperparameters, and what was found on the way to it."""

    value: float  # its logarithm
    gradient: np.ndarray
    information: np.ndarray
    sums: Sums
    solution: Solution
    residuals: Residuals


@kernel("pattern")
def _prior_changes(
    precision: Array,
    changes: Coefficients,
    solution: Solution,
    moments: Array,
    places: tuple[Array, Array],
    *,
    pattern: Pattern,
) -> tuple[Array, Array, Array, Array]:
    """wᵀQw; and for each change, g = ∂Q·w, g + ΦᵀDU·∂noise, and ∂(log|A| + wᵀQw)."""
    pulls = stencils.times(
        jnp.concatenate([precision[None], changes.precision]), solution.mean, *places
    )
    squares = solution.mean @ pulls
    traces = stencils.traces(changes.precision, solution.inverse, places[0], pattern)
    return squares[0], pulls[:, 1:], pulls[:, 1:] + moments @ changes.noise.T, traces + squares[1:]


@kernel("pattern")
def _curvature(
    changes: Array,
    inverse: Array,
    kinds: Array,
    whole: Array,
    explained: Array,
    *,
    pattern: Pattern,
) -> tuple[Array, Array]:
    """∂log|Q|, and gᵀQ⁻¹g less what the posterior explains of it."""
    traces = stencils.traces(changes, inverse, kinds, pattern)
    return traces, whole.T @ whole - explained.T @ explained


def compile_ahead(design: Design, data: Data) -> None:
    """Compile the large kernels of `evidence` on several cores. On a GPU that is most of a fit."""
    pattern = design.pattern
    plan, prior_plan, _, _ = layout(pattern)
    noise, mean, inverse = (
        jax.ShapeDtypeStruct((length,), np.float64)
        for length in (1 + 3**pattern.axes, pattern.size, pattern.entries)
    )
    jobs: list[Callable[[], object]] = [
        *frontal.compilations(plan, pattern.size, pattern.entries),
        # The prior's factor needs no backward sweep.
        *frontal.compilations(prior_plan, pattern.size, pattern.entries)[:-1]
        * (prior_plan is not plan),
        functools.partial(rows.residuals.compile, design, noise, data, mean, inverse),
        functools.partial(rows.gather.compile, design, noise, data),
    ]
    list(in_threads(lambda job: job(), jobs, "compiling", len(jobs)))


def evidence(design: Design, data: Data, given: Coefficients, changes: Coefficients) -> Evidence:
    """The log evidence, with derivatives along each of `changes`.

    The average information (Gilmour, Thompson and Cullis, 1995) is ½ uᵢᵀPuⱼ, where P is the
    precision of y and uᵢ = ∂ᵢP⁻¹·Py. It costs one more solve with each factor.
    """
    pattern = design.pattern
    plan, prior_plan, kinds, neighbours = layout(pattern)
    sums = rows.gather(design, given.noise, data)
    solution, factor = condition(pattern, given.precision, sums)
    left = rows.residuals(design, given.noise, data, solution.mean, solution.inverse)
    penalty, pulls, pushes, slope = _prior_changes(
        given.precision, changes, solution, left.moments, (kinds, neighbours), pattern=pattern
    )
    explained = jax.block_until_ready(frontal.whiten(plan, factor, pushes))
    del factor  # before the next is made

    proper, flat = stencils.made_proper(given.precision, pattern.axes)
    factor, log_prior = frontal.factorise(prior_plan, _entries(proper, kinds, 0.0, pattern=pattern))
    inverse = frontal.selected_inverse(prior_plan, factor, count=pattern.entries)
    whole = frontal.whiten(prior_plan, factor, pulls)
    found = _curvature(changes.precision, inverse, kinds, whole, explained, pattern=pattern)

    terms = (solution.log_determinant, log_prior, sums.log_noise, left.misfit, penalty)
    value = np.dot([1, -1, 1, 1, 1], jax.device_get(terms))
    noise, slope, (traces, curvature) = jax.device_get((changes.noise, slope, found))
    return Evidence(
        -(value - flat * np.log(2 * np.pi)) / 2,
        -(slope - traces + noise @ np.asarray(left.slope)) / 2,
        (curvature + noise @ np.asarray(left.gram) @ noise.T) / 2,
        sums,
        solution,
        left,
    )
