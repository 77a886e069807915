"""The evidence of small patches of rows, which costs the same however large the lattice is.

A patch is a small dense normal under the fields' stationary covariances, with a level of its own
that is integrated out. The patches share the dense weights, and their log densities are added as
if they were independent. That is a composite likelihood: its gradient has mean zero at the true
hyperparameters, whichever rows are chosen.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # which loads `scipy.linalg` on first use

from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array
from jbayes._solvers.lattice import stencils
from jbayes._solvers.lattice.lags import Tables
from jbayes._solvers.lattice.local import Design, Features
from jbayes._solvers.lattice.rows import noise_shapes
from jbayes._solvers.lattice.stencils import Coefficients

# A flat weight may move y by this many of its standard deviations.
_VAGUE = 1e3


class Patches(NamedTuple):
    """Patches of rows, all of one size. Each array starts with the axes (patch, row)."""

    position: Array  # as for `Tables.within`
    columns: Array  # y, then the dense features, each less its value in the first row
    noise_shapes: Array
    error_variance: Array


@kernel()
def patches_of(design: Design | Features, X: Array, y: Array, error_variance: Array) -> Patches:
    """The patches with these rows. Given `Features`, it compiles once for meshes of any size."""
    features = design.features
    local = features.at(points := X.reshape(y.size, -1))
    columns = jnp.concatenate([(y.ravel() - local.offset)[None], local.dense])
    parts = features.position(points), columns, noise_shapes(local)
    position, values, shapes = (part.T.reshape(*y.shape, -1) for part in parts)
    position = position[..., None] / features.strides[None, None, None]
    corner = jnp.floor(position.min(axis=1, keepdims=True) - 0.5)
    return Patches(position - corner, values - values[:, :1], shapes, error_variance)


class _Terms(NamedTuple):
    """What a patch adds, where C is its covariance, P its precision and R its columns."""

    log_determinant: Array
    precision: Array
    pulls: Array  # PR
    traces: Array  # tr(P ∂C), for each change
    pushes: Array  # ∂C·PR: (column, row, change)


def _terms(tables: Tables, noise: Array, noise_changes: Array, patch: Patches) -> _Terms:
    (size, width), joint = patch.columns.shape, tables.within(patch.position)
    covariance = joint @ tables.values + jnp.diag(patch.noise_shapes @ noise + patch.error_variance)
    # Differences between rows are free of the patch's level.
    lower = jnp.linalg.cholesky(jnp.diff(jnp.diff(covariance).T), symmetrize_input=False)
    root = jax.scipy.linalg.solve_triangular(lower, np.diff(np.eye(size)).T, lower=True)
    precision, own = root.T @ root, patch.noise_shapes @ noise_changes.T
    pulls = precision @ patch.columns
    traces = precision.ravel() @ joint.reshape(size**2, -1) @ tables.changes
    pushes = (pulls.T @ joint.reshape(size, -1)).reshape(width, size, -1) @ tables.changes
    return _Terms(
        2 * jnp.log(jnp.diag(lower)).sum(),
        precision,
        pulls,
        traces + jnp.diag(precision) @ own,
        pushes + pulls.T[:, :, None] * own[None],
    )


@kernel(shuffles=True)
def _all_terms(tables: Tables, noise: Array, noise_changes: Array, patches: Patches) -> _Terms:
    return jax.lax.map(functools.partial(_terms, tables, noise, noise_changes), patches)


def _dense_precision(given: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """That of each dense weight. No patch can tell a flat constant, so none is left quite flat."""
    least = (columns[..., 1:] ** 2).mean(axis=(0, 1)) / (_VAGUE**2 * columns[..., 0].var())
    return np.where(given > 0, given, np.where(least > 0, least, 1))


def _inverse(matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverse of a matrix and its log determinant: NaN unless it is positive definite."""
    try:
        lower = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan), np.nan
    root = scipy.linalg.solve_triangular(lower, np.eye(len(lower)), lower=True, check_finite=False)
    return root.T @ root, 2 * np.log(np.diag(lower)).sum()


@np.errstate(all="ignore")  # as in JAX: a search steps back from a point that gives NaN
def evidence(
    patches: Patches, share: np.ndarray, given: Coefficients, changes: Coefficients
) -> tuple[Array, Array, Array]:
    """The log evidence, up to a constant; its gradient; and its average information.

    Each patch counts for its `share`. Only the patches' own terms are worth compiling.
    """
    (axes, scales), columns = patches.position.shape[2:], np.asarray(patches.columns)
    (fields, own), (shifts, moves) = (
        stencils.parts(np.asarray(one.precision), axes, scales) for one in (given, changes)
    )
    tables = Tables.of(fields, shifts, axes)
    terms = jax.device_get(_all_terms(tables, given.noise, changes.noise, patches))
    own, weighted = _dense_precision(own, columns), terms.pulls * share[:, None, None]

    gram = np.tensordot(weighted, columns, ((0, 1), (0, 1)))
    spread, log_determinant = _inverse(gram[1:, 1:] + np.diag(own))
    mean = spread @ gram[1:, 0]
    left = np.append(1.0, -mean)  # the columns times this are the residuals
    value = share @ terms.log_determinant + left @ gram[0] + log_determinant - np.log(own).sum()

    second = np.outer(left, left) + np.pad(spread, (1, 0))
    slope = share @ terms.traces - np.tensordot((weighted @ second).mT, terms.pushes, 3)
    slope += moves @ (np.diag(second)[1:] - 1 / own)
    pushes, pulls = np.einsum("m,bmip->bip", left, terms.pushes), moves * mean[None, :]
    curvature = np.tensordot(
        pushes * share[:, None, None], terms.precision @ pushes, ((0, 1), (0, 1))
    )
    curvature += pulls @ (np.diag(1 / own) - spread) @ pulls.T
    return -value / 2, -slope / 2, curvature / 2
