"""Empirical Bayes: from statistics and a model with unknowns to a posterior."""

import functools

import jax
import jax.numpy as jnp

from jbayes._foundation.kernel import kernel
from jbayes._foundation.precision import TOLERANCE
from jbayes._foundation.trees import Array
from jbayes._gaussian import evidence
from jbayes._gaussian.belief import Belief, condition
from jbayes._gaussian.evidence import Problem, Reduced
from jbayes._gaussian.model import Model
from jbayes._gaussian.summary import Summary
from jbayes._inference.implicit import stationary
from jbayes._inference.lbfgs import minimise
from jbayes._inference.parameters import Shapes, Space, fill, log_hyperprior, unknowns
from jbayes._models.start import starting_values

# The least curvature assumed in any logarithm, which keeps first steps moderate.
_LEAST_CURVATURE = 0.5


def _with_slope(
    problem: Problem, reduced: Reduced, space: Space, exact: bool, point: Array
) -> tuple[Array, Array, Array]:
    """The negative log posterior, its gradient, and a guess at its Hessian."""
    spec = space.tree

    def pieces(point: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        values = space.unpack(point)
        found = (*evidence.whitening(fill(spec, values)), log_hyperprior(spec, values))
        return found, found

    (d_scale, d_noise, d_prior), (log_scale, log_noise, log_prior) = jax.jacfwd(
        pieces, has_aux=True
    )(point)
    slope = evidence.slope(problem, reduced, spec, log_scale, log_noise, exact=exact)
    gradient = slope.by_log_scale @ d_scale + slope.by_log_noise * d_noise + d_prior
    # The Fisher information, as it would be if the weights were independent a posteriori.
    weight = slope.leverage**2 / jnp.maximum(slope.leverage.max(), 0.1)
    d_variance = 2 * d_scale + d_noise[None, :]
    left_over = jnp.maximum(problem.freedom - slope.leverage.sum(), 1)
    fisher = d_variance.T @ (weight[:, None] * d_variance) + left_over * jnp.outer(d_noise, d_noise)
    return (
        -(slope.value + log_prior),
        -gradient,
        0.5 * fisher + _LEAST_CURVATURE * jnp.eye(len(point)),
    )


def _log_posterior(
    shapes: Shapes, exact: bool, point: Array, fixed: tuple[Problem, Model]
) -> Array:
    """What the search maximises, in a form that JAX can differentiate to any order."""
    problem, spec = fixed
    values = Space(spec, shapes).unpack(point)
    log_scale, log_noise = evidence.whitening(fill(spec, values))
    lower = evidence.cholesky(problem, spec, log_scale, exact=exact)
    return evidence.log_evidence(problem, spec, lower, log_noise) + log_hyperprior(spec, values)


def _search(
    problem: Problem, spec: Model, extent: Array, settled: Array, exact: bool
) -> tuple[Model, Array]:
    frozen, frozen_spec, extent = jax.lax.stop_gradient((problem, spec, extent))
    reduced = evidence.reduce(frozen, frozen_spec)
    values = starting_values(frozen, reduced, frozen_spec, extent)
    space = Space(frozen_spec, tuple(value.shape for value in values))
    minimum = minimise(
        functools.partial(_with_slope, frozen, reduced, space, exact),
        space.pack(values),
        tolerance=settled,
        rounding=0.1 * TOLERANCE * frozen.freedom,
    )
    point = stationary(
        functools.partial(_log_posterior, space.shapes, exact), minimum.point, (problem, spec)
    )
    return fill(spec, Space(spec, space.shapes).unpack(point)), minimum.converged


@kernel("exact")
def solve(summary: Summary, spec: Model, settled: Array, *, exact: bool) -> Belief:
    """Learn the unknowns of `spec`, whose basis is that of `summary`, and condition on the data."""
    problem = evidence.pose(summary, spec)
    if not unknowns(spec):
        return condition(summary, problem, spec, exact=exact)
    model, converged = _search(problem, spec, summary.high - summary.low, settled, exact)
    belief = condition(summary, problem, model, exact=exact)
    determined = belief.determined & (problem.freedom > 0)
    return belief._replace(determined=determined, converged=converged & determined)
