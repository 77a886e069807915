"""The evidence of exact Gaussian processes, from the n × n covariance of y. No basis enters.

With each row divided by the deviation of its noise, y has covariance V = I + ΣₖKₖ. Integrating
out the flat features F leaves the precision P = V⁻¹ - V⁻¹F(FᵀV⁻¹F)⁻¹FᵀV⁻¹. With α = Py, and V̇ for
a derivative of V, the log evidence has slope (αᵀV̇α - tr PV̇) / 2. The average of its observed and
expected information is (V̇α)ᵀP(V̇α) / 2, which needs no more work of order n³.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.linalg import cholesky, invert, squared
from jbayes._runtime.precision import EPSILON
from jbayes._runtime.trees import Array
from jbayes.basis._kernel import correlation, correlation_slope, squared_distances


class Component(NamedTuple):
    """One independent part of y: a stationary process, or features with independent weights."""

    variance: Array
    points: Array  # (n, d), in units of the lengthscales; or the features
    nu: float | None  # None for features


class Curvature(NamedTuple):
    """The log evidence, and how it changes.

    Derivatives are in the logarithms of each component's lengthscales and variance in turn, and
    last of the noise.
    """

    value: Array
    gradient: Array
    information: Array
    residuals: Array  # y less the posterior mean
    effective_size: Array
    error: Array  # an estimate of the relative error


def _matrices(component: Component, scale: Array) -> tuple[Array, Array | None]:
    """K, and its derivative in the squared distance."""
    points, outer = component.points, component.variance * xp.outer(scale, scale)
    if component.nu is None:
        return outer * (points @ points.T), None
    square = squared_distances(points, points)
    return outer * correlation(square, component.nu), outer * correlation_slope(
        square, component.nu
    )


def _along_axes(slope: Array, points: Array, vector: Array) -> Array:
    """For each column x of `points`, the product of -2 slopeᵢⱼ (xᵢ - xⱼ)² with a vector."""
    moments = xp.concatenate([xp.ones((len(points), 1)), points, points**2], axis=1)
    plain, first, second = xp.split(
        slope @ (moments * vector[:, None]), [1, 1 + points.shape[1]], axis=1
    )
    return 4 * points * first - 2 * (points**2 * plain + second)


def _changes(points: Array, matrix: Array, slope: Array | None, vector: Array) -> Array:
    """The products with a vector of a component's derivatives, as columns."""
    whole = (matrix @ vector)[:, None]
    if slope is None:
        return whole
    return xp.concatenate([_along_axes(slope, points, vector), whole], axis=1)


def _precision(covariance: Array, flat: Array) -> tuple[Array, Array]:
    """P, and half of log |V| + log |FᵀV⁻¹F|."""
    lower = cholesky(covariance)
    inverse, half_log_det = invert(lower, exact=False), xp.log(xp.diag(lower)).sum()
    if not flat.shape[1]:
        return squared(inverse), half_log_det
    span, upper = xp.linalg.qr(inverse @ flat)
    lost = span.T @ inverse
    return squared(inverse) - lost.T @ lost, half_log_det + xp.log(xp.abs(xp.diag(upper))).sum()


def curvature(
    components: Sequence[Component],
    flat: Array,
    y: Array,
    weight: Array,
    noise: Array,
    error_variance: Array,
) -> Curvature:
    """The evidence of rows whose noise is `noise` plus their own. A weight may be zero."""
    total, ones = noise + error_variance, np.ones(len(y))
    scale, share = xp.sqrt(weight / total), noise / total
    matrices = [_matrices(component, scale) for component in components]
    covariance = sum((matrix for matrix, _ in matrices), start=xp.eye(len(y)))
    precision, half_log_det = _precision(covariance, flat * scale[:, None])
    alpha, left = precision @ (scale * y), xp.diag(precision)
    changes, traces = [], []
    for (_, points, _), (matrix, slope) in zip(components, matrices, strict=True):
        changes.append(_changes(points, matrix, slope, alpha))
        traces.append(
            _changes(points, precision * matrix, None if slope is None else precision * slope, ones)
        )
    # A row of weight w is one row with 1/w of the noise, and w - 1 contrasts of noise alone.
    change = xp.concatenate([*changes, (share * alpha)[:, None]], axis=1)
    trace = xp.concatenate([*traces, (share * (left + weight - 1))[:, None]], axis=1)
    constant = (weight.sum() - flat.shape[1]) * np.log(2 * np.pi)
    return Curvature(
        value=-0.5 * (constant + weight @ xp.log(total) + alpha @ (scale * y)) - half_log_det,
        gradient=0.5 * (alpha @ change - ones @ trace),
        information=0.5 * change.T @ (precision @ change),
        residuals=alpha / scale,
        effective_size=len(y) - left.sum(),
        error=EPSILON * (left @ xp.diag(covariance)),
    )
