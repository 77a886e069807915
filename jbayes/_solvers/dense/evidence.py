"""The log evidence and its derivatives, from sufficient statistics.

With v the noise variance and D = diag(√(prior variance / v)), or 1 where the prior is flat,
everything follows from the Cholesky factor L of

    [ D ΦᵀΦ D + I   D Φᵀy ]        (I has zeros for the f flat weights)
    [ yᵀΦ D          yᵀy  ]

Its last diagonal entry squared is the penalised residual sum of squares Q, and

    -2 log evidence = (n - f) log 2πv + Q/v + 2 Σⱼ log Lⱼⱼ.

Whitening by D makes prior variances of zero and of 1e20 equally harmless. A prior enters only
through log D and log v, so the kernels here take arrays, and serve every prior of a size.
"""

import math
from typing import NamedTuple, Protocol

import equinox as eqx
import numpy as np

from jbayes._model.model import Model
from jbayes._parameters.learn import is_learned
from jbayes._runtime import linalg
from jbayes._runtime.backend import put, special, stop_gradient, xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.precision import EPSILON
from jbayes._runtime.trees import Array, Module
from jbayes._solvers.dense.summary import Summary, subtract
from jbayes._solvers.dense.triangles import factorise
from jbayes.basis._base import unit_weights
from jbayes.basis._sites import column_squares


class Problem(NamedTuple):
    """Statistics in the coordinates in which the prior has mean zero and independent weights."""

    gram: Array | None
    root: Array | None
    magnitude: Array
    flat: Array  # the places of the weights with a flat prior
    proper: Array  # the places of those with a proper one. Any others are held at zero
    freedom: Array  # n - f
    anchor: Array  # the weights that these coordinates call zero
    floor: Array  # the least that Q can be, given that y is rounded
    log_share: Array  # twice what measurement errors add to the log evidence

    def full_gram(self) -> Array:
        """The Gram matrix, from its root if only that is kept."""
        if self.gram is not None:
            return self.gram
        assert self.root is not None
        return self.root.T @ self.root

    def mask(self, places: Array) -> Array:
        """1 for the weights at some places, and 0 for the others."""
        return put(xp.zeros(len(self.anchor)), places, 1)


@kernel(mode="numpy")
def pose(summary: Summary, model: Model) -> Problem:
    """Shift and rotate the statistics. No learned hyperparameter enters."""
    unit, mean, absorbs = unit_weights(model.basis), model.weight_mean(), model.absorbs_offset()
    has_mean = any(prior.weight_mean(term) is not None for prior, term, _ in model.parts)
    if has_mean or (unit.any() and not absorbs):
        summary = subtract(summary, mean if absorbs else mean - summary.offset * unit)
    # A search needs Q well above its own rounding error, or an exact fit would never settle.
    margin, mass = 1e3 if is_learned(model.noise) else 1e-3, summary.totals.mass
    rounding = margin**2 * summary.magnitude[-1] + min(margin, 0.1) * mass * summary.offset**2
    (flat, proper), gram = map(np.flatnonzero, model.directions()), summary.gram
    return Problem(
        gram=model.rotate(model.rotate(gram).T) if gram is not None and model.is_rotated else gram,
        root=None if summary.root is None else stop_gradient(model.rotate(summary.root)),
        magnitude=model.rotate(summary.magnitude, squared=True),
        flat=flat,
        proper=proper,
        freedom=summary.rows - float(len(flat)),
        anchor=mean + summary.offset * unit if absorbs else mean,
        floor=stop_gradient(xp.where(rounding > 0, EPSILON**2 * rounding, 1e-60 * mass)),
        log_share=summary.totals.log_share,
    )


class Whitening(NamedTuple):
    """All that the hyperparameters decide."""

    log_scale: Array  # log D
    log_noise: Array  # log v, which includes the prior's unresolved detail


@kernel(mode="numpy")
def whitening(model: Model) -> Whitening:
    flat, proper = model.directions()
    log_noise = xp.zeros(()) if model.noise is None else xp.log(model.total_noise())
    log_scale = 0.5 * (model.log_variance() - log_noise)
    return Whitening(xp.where(proper, log_scale, np.where(flat, 0, -np.inf)), log_noise)


class Factor(Protocol):
    """A factorisation at one D. S is the posterior covariance of the whitened weights, over v."""

    @property
    def half_log_det(self) -> Array:
        """Σⱼ log Lⱼⱼ."""

    @property
    def misfit(self) -> Array:
        """Q."""

    @property
    def mean(self) -> Array:
        """The posterior mean z of the whitened weights. Only the proper ones need be right."""

    def leverage(self) -> Array:
        """The diagonal of I - S: how far the data, and not the prior, decides each weight."""

    def explained(self, vectors: Array) -> Array:
        """Vᵀ(I - S)V, for columns that are zero at the flat weights."""


class ByWeights(NamedTuple):
    """The factorisation of the M × M matrix above."""

    half_log_det: Array
    misfit: Array
    mean: Array
    inverse: Array  # of L, without its last row and column

    def leverage(self) -> Array:
        return 1 - column_squares(self.inverse)

    def explained(self, vectors: Array) -> Array:
        spread = linalg.product(self.inverse, vectors)
        return vectors.T @ vectors - spread.T @ spread


@kernel("exact", mode="numpy")
def by_weights(problem: Problem, log_scale: Array, *, exact: bool) -> ByWeights:
    """Factorise by QR from the root if `exact`, and otherwise from the Gram matrix."""
    ridge, root = xp.append(1 - problem.mask(problem.flat), problem.floor), problem.root
    lower = factorise(problem.gram, root if exact else None, xp.append(log_scale, 0), ridge)
    pivots, last = xp.diag(lower), np.eye(1, len(lower), len(lower) - 1)[0]
    mean = -linalg.solve_lower(lower, last * pivots[-1], transposed=True)[:-1]
    inverse = linalg.invert(lower, exact=exact)[:-1, :-1]
    return ByWeights(xp.log(pivots[:-1]).sum(), pivots[-1] ** 2, mean, inverse)


def gaussian_log_evidence(
    problem: Problem, half_log_det: Array, misfit: Array, log_noise: Array
) -> Array:
    """The log evidence from Σⱼ log Lⱼⱼ, Q and log v."""
    gaussian = problem.freedom * (math.log(2 * math.pi) + log_noise) + misfit * xp.exp(-log_noise)
    return 0.5 * (problem.log_share - gaussian) - half_log_det


def student_log_evidence(problem: Problem, half_log_det: Array, misfit: Array) -> Array:
    """The same, with the noise integrated out under the prior 1/v."""
    half = problem.freedom / 2
    return special.gammaln(half) - half * xp.log(math.pi * misfit) - half_log_det


class NoiseTerms(NamedTuple):
    """How the evidence depends on v, where known errors make that differ from row to row."""

    gradient: Array  # by log v, with the prior variances held
    share: Array  # the root mean square, over the rows, of v's share in their variance


@kernel(mode="numpy")
def derivatives(
    problem: Problem,
    factor: Factor,
    log_noise: Array,
    changes: Whitening,
    noise: NoiseTerms | None = None,
) -> tuple[Array, Array, Array]:
    """The log evidence; and its gradient and average information along some `changes`.

    The average information is ½ uᵢᵀPuⱼ (Gilmour, Thompson and Cullis, 1995), where P is the
    precision of y and uᵢ = ∂ᵢP⁻¹·Py. It costs M² for each change.
    """
    is_proper, precision = problem.mask(problem.proper) > 0, xp.exp(-log_noise)
    mean, (d_scale, d_noise) = xp.where(is_proper, factor.mean, 0), changes
    by_scale = xp.where(is_proper, mean**2 * precision - factor.leverage(), 0)
    by_noise, share = 0.5 * (factor.misfit * precision - problem.freedom), xp.ones(())
    if noise is not None:
        by_noise, share = noise.gradient + by_scale.sum() / 2, noise.share
    # With these, uᵢ = commonᵢ y + ΦD pullsᵢ.
    common = share * d_noise
    pulls = (2 * d_scale + (d_noise - common)[:, None]).T * mean[:, None]
    cross = xp.outer(common, mean @ pulls + factor.misfit * common / 2)
    return (
        gaussian_log_evidence(problem, factor.half_log_det, factor.misfit, log_noise),
        d_scale @ by_scale + d_noise * by_noise,
        0.5 * precision * (cross + cross.T + factor.explained(pulls)),
    )


class Reduced(Module):
    """A problem with its flat weights integrated out: the proper weights, then y."""

    matrix: Array  # their Gram matrix, or a root of it
    is_root: bool = eqx.field(static=True)


@kernel("by_root", mode="numpy")
def reduce(problem: Problem, *, by_root: bool) -> Reduced:
    """Project the flat features out of the others."""
    flat, kept = problem.flat, xp.append(problem.proper, len(problem.anchor))
    if problem.root is not None and (by_root or problem.gram is None):
        root = problem.root[:, kept]
        span = xp.linalg.qr(problem.root[:, flat])[0] if len(flat) else root[:, :0]
        return Reduced(root - span @ (span.T @ root), True)
    assert problem.gram is not None
    gram = xp.take(problem.gram[kept], kept, axis=1)
    if len(flat):
        edge = problem.gram[flat]
        shared = linalg.solve_lower(linalg.cholesky(edge[:, flat]), edge[:, kept])
        gram = gram - linalg.product(shared.T, shared)
    return Reduced(gram, False)
