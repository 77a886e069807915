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

from jbayes._runtime import linalg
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
    """What a patch adds, where C = LLᵀ is its covariance, P its precision and R its columns."""

    diagonal: Array  # of L
    precision: Array
    pulls: Array  # PR
    traces: Array  # tr(P ∂C), for each layer of the tables or for each change
    pushes: Array  # ∂C·PR, likewise: (column, row, change)


def _by_layer(tables: Tables, patch: tuple[Array, Array, Array]) -> _Terms:
    position, columns, noise = patch
    (size, width), joint = columns.shape, tables.within(position)
    covariance = joint @ tables.values + np.eye(size) * noise[None, :]
    # Differences between rows are free of the patch's level.
    lower = jax.lax.linalg.cholesky(jnp.diff(jnp.diff(covariance).T), symmetrize_input=False)
    root = jax.scipy.linalg.solve_triangular(lower, np.diff(np.eye(size)).T, lower=True)
    precision = root.T @ root
    pulls = precision @ columns
    traces = precision.ravel() @ joint.reshape(size**2, -1)
    pushes = (pulls.T @ joint.reshape(size, -1)).reshape(width, size, -1)
    return _Terms(lower.ravel()[::size], precision, pulls, traces, pushes)


@kernel(shuffles=True)
def _all_by_layer(tables: Tables, position: Array, columns: Array, noise: Array) -> _Terms:
    return jax.lax.map(functools.partial(_by_layer, tables), (position, columns, noise))


def _terms(patches: Patches, tables: Tables, noise: Array, noise_changes: Array) -> _Terms:
    """The terms of every patch for each change, in NumPy."""
    variances, own = (patches.noise_shapes @ one for one in (noise, noise_changes.T))
    found = _all_by_layer(tables, *patches[:2], variances + patches.error_variance)
    terms = jax.device_get(found)
    traces = np.einsum("bl,lp->bp", terms.traces, tables.changes)
    return terms._replace(
        traces=traces + np.einsum("bii,bip->bp", terms.precision, own),
        pushes=terms.pushes @ tables.changes + terms.pulls.mT[..., None] * own[:, None],
    )


def _dense_precision(given: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """That of each dense weight. No patch can tell a flat constant, so none is left quite flat."""
    least = (columns[..., 1:] ** 2).mean(axis=(0, 1)) / (_VAGUE**2 * columns[..., 0].var())
    return np.where(given > 0, given, np.where(least > 0, least, 1))


@np.errstate(all="ignore")  # as in JAX: a search steps back from a point that gives NaN
def evidence(
    patches: Patches, share: np.ndarray, given: Coefficients, changes: Coefficients
) -> tuple[Array, Array, Array]:
    """The log evidence, up to a constant; its gradient; and its average information.

    Each patch counts for its `share`. Products are taken patch by patch, which keeps BLAS to one
    thread.
    """
    patches, given, changes = jax.device_get((patches, given, changes))
    (axes, scales), columns = patches.position.shape[2:], np.asarray(patches.columns)
    (fields, own), (shifts, moves) = (
        stencils.parts(np.asarray(one.precision), axes, scales) for one in (given, changes)
    )
    terms = _terms(patches, Tables.of(fields, shifts, axes), given.noise, changes.noise)
    own, weighted = _dense_precision(own, columns), terms.pulls * share[:, None, None]

    gram = (weighted.mT @ columns).sum(axis=0)
    lower = linalg.cholesky(gram[1:, 1:] + np.diag(own))
    spread = linalg.squared(linalg.invert(lower, exact=False))
    mean = spread @ gram[1:, 0]
    left = np.append(1.0, -mean)  # the columns times this are the residuals
    value = 2 * share @ np.log(terms.diagonal).sum(axis=1) + left @ gram[0]
    value += np.log(np.diag(lower) ** 2 / own).sum()

    second = np.outer(left, left) + np.pad(spread, (1, 0))
    slope = share @ terms.traces - np.einsum("bim,bmip->p", weighted @ second, terms.pushes)
    slope += moves @ (np.diag(second)[1:] - 1 / own)
    pushes, pulls = np.einsum("m,bmip->bip", left, terms.pushes), moves * mean[None, :]
    curvature = np.einsum("b,bpq->pq", share, pushes.mT @ (terms.precision @ pushes))
    curvature += pulls @ (np.diag(1 / own) - spread) @ pulls.T
    return -value / 2, -slope / 2, curvature / 2
