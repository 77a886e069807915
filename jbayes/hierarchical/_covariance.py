"""The covariance of a group's coefficients: what the user said of it, and where to start."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jbayes._model import defaults
from jbayes._parameters.learn import Learn, as_hyperparameter, is_learned
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_finite, require
from jbayes._runtime.trees import Array, is_traced, namespace
from jbayes.hierarchical._blocks import Blocks, triangle
from jbayes.hierarchical._problem import Values
from jbayes.hierarchical._unknowns import (
    Correlation,
    Root,
    Unknown,
    anywhere,
    is_plain,
    positive,
    require_unbounded,
)

_ENOUGH_GROUPS = 2000


class Start(NamedTuple):
    """Rough sizes. Scales are those of the orthonormal varying features."""

    mean_square: float  # of y, beyond what the flat features explain
    noise: float
    error: float  # of a typical group's own estimate
    scale: np.ndarray
    groups: int
    freedom: float  # within groups


def rough_sizes(blocks: Blocks, within: np.ndarray, y: Array) -> Start:
    """Sizes from fitting each group alone. Medians ignore groups too small to fit well."""
    ranks, order = np.count_nonzero(np.diagonal(blocks.upper), axis=1), len(blocks.upper)
    mean_square, freedom = float(y @ y) / len(y) or 1.0, float(len(y) - ranks.sum())
    noise = within[-1, -1] ** 2 / (freedom - len(within) + 1) if freedom >= len(within) else 0
    noise = noise if noise > 1e-20 * mean_square else mean_square / 2
    seen = np.flatnonzero(ranks)
    upper, carried = (
        x.transpose(2, 0, 1) for x in blocks.take(seen[:: 1 + len(seen) // _ENOUGH_GROUPS])
    )
    alone = np.linalg.solve(upper.mT @ upper + 1e-6 * np.eye(order), upper.mT @ carried[..., -1:])
    square = (1.5 * np.median(abs(alone[..., 0]), axis=0)) ** 2
    error = np.sqrt(noise * len(seen) / len(y))
    return Start(mean_square, noise, error, np.sqrt(square + 0.1 * error**2), len(seen), freedom)


def restarts(first: Array, found: Array, start: Start) -> list[Array]:
    """Further starts for a root, if a search from `first` ended on a boundary or far away.

    The evidence can have several peaks there, and steps scaled for the old start are too coarse.
    """
    stretch = np.linalg.svd(np.linalg.solve(first, found), compute_uv=False)
    if stretch.min() > 0.2 and stretch.max() < 5:
        return []
    floors = (size * start.error * np.eye(len(first)) for size in (0.3, 3))
    return [triangle(np.hstack([found, floor])).T for floor in floors] + [5 * first]


def read_scale(value: Any, order: int) -> Any:
    scale = as_hyperparameter(value, "scale", rank=1, or_zero=True)
    shapes = (
        [np.shape(x) for x in (scale.initial, scale.low, scale.high)]
        if is_learned(scale)
        else [scale.shape]
    )
    shapes += [tuple(value.shape())] if hasattr(value, "log_prob") else []
    for shape in set(shapes) - {(), (1,), (order,)}:
        raise InputError(
            f"scale has shape {shape} but varying has {order} feature(s); give one value for all, "
            "or one for each."
        )
    return scale if is_learned(scale) else namespace(scale).broadcast_to(scale, (order,))


def read_correlation(value: Any, order: int) -> Any:
    """None to learn it, a NumPyro distribution, or else its Cholesky factor."""
    if value is None or isinstance(value, Learn):
        require_unbounded(value, "correlation")
        return None
    if hasattr(value, "log_prob"):
        if tuple(value.shape()) != (order, order) and (value.shape() or order != 2):
            raise InputError(
                f"correlation must be over {order} × {order} matrices, such as LKJ({order})."
            )
        return value
    matrix, identity = as_finite(value, "correlation", rank=2), np.eye(order)
    if matrix.ndim == 0:
        matrix = identity + matrix * (1 - identity)
    if matrix.shape != identity.shape:
        raise InputError(
            f"correlation has shape {matrix.shape}; pass a number or a {order} × {order} matrix."
        )
    if is_traced(matrix):
        return jnp.linalg.cholesky(matrix)
    values, vectors = np.linalg.eigh(matrix)
    valid = np.allclose(matrix, matrix.T) & np.allclose(np.diag(matrix), 1) & (values > -1e-9)
    require(
        valid, "correlation must be symmetric and positive semi-definite, with a diagonal of 1."
    )
    return vectors * np.sqrt(np.maximum(values, 0))


class _Under(Unknown):
    """The Cholesky factor of a correlation that has a NumPyro distribution, in any of its forms."""

    inner: Any

    @property
    def size(self) -> int:
        return self.inner.size

    def read(self, u: Array) -> tuple[Array, Array]:
        from numpyro.distributions import constraints

        value, log_prior = self.inner.read(u)
        if value.ndim == 0:
            return jnp.array([[1.0, 0.0], [value, jnp.sqrt(1 - value**2)]]), log_prior
        is_factor = self.inner.hyperprior.support is constraints.corr_cholesky
        return value if is_factor else jnp.linalg.cholesky(value), log_prior


def covariance_spec(given: Values, start: Start, frame: np.ndarray, *, sampling: bool) -> Values:
    """What the user gives is in the user's coordinates. If nothing, the orthonormal ones serve.

    In those, the defaults do not depend on the origin or the units of X.
    """
    scale, correlation, order = given["scale"], given["correlation"], len(frame)
    information = 1 + start.groups / 2
    untouched = correlation is None and is_plain(scale) and scale.initial is None
    if untouched and not sampling:
        return {"root": Root(np.array(information), np.diag(start.scale))}
    frame = np.eye(order) if untouched else frame
    unit = np.sqrt(start.mean_square) * np.linalg.norm(frame, axis=1)
    if correlation is None:
        correlation = (
            Correlation(np.array(information / 2), order, sampling)
            if order > 1
            else np.ones((1, 1))
        )
    elif hasattr(correlation, "log_prob"):
        centre = np.eye(order) if correlation.shape() else 0.0
        correlation = _Under(np.array(information / 2), anywhere(correlation, centre, 1.0, 1))
    # Uncorrelated coefficients cannot cancel, so each starts small enough to stand alone.
    inverse = np.linalg.inv(frame)
    sizes = (
        np.linalg.norm(frame * start.scale, axis=1)
        if isinstance(correlation, Unknown)
        else start.scale / np.linalg.norm(inverse, axis=0)
    )
    default = defaults.for_scale(unit) if sampling else None
    return {
        "scale": positive(scale, sizes, information, default, 1),
        "correlation": correlation,
        "frame": inverse,
    }


def scale_and_correlation(root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From square roots of covariances, (..., q, q). A constant is correlated with nothing."""
    scale = np.linalg.norm(root, axis=-1)
    rows = root / np.where(scale > 0, scale, 1)[..., None]
    return scale, np.where(np.eye(root.shape[-1], dtype=bool), 1, np.clip(rows @ rows.mT, -1, 1))
