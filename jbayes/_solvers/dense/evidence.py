"""The log evidence and its gradient, from sufficient statistics.

With v the noise variance and D = diag(√(prior variance / v)), or 1 where the prior is flat,
everything follows from the Cholesky factor L of

    [ D ΦᵀΦ D + I   D Φᵀy ]        (I has zeros for the f flat weights)
    [ yᵀΦ D          yᵀy  ]

Its last diagonal entry squared is the penalised residual sum of squares Q, and

    -2 log evidence = (n - f) log 2πv + Q/v + 2 Σⱼ log Lⱼⱼ.

Whitening by D makes prior variances of zero and of 1e20 equally harmless.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import gammaln

from jbayes._model.model import Model
from jbayes._parameters.learn import is_learned
from jbayes._runtime.precision import EPSILON
from jbayes._runtime.trees import Array
from jbayes._solvers.dense.summary import Summary, subtract, with_gram
from jbayes._solvers.dense.triangles import factorise, invert
from jbayes.basis._base import unit_weights
from jbayes.basis._sites import column_sums


class Problem(NamedTuple):
    """Statistics in the coordinates in which the prior has mean zero and independent weights."""

    gram: Array
    root: Array | None
    magnitude: Array
    freedom: Array  # n - f
    anchor: Array  # the weights that these coordinates call zero
    floor: Array  # the least that Q can be, given that y is rounded
    log_share: Array  # twice what measurement errors add to the log evidence


def absorbs_offset(model: Model) -> bool:
    """Whether the constant function has a flat prior, so that centring changes nothing."""
    unit = unit_weights(model.basis)
    return any(
        prior.flat(term).all() or () in prior.null_space(term).values()
        for prior, term, place in model.parts
        if unit[place].any()
    )


def pose(summary: Summary, model: Model) -> Problem:
    """Shift and rotate the statistics. No learned hyperparameter enters."""
    summary = with_gram(summary)  # which a kernel that never reads it does not compute
    centre, mean = summary.offset * unit_weights(model.basis), model.weight_mean()
    anchor = mean + centre if absorbs_offset(model) else mean
    has_mean = any(prior.weight_mean(term) is not None for prior, term, _ in model.parts)
    if has_mean or (unit_weights(model.basis).any() and not absorbs_offset(model)):
        summary = subtract(summary, mean if absorbs_offset(model) else mean - centre)
    # A search needs Q well above its own rounding error, or an exact fit would never settle.
    margin = 1e3 if is_learned(model.noise) else 1e-3
    rounding = (
        margin**2 * summary.magnitude[-1]
        + min(margin, 0.1) * summary.totals.mass * summary.offset**2
    )
    return Problem(
        gram=model.rotate(model.rotate(summary.gram).T) if model.is_rotated else summary.gram,
        root=None if summary.root is None else jax.lax.stop_gradient(model.rotate(summary.root)),
        magnitude=model.rotate(summary.magnitude, squared=True),
        freedom=summary.count - float(model.directions()[0].sum()),
        anchor=anchor,
        floor=jax.lax.stop_gradient(
            jnp.where(rounding > 0, EPSILON**2 * rounding, 1e-60 * summary.totals.mass)
        ),
        log_share=summary.totals.log_share,
    )


def whitening(model: Model) -> tuple[Array, Array]:
    """log D, and log v. The noise includes the prior's unresolved detail."""
    flat, proper = model.directions()
    log_noise = jnp.zeros(()) if model.noise is None else jnp.log(model.total_noise())
    log_scale = 0.5 * (model.log_variance() - log_noise)
    return jnp.where(proper, log_scale, np.where(flat, 0, -np.inf)), log_noise


def cholesky(problem: Problem, model: Model, log_scale: Array, *, exact: bool) -> Array:
    """L: by QR from the root if `exact`, and otherwise from the Gram matrix."""
    ridge = jnp.append((~model.directions()[0]).astype(float), problem.floor)
    return factorise(problem.gram, problem.root if exact else None, jnp.append(log_scale, 0), ridge)


def gaussian_log_evidence(
    freedom: Array, log_noise: Array, misfit: Array, half_log_det: Array
) -> Array:
    """The log evidence from n - f, log v, Q and Σⱼ log Lⱼⱼ."""
    gaussian = freedom * (math.log(2 * math.pi) + log_noise) + misfit * jnp.exp(-log_noise)
    return -0.5 * gaussian - half_log_det


def log_evidence(problem: Problem, model: Model, lower: Array, log_noise: Array) -> Array:
    """The log evidence. Noise that is integrated out has the prior 1/v."""
    misfit, half_log_det = lower[-1, -1] ** 2, jnp.log(jnp.diag(lower)[:-1]).sum()
    if model.noise is not None:
        return (
            gaussian_log_evidence(problem.freedom, log_noise, misfit, half_log_det)
            + problem.log_share / 2
        )
    half = problem.freedom / 2
    return gammaln(half) - half * jnp.log(math.pi * misfit) - half_log_det


class Reduced(NamedTuple):
    """A problem with its flat weights integrated out: the proper weights, then y."""

    gram: Array
    root: Array | None


def reduce(problem: Problem, model: Model) -> Reduced:
    """Project the flat features out of the others."""
    flat, proper = (np.flatnonzero(mask) for mask in model.directions())
    kept = np.append(proper, model.basis.size)
    gram = problem.gram[kept][:, kept]
    if problem.root is not None:
        span, root = jnp.linalg.qr(problem.root[:, flat])[0], problem.root[:, kept]
        return Reduced(gram, root - span @ (span.T @ root))
    lower = jnp.linalg.cholesky(problem.gram[flat][:, flat])
    shared = solve_triangular(lower, problem.gram[flat][:, kept], lower=True)
    return Reduced(gram - shared.T @ shared, None)


class Slope(NamedTuple):
    """The log evidence, up to a constant, with its derivatives in closed form."""

    value: Array
    by_log_scale: Array
    by_log_noise: Array  # with D held fixed
    leverage: Array  # from 0 to 1: how far the data, and not the prior, decides each weight


def _by_weights(problem: Problem, model: Model, log_scale: Array, exact: bool) -> tuple[Array, ...]:
    lower = cholesky(problem, model, log_scale, exact=exact)
    inverse = invert(lower, exact=exact)  # its last row is (-z, 1) / √Q, with z the whitened mean
    pivot, last = lower[-1, -1], inverse[-1, :-1]
    leverage = 1 - column_sums(inverse[:-1, :-1] ** 2)
    return jnp.log(jnp.diag(lower)[:-1]).sum(), pivot**2, last * pivot, leverage


def _by_rows(
    problem: Problem, model: Model, log_scale: Array, exact: bool, root: Array
) -> tuple[Array, ...]:
    """The same through the n × n covariance of y, which is the smaller matrix when n < M."""
    proper = np.flatnonzero(model.directions()[1])
    scaled, rows = root[:, :-1] * jnp.exp(log_scale[proper])[None, :], len(root)
    lower = factorise(
        scaled @ scaled.T, scaled.T if exact else None, jnp.zeros(rows), jnp.ones(rows)
    )
    inverse = invert(lower, exact=exact)
    features, y = inverse @ scaled, inverse @ root[:, -1]
    mean, leverage = (
        jnp.zeros_like(log_scale).at[proper].set(v)
        for v in (y @ features, column_sums(features**2))
    )
    return jnp.log(jnp.diag(lower)).sum(), y @ y + problem.floor, mean, leverage


def slope(
    problem: Problem,
    reduced: Reduced,
    model: Model,
    log_scale: Array,
    log_noise: Array,
    *,
    exact: bool,
) -> Slope:
    """The evidence and its gradient, at half the cost of differentiating the factorisation."""
    if reduced.root is not None and 1.5 * len(reduced.root) < reduced.root.shape[1]:
        pieces = _by_rows(problem, model, log_scale, exact, reduced.root)
    else:
        pieces = _by_weights(problem, model, log_scale, exact)
    half_log_det, misfit, mean, leverage = pieces
    proper, precision = model.directions()[1], jnp.exp(-log_noise)
    return Slope(
        value=gaussian_log_evidence(problem.freedom, log_noise, misfit, half_log_det),
        by_log_scale=jnp.where(proper, mean**2 * precision - leverage, 0),
        by_log_noise=0.5 * (misfit * precision - problem.freedom),
        leverage=jnp.where(proper, leverage, 0),
    )
