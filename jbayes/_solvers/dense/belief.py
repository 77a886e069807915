"""The posterior over the weights at given hyperparameters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from jbayes._model.model import Model
from jbayes._runtime.precision import EPSILON
from jbayes._runtime.trees import Array
from jbayes._solvers.dense.evidence import (
    Problem,
    absorbs_offset,
    cholesky,
    log_evidence,
    whitening,
)
from jbayes._solvers.dense.summary import Summary
from jbayes._solvers.dense.triangles import invert, squared
from jbayes.basis._base import spans, unit_weights
from jbayes.basis._sites import column_sums

# How many rounding errors the entries of a Gram matrix and of its factor are allowed to collect.
_SAFETY = 8
# Flat features count as dependent when even QR would leave fewer than three digits.
DEPENDENT = 1e-3


class Belief(NamedTuple):
    """Normal or Student-t weights for `model.basis`, which may be centred."""

    model: Model
    mean: Array
    # W, with covariance = WᵀW: a `Deflation`, or else lower triangular unless the prior rotates.
    root: Array
    covariance: Array  # for a Student-t, its scale matrix; None beside a `Deflation`
    df: Array | None  # None for a normal
    log_evidence: Array
    effective_size: Array  # the trace of the hat matrix
    mean_square: Array  # the penalised residual sum of squares, for each row
    low: Array
    high: Array
    error: Array  # an estimate of the relative error, were the Gram matrix the source
    evidence_error: Array  # the same for the log evidence, whose size is about the number of rows
    determined: Array  # whether the data fixes all the flat weights, and the noise if needed
    converged: Array
    residual_squares: Array  # the weighted residual sum of squares
    summary: Summary | None = None  # what it was conditioned on


def natural_magnitude(model: Model, magnitude: Array) -> Array:
    """The squared length against which to judge whether each flat feature adds anything."""
    flat = model.directions()[0]
    for term, place in spans(model.basis.terms):
        if term.is_level and flat[place].all():
            magnitude = jnp.asarray(magnitude).at[place].set(magnitude[place].max())
    return magnitude


def centre_splines(summary: Summary, model: Model, *weights: Array) -> tuple[Array, ...]:
    """Hand the mean over the rows of each spline whose constant was dropped to the intercept.

    No prediction changes, but each curve then sums to zero over the data, as in mgcv, which gives
    it the narrowest band.
    """
    (flat, proper), unit = model.directions(), unit_weights(model.basis)
    for prior, term, place in model.parts:
        dropped = prior.null_space(term) and not (flat | proper)[place.start]
        if dropped and term.sums_to_one and absorbs_offset(model) and not unit[place].any():
            averages = unit @ summary.gram[:-1, place] / summary.totals.mass
            move = unit - np.isin(np.arange(len(unit)), np.r_[place])
            weights = tuple(
                w + jnp.tensordot(w[..., place] @ averages, move, axes=0) for w in weights
            )
    return weights


def judge(
    evidence: Array, inflation: Array, cancellation: Array, flat: np.ndarray, summary: Summary
) -> dict[str, Array]:
    """The fields of a belief that say where, and how far, it can be trusted."""
    finite, unit = jnp.isfinite(evidence), _SAFETY * EPSILON
    error = jnp.where(finite, unit * (inflation.sum() + cancellation), jnp.inf)
    by_row = inflation.sum() / jnp.clip(summary.count, 1, 1e4)
    apart = EPSILON**2 * inflation[np.flatnonzero(flat)].sum() < DEPENDENT**2
    return {
        "low": summary.low,
        "high": summary.high,
        "error": jax.lax.stop_gradient(error),
        "evidence_error": jnp.where(finite, unit * (by_row + cancellation), jnp.inf),
        "determined": finite & apart,
        "converged": finite & apart,
    }


def condition(summary: Summary, problem: Problem, model: Model, *, exact: bool) -> Belief:
    """The posterior, for a model whose hyperparameters are all numbers."""
    log_scale, log_noise = whitening(model)
    lower, scale = cholesky(problem, model, log_scale, exact=exact), jnp.exp(log_scale)
    misfit, evidence = lower[-1, -1] ** 2, log_evidence(problem, model, lower, log_noise)
    student = model.noise is None
    noise = misfit / problem.freedom if student else jnp.exp(log_noise)
    inverse = invert(lower[:-1, :-1], exact=exact)
    whitened = solve_triangular(lower[:-1, :-1], lower[-1, :-1], lower=True, trans="T")
    mean = scale * whitened
    root = model.rotate(inverse * (jnp.sqrt(noise) * scale)[None, :], back=True)

    flat = model.directions()[0]
    spread = column_sums(inverse**2)
    magnitude = natural_magnitude(model, problem.magnitude)
    inflation = magnitude[:-1] * scale**2 * spread
    cancellation = (
        magnitude @ jnp.append(mean, 1) ** 2 / jnp.maximum(misfit, problem.freedom * noise)
    )
    penalty = jnp.where(flat, 0, whitened) @ whitened
    mean, root = centre_splines(
        summary, model, problem.anchor + model.rotate(mean, back=True), root
    )
    return Belief(
        model=model._replace(noise=noise) if student else model,
        mean=mean,
        root=root,
        covariance=root.T @ root if model.is_rotated else squared(root),
        df=problem.freedom if student else None,
        log_evidence=evidence,
        effective_size=jnp.where(flat, 1, 1 - spread).sum(),
        mean_square=misfit / summary.totals.mass,
        residual_squares=jnp.maximum(misfit - penalty, 0),
        **judge(evidence, inflation, cancellation, flat, summary),
    )
