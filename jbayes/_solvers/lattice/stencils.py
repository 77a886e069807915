"""The prior's sparse matrices, from a few stencils: away from the edges, all rows are alike."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._model.model import Model
from jbayes._runtime.host import on_host
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array
from jbayes._solvers.lattice.local import Terms, bubble_variances
from jbayes._solvers.lattice.pattern import Pattern, number, window
from jbayes.basis._lattice import FEWEST_NODES

# With less noise than this, beside the geometric mean of the lattice's variance and the part of it
# that lies between nodes, a row's leverage would lose all its digits.
_LEAST_NOISE = 1e-5


class Coefficients(NamedTuple):
    """All that the hyperparameters decide. A stencil is a row of a matrix, in its 5 × 5 window."""

    precision: Array  # the stencil of Q for each kind of unknown
    noise: Array  # the variance of the noise, then that of each bubble


def _stencils(matrices: Array, axes: int) -> Array:
    """The rows of matrices over the smallest mesh, each in the window around its own node."""
    nodes = window(axes, 0, FEWEST_NODES - 1)
    others = nodes[:, :, None] + window(axes, -2, 2)[:, None, :]
    inside = ((others >= 0) & (others < FEWEST_NODES)).all(axis=0)
    columns = np.where(inside, number(others, (FEWEST_NODES,) * axes), 0)
    picked = matrices[:, np.arange(len(columns))[:, None], columns]
    return (picked * inside.astype(float)[None]).reshape(-1, 5**axes)


@kernel()
def coefficients(model: Model) -> Coefficients:
    """The coefficients of a model whose hyperparameters are all numbers."""
    _, lattice, prior, dense = Terms.of(model)
    axes, (flat, proper) = len(lattice.reads), dense.directions()
    # A weight that is held at zero has no feature, and any precision will do for it.
    log_variance = jnp.where(proper & jnp.isfinite(dense.log_variance()), dense.log_variance(), 0)
    own = jnp.outer(jnp.where(flat, 0, jnp.exp(-log_variance)), _centre(axes))
    bubbles = bubble_variances(prior, lattice)
    least = _LEAST_NOISE * jnp.sqrt(prior.variance.sum()) * jnp.sqrt(bubbles.max())
    return Coefficients(
        jnp.concatenate([_stencils(prior.precisions(lattice), axes), own]),
        jnp.append(least * (1 + (model.noise / least) ** 4) ** 0.25, bubbles),
    )


def coefficients_of(model: Model) -> Coefficients:
    """`coefficients`, on the host."""
    return on_host(coefficients, model)


def _centre(axes: int) -> Array:
    return (~window(axes, -2, 2).any(axis=0)).astype(float)


def made_proper(stencils: np.ndarray, axes: int) -> tuple[np.ndarray, int]:
    """Stencils with a precision of 1 for each flat weight, and the number of those."""
    flat = ~stencils.any(axis=1)
    return stencils + np.outer(flat, _centre(axes)), int(flat.sum())


def _halves(stencils: Array, pattern: Pattern) -> Array:
    return stencils[:, -pattern.half :] * np.r_[1.0, np.full(pattern.half - 1, 2.0)][None, :]


def entries(stencils: Array, kinds: Array, pattern: Pattern) -> Array:
    """A matrix at the entries of the pattern."""
    values = _halves(stencils, pattern)[kinds].ravel()
    return jnp.pad(values, (0, pattern.entries - len(values)))


def traces(stencils: Array, inverse: Array, kinds: Array, pattern: Pattern) -> Array:
    """The trace of `inverse` times each of several matrices."""
    rows = inverse[: pattern.size * pattern.half].reshape(-1, pattern.half)
    by_kind = jax.ops.segment_sum(rows, kinds, stencils.shape[1])
    return jax.vmap(lambda one: jnp.vdot(_halves(one, pattern), by_kind))(stencils)


def times(stencils: Array, vector: Array, kinds: Array, neighbours: Array) -> Array:
    """Each of several matrices times a vector: (unknowns, matrices)."""
    near = vector[neighbours]
    return jax.lax.map(lambda one: (one[kinds] * near).sum(axis=1), stencils).T


def parts(stencils: Array, axes: int, scales: int) -> tuple[Array, Array]:
    """The stencil of each mesh far from its edges, and the diagonal at the dense weights."""
    each = FEWEST_NODES**axes
    meshes, dense = jnp.split(stencils, [scales * each], axis=-2)
    return meshes[..., each // 2 :: each, :], dense[..., 5**axes // 2]
