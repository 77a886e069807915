"""The covariance functions that a `Process` adds up, each with its derivatives.

Points have shape (..., count, d), in the frame of the process. Hyperparameters are unconstrained.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array

# The step of the central difference that differentiates a metric, which is a tiny matrix.
_STEP = 1e-5
# Over more columns than this, distances come from a matrix product.
_FEW_COLUMNS = 3
# Points closer than this many lengthscales coincide.
_COINCIDENT = 1e-7
# The symmetric 2 × 2 matrices with no trace, flattened.
_TILTS = np.array([[1.0, 0, 0, -1], [0, 1, 1, 0]])


class Covariance(NamedTuple):
    """Covariances Kᵢⱼ between two sets of points."""

    values: Array  # (..., i, j)
    # From weights wᵢⱼ to Σⱼ wᵢⱼ ∂Kᵢⱼ/∂θ, of shape (..., i, hyperparameters).
    tangents: Callable[[Array], Array]


def _transposed(matrices: Array) -> Array:
    return xp.swapaxes(matrices, -1, -2)


def squared_distances(a: Array, b: Array) -> Array:
    """Between each point of `a` and each of `b`."""
    if a.shape[-1] <= _FEW_COLUMNS:
        gaps = ((a[..., :, None, k] - b[..., None, :, k]) ** 2 for k in range(a.shape[-1]))
        return functools.reduce(xp.add, gaps)
    lengths = (a * a).sum(axis=-1)[..., :, None] + (b * b).sum(axis=-1)[..., None, :]
    square = lengths - 2 * a @ _transposed(b)
    return xp.where(square > 1e-14 * lengths, square, 0)


def shape_count(axes: int, *, sphere: bool = False, sheared: bool = False) -> int:
    """The number of hyperparameters that make a lengthscale differ by direction."""
    return {1: 0, 2: 2}.get(axes, axes - sphere + sheared * math.comb(axes, 2))


def metric_root(lengths: Array, axes: int) -> Array:
    """The matrix that divides steps, which are rows, by their lengthscales.

    `lengths` is a log lengthscale, and then its `shape_count` departures. In a plane they are the
    entries of a matrix logarithm, so no direction is special. Otherwise each axis has one, but for
    x and y of a sphere, which share the last. Any further ones shear each pair of axes.
    """
    scale, shape = xp.exp(-lengths[..., :1, None]), lengths[..., 1:, None]
    identity = np.eye(axes).reshape((1,) * (lengths.ndim - 1) + (axes, axes))
    if axes == 1:
        return scale * identity
    if axes == 2:
        size = xp.sqrt((shape**2).sum(axis=-2, keepdims=True) + 1e-30)
        tilt = (lengths[..., 1:] @ _TILTS).reshape(*lengths.shape[:-1], 2, 2)
        return scale * (xp.cosh(size) * identity + xp.sinh(size) / size * tilt)
    own = shape[..., np.arange(axes).clip(max=shape.shape[-2] - 1), :]
    if shape.shape[-2] > axes:
        below = np.eye(axes**2)[np.flatnonzero(np.tri(axes, k=-1))]
        identity = identity + (lengths[..., 1 + axes :] @ below).reshape(*own.shape[:-1], axes)
    return scale * xp.exp(-own) * identity


def metric_slopes(lengths: Array, axes: int) -> Array:
    """The derivative by each of `lengths` of the metric, which is the root times its transpose."""
    rows, columns = np.indices((axes, axes)).reshape(2, -1)
    return _slopes_at(lengths, axes, rows, columns).reshape(-1, axes, axes)


def _slopes_at(lengths: Array, axes: int, rows: np.ndarray, columns: np.ndarray) -> Array:
    steps = _STEP * np.eye(len(lengths))
    roots = metric_root(lengths[None, None, :] + np.stack([steps, -steps]), axes)
    ahead, behind = xp.einsum("spki,spki->spk", roots[:, :, rows], roots[:, :, columns])
    return (ahead - behind) / (2 * _STEP)


def lengths_of(name: str, parameters: Array) -> Array:
    """The `lengths` of a Matérn component, or of the drift of a season."""
    return parameters[3 if name in SEASONS else 1 :]


def correlation_of(square: Array, nu: float) -> tuple[Array, Callable[[], Array]]:
    """The correlation, and its derivative by the squared distance."""
    z = xp.sqrt(2 * nu * square + 1e-300)  # at zero the root has no derivative
    decay = xp.exp(-z)
    if nu == 0.5:
        return decay, lambda: -0.5 * decay / xp.where(z > _COINCIDENT, z, np.inf)
    once = (1 + z) * decay
    return (
        (once, lambda: -1.5 * decay)
        if nu == 1.5
        else (
            once + (5 / 3) * square * decay,
            lambda: (-5 / 6) * once,
        )
    )


def matern(nu: float, parameters: Array, a: Array, b: Array) -> Covariance:
    """The parameters are the log variance, and then the `lengths` of `metric_root`."""
    axes, variance, lengths = a.shape[-1], xp.exp(parameters[0]), parameters[1:]
    root = metric_root(lengths, axes)
    correlation, slope = correlation_of(squared_distances(a @ root, b @ root), nu)
    values = variance * correlation

    @functools.cache
    def terms() -> tuple[Array, ...]:
        # (a - b)ᵀM(a - b) is expanded, so that one matrix product serves every hyperparameter.
        is_full = axes == 2 or len(lengths) > axes + 1
        i, j = np.triu_indices(axes) if is_full else np.diag_indices(axes)
        table = (variance * _slopes_at(lengths, axes, i, j) * np.where(i == j, 1.0, 2.0)[None]).T
        left, right = (points - b.mean(axis=-2, keepdims=True) for points in (a, b))
        moments = [xp.ones_like(b[..., :1]), right, right[..., i] * right[..., j]]
        return i, j, table, left[..., i], left[..., j], xp.concatenate(moments, axis=-1), slope()

    def tangents(weights: Array) -> Array:
        i, j, table, first, second, moments, slopes = terms()
        total, linear, square = xp.split((weights * slopes) @ moments, [1, 1 + axes], axis=-1)
        steps = first * (second * total - linear[..., j]) - second * linear[..., i] + square
        return xp.concatenate([row_sums(weights, values), steps @ table], axis=-1)

    return Covariance(values, tangents)


def season(parameters: Array, a: Array, b: Array, clock: int = 0) -> Covariance:
    """Waves of one period along the axis `clock`, whose shape drifts as a Matérn 3/2 process does.

    The parameters are the log variance, the log period, the logit of the ratio ρ of each harmonic's
    variance to the one before, and the `lengths` of the drift.
    """
    drift = matern(1.5, xp.concatenate([parameters[:1], parameters[3:]]), a, b)
    (period, odds), a, b = xp.exp(parameters[1:3]), a[..., :, None, clock], b[..., None, :, clock]
    (sine_a, cosine_a), (sine_b, cosine_b) = (
        (xp.sin(turn := 2 * math.pi / period * x), xp.cos(turn)) for x in (a, b)
    )
    ratio, cosine = odds / (1 + odds), cosine_a * cosine_b + sine_a * sine_b
    # The sum over harmonics k of (1 - ρ) ρᵏ⁻¹ cos kφ.
    inverse = 1 / (1 + ratio**2 - 2 * ratio * cosine)
    waves = (1 - ratio) * (cosine - ratio) * inverse

    @functools.cache
    def slopes() -> list[Array]:
        phase, sine = 2 * math.pi / period * (a - b), sine_a * cosine_b - cosine_a * sine_b
        by_period = (1 - ratio) * (1 - ratio**2) * inverse**2 * sine * phase
        by_ratio = (2 * ratio - 1 - cosine - 2 * waves * (ratio - cosine)) * inverse
        return [drift.values * part for part in (by_period, ratio * (1 - ratio) * by_ratio)]

    def tangents(weights: Array) -> Array:
        by_drift, by_shape = (
            drift.tangents(weights * waves),
            [row_sums(weights, k) for k in slopes()],
        )
        return xp.concatenate([by_drift[..., :1], *by_shape, by_drift[..., 1:]], axis=-1)

    return Covariance(waves * drift.values, tangents)


def linear(parameters: Array, a: Array, b: Array) -> Covariance:
    """Independent slopes along the columns. The parameter is the log of their total variance."""
    values = xp.exp(parameters[0]) / a.shape[-1] * a @ _transposed(b)
    return Covariance(values, lambda weights: row_sums(weights, values))


def row_sums(weights: Array, values: Array) -> Array:
    """Σⱼ wᵢⱼ vᵢⱼ, with a last axis of length 1."""
    return xp.einsum("...ij,...ij->...i", xp.broadcast_to(weights, values.shape), values)[..., None]


# The Matérn smoothness ν of each component that has one.
SMOOTHNESS = {"broad": 2.5, "further": 2.5, "smooth": 2.5, "rough": 0.5}
# A series may have two seasons, such as a day and a week.
SEASONS = ("season", "second_season")
# The components by name. Fields scale those that are `SCALED`.
COMPONENTS: dict[str, Callable[..., Covariance]] = {
    "trend": linear,
    **{name: functools.partial(matern, nu) for name, nu in SMOOTHNESS.items()},
    **dict.fromkeys(SEASONS, season),
}
SCALED = ("smooth", "rough", *SEASONS)
