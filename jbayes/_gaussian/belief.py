"""The posterior over the weights at given hyperparameters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from jbayes._foundation.precision import EPSILON
from jbayes._foundation.trees import Array
from jbayes._gaussian.evidence import Problem, cholesky, log_evidence, whitening
from jbayes._gaussian.model import Model
from jbayes._gaussian.summary import Summary
from jbayes._gaussian.triangles import invert
from jbayes.basis._base import spans
from jbayes.basis._sites import column_sums

# How many rounding errors the entries of a Gram matrix and of its factor are allowed to collect.
_SAFETY = 8
# Flat features count as dependent when even QR would leave fewer than three digits.
DEPENDENT = 1e-3


class Belief(NamedTuple):
    """Normal or Student-t weights for `model.basis`, which may be centred."""

    model: Model
    mean: Array
    root: Array  # W, with covariance = WᵀW; lower triangular unless the prior rotates the weights
    covariance: Array  # for a Student-t, its scale matrix
    df: Array | None  # None for a normal
    log_evidence: Array
    effective_size: Array  # the trace of the hat matrix
    mean_square: Array  # the penalised residual sum of squares, for each row
    low: Array
    high: Array
    error: Array  # an estimate of the relative error, were the Gram matrix the source
    determined: Array  # whether the data fixes all the flat weights, and the noise if needed
    converged: Array


def natural_magnitude(model: Model, magnitude: Array) -> Array:
    """The squared length against which to judge whether each flat feature adds anything."""
    flat = model.directions()[0]
    for term, place in spans(model.basis.terms):
        if term.is_level and flat[place].all():
            magnitude = magnitude.at[place].set(magnitude[place].max())
    return magnitude


def condition(summary: Summary, problem: Problem, model: Model, *, exact: bool) -> Belief:
    """The posterior, for a model whose hyperparameters are all numbers."""
    log_scale, log_noise = whitening(model)
    lower, scale = cholesky(problem, model, log_scale, exact=exact), jnp.exp(log_scale)
    misfit, evidence = lower[-1, -1] ** 2, log_evidence(problem, model, lower, log_noise)
    student = model.noise is None
    noise = misfit / problem.freedom if student else jnp.exp(log_noise)
    inverse = invert(lower[:-1, :-1], exact=exact)
    mean = scale * solve_triangular(lower[:-1, :-1], lower[-1, :-1], lower=True, trans="T")
    root = model.rotate(inverse * (jnp.sqrt(noise) * scale)[None, :], back=True)

    flat = model.directions()[0]
    spread, magnitude = column_sums(inverse**2), natural_magnitude(model, problem.magnitude)
    inflation = magnitude[:-1] * scale**2 * spread
    cancellation = (
        magnitude @ jnp.append(mean, 1) ** 2 / jnp.maximum(misfit, problem.freedom * noise)
    )
    finite = jnp.isfinite(evidence)
    determined = finite & (EPSILON**2 * inflation[np.flatnonzero(flat)].sum() < DEPENDENT**2)
    error = jnp.where(finite, _SAFETY * EPSILON * (inflation.sum() + cancellation), jnp.inf)
    return Belief(
        model=model._replace(noise=noise) if student else model,
        mean=problem.anchor + model.rotate(mean, back=True),
        root=root,
        covariance=root.T @ root,
        df=problem.freedom if student else None,
        log_evidence=evidence,
        effective_size=jnp.where(flat, 1, 1 - spread).sum(),
        mean_square=misfit / summary.count,
        low=summary.low,
        high=summary.high,
        error=jax.lax.stop_gradient(error),
        determined=determined,
        converged=determined,
    )
