"""The posterior over the weights at given hyperparameters."""

from typing import NamedTuple

import numpy as np

from jbayes._model.model import Model
from jbayes._runtime import linalg
from jbayes._runtime.backend import put, stop_gradient, xp
from jbayes._runtime.blocks import ready_for_kernels
from jbayes._runtime.kernel import kernel
from jbayes._runtime.precision import EPSILON
from jbayes._runtime.trees import Array
from jbayes._solvers.dense import evidence
from jbayes._solvers.dense.deflation import Deflation
from jbayes._solvers.dense.evidence import ByWeights, Problem, Whitening
from jbayes._solvers.dense.summary import Summary
from jbayes.basis._base import spans, unit_weights
from jbayes.basis._sites import column_squares
from jbayes.prior._spectral import sines

# How many rounding errors the entries of a Gram matrix and of its factor are allowed to collect.
_SAFETY = 8
# Flat features count as dependent when even QR would leave fewer than three digits.
DEPENDENT = 1e-3


class DensePosterior(NamedTuple):
    """Normal or Student-t weights for `model.basis`, which may be centred."""

    model: Model
    summary: Summary  # what it was conditioned on
    mean: Array
    # W, with covariance = WᵀW: a `Deflation`, or else lower triangular unless the prior rotates.
    root: Array | Deflation
    covariance: Array | None  # for a Student-t, its scale matrix; None beside a `Deflation`
    df: Array | None  # None for a normal
    log_evidence: Array
    effective_size: Array  # the trace of the hat matrix
    mean_square: Array  # the penalised residual sum of squares, for each row
    residual_squares: Array  # the weighted residual sum of squares
    error: Array  # an estimate of the relative error, were the Gram matrix the source
    evidence_error: Array  # the same for the log evidence, whose size is about the number of rows
    determined: Array  # whether the data fixes all the flat weights, and the noise if needed
    converged: Array

    @property
    def low(self) -> Array:
        return self.summary.low

    @property
    def high(self) -> Array:
        return self.summary.high


def natural_magnitude(model: Model, problem: Problem) -> Array:
    """The squared length against which to judge whether each flat feature adds anything."""
    flat, magnitude = model.directions()[0], problem.magnitude
    for term, place in spans(model.basis.terms):
        if term.is_level and flat[place].all():
            magnitude = put(magnitude, place, magnitude[place].max())
    return magnitude


def centre_splines(summary: Summary, model: Model, *weights: Array) -> tuple[Array, ...]:
    """Hand the mean over the rows of each spline whose constant was dropped to the intercept.

    No prediction changes, but each curve then sums to zero over the data, as in mgcv, which gives
    it the narrowest band.
    """
    (flat, proper), unit = model.directions(), unit_weights(model.basis)
    for prior, term, place in model.parts:
        dropped = not (flat | proper)[place.start] and prior.null_space(term)
        if dropped and term.sums_to_one and model.absorbs_offset() and not unit[place].any():
            averages = unit @ summary.full_gram()[:-1, place] / summary.totals.mass
            move = unit - np.isin(np.arange(len(unit)), np.r_[place])
            weights = tuple(
                w + xp.tensordot(w[..., place] @ averages, move, axes=0) for w in weights
            )
    return weights


def _in_boxes(summary: Summary, model: Model) -> Array:
    """Whether the data lies where each process is defined. Outside a trace, it has been checked."""
    boxes = [sine for prior, term, _ in model.parts if prior.has_shape for sine in sines(term)]
    inside = [(s.low <= summary.low[s.index]) & (summary.high[s.index] <= s.high) for s in boxes]
    return xp.array([True, *inside]).all()


def reliability(
    summary: Summary, model: Model, log_evidence: Array, inflation: Array, cancellation: Array
) -> dict[str, Array]:
    """The fields of a posterior that say how far it can be trusted.

    `inflation` has each weight's variance inflation factor. `cancellation` is the factor by which
    the terms of the residual sum of squares exceed their sum.
    """
    finite, unit = xp.isfinite(log_evidence), _SAFETY * EPSILON
    error = xp.where(finite, unit * (inflation.sum() + cancellation), np.inf)
    by_row = inflation.sum() / xp.clip(summary.rows, 1, 1e4)
    apart = EPSILON**2 * inflation[np.flatnonzero(model.directions()[0])].sum() < DEPENDENT**2
    return {
        "error": stop_gradient(error),
        "evidence_error": xp.where(finite, unit * (by_row + cancellation), np.inf),
        "determined": finite & apart,
        "converged": finite & apart & _in_boxes(summary, model),
    }


@kernel(mode="numpy")
def condition(
    summary: Summary, problem: Problem, model: Model, at: Whitening, factor: ByWeights
) -> DensePosterior:
    """The posterior, for a model whose hyperparameters are all numbers."""
    scale, misfit, flat = xp.exp(at.log_scale), factor.misfit, model.directions()[0]
    if is_student := model.noise is None:
        noise = misfit / problem.freedom
        log_evidence = evidence.student_log_evidence(problem, factor.half_log_det, misfit)
    else:
        noise = xp.exp(at.log_noise)
        log_evidence = evidence.gaussian_log_evidence(
            problem, factor.half_log_det, misfit, at.log_noise
        )
    mean, spread = scale * factor.mean, column_squares(factor.inverse)
    root = model.rotate(factor.inverse * (xp.sqrt(noise) * scale)[None, :], back=True)
    magnitude = natural_magnitude(model, problem)
    inflation = magnitude[:-1] * scale**2 * spread
    cancellation = magnitude @ xp.append(mean, 1) ** 2 / xp.maximum(misfit, problem.freedom * noise)
    mean, root = centre_splines(
        summary, model, problem.anchor + model.rotate(mean, back=True), root
    )
    return DensePosterior(
        model=model._replace(noise=noise) if is_student else model,
        summary=summary,
        mean=mean,
        root=ready_for_kernels(root),
        covariance=ready_for_kernels(
            linalg.product(root.T, root) if model.is_rotated else linalg.squared(root)
        ),
        df=problem.freedom if is_student else None,
        log_evidence=log_evidence,
        effective_size=xp.where(flat, 1, 1 - spread).sum(),
        mean_square=misfit / summary.totals.mass,
        residual_squares=xp.maximum(misfit - xp.where(flat, 0, factor.mean) @ factor.mean, 0),
        **reliability(summary, model, log_evidence, inflation, cancellation),
    )
