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

from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array
from jbayes._solvers.lattice import stencils
from jbayes._solvers.lattice.lags import Tables
from jbayes._solvers.lattice.local import Design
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
def patches_of(design: Design, X: Array, y: Array, error_variance: Array) -> Patches:
    """The patches with these rows."""
    local = design.at(points := X.reshape(y.size, -1))
    columns = jnp.concatenate([(y.ravel() - local.offset)[None], local.dense])
    parts = design.lattice.position(points), columns, noise_shapes(local)
    position, columns, shapes = (part.T.reshape(*y.shape, -1) for part in parts)
    position = jnp.stack([position / stride for stride in design.lattice.meshes.strides], axis=-1)
    corner = jnp.floor(position.min(axis=1, keepdims=True) - 0.5)
    return Patches(position - corner, columns - columns[:, :1], shapes, error_variance)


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


def _dense_precision(given: Array, columns: Array) -> Array:
    """That of each dense weight. No patch can tell a flat constant, so none is left quite flat."""
    least = (columns[..., 1:] ** 2).mean(axis=(0, 1)) / (_VAGUE**2 * columns[..., 0].var())
    return jnp.where(given > 0, given, jnp.where(least > 0, least, 1))


@kernel(shuffles=True)
def evidence(
    patches: Patches, share: Array, given: Coefficients, changes: Coefficients
) -> tuple[Array, Array, Array]:
    """The log evidence, up to a constant; its gradient; and its average information.

    Each patch counts for its `share`.
    """
    axes, scales = patches.position.shape[2:]
    (fields, own), (shifts, moves) = (
        stencils.parts(one.precision, axes, scales) for one in (given, changes)
    )
    tables = Tables.of(fields, shifts, axes)
    terms = jax.lax.map(functools.partial(_terms, tables, given.noise, changes.noise), patches)
    own, weighted = _dense_precision(own, patches.columns), terms.pulls * share[:, None, None]

    gram = jnp.einsum("bim,bin->mn", weighted, patches.columns)
    lower = jnp.linalg.cholesky(gram[1:, 1:] + jnp.diag(own))
    spread = jax.scipy.linalg.cho_solve((lower, True), jnp.eye(len(own)))
    mean = spread @ gram[1:, 0]
    left = jnp.append(1.0, -mean)  # the columns times this are the residuals
    value = share @ terms.log_determinant + left @ gram[0]
    value += jnp.log(jnp.diag(lower) ** 2 / own).sum()

    second = jnp.outer(left, left) + jnp.pad(spread, (1, 0))
    slope = share @ terms.traces - jnp.einsum("bim,bmip->p", weighted @ second, terms.pushes)
    slope += moves @ (jnp.diag(second)[1:] - 1 / own)
    pushes, pulls = jnp.einsum("m,bmip->bip", left, terms.pushes), moves * mean[None, :]
    curvature = jnp.einsum("bip,biq->pq", pushes * share[:, None, None], terms.precision @ pushes)
    curvature += pulls @ (jnp.diag(1 / own) - spread) @ pulls.T
    return -value / 2, -slope / 2, curvature / 2
