"""Triangular factors, and products that skip their zeros."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from jbayes._runtime import linalg
from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array, add_up, in_trace
from jbayes._solvers.dense.deflation import Deflation
from jbayes.basis._sites import column_sums

# Matrix products on narrower pieces than this lose more speed than skipping zeros gains.
_PANEL = 256
_MOST_PANELS = 8
# Matrix units work on tiles, and waste the part of one that hangs over an edge.
_ALIGNMENT = 32


def panels(size: int) -> list[slice]:
    """Runs of rows that cover a lower triangle with little of the upper one."""
    count = min(max((size + _PANEL // 8) // _PANEL, 1), _MOST_PANELS)
    starts = np.arange(count) * size // (count * _ALIGNMENT) * _ALIGNMENT
    return [slice(*ends) for ends in itertools.pairwise([*starts.tolist(), size])]


def lower_blocks(size: int) -> list[tuple[slice, slice]]:
    """The rows and columns of blocks that cover a lower triangle, row by row."""
    runs = panels(size)
    return [(rows, columns) for k, rows in enumerate(runs) for columns in runs[: k + 1]]


def squared_norms(root: Array | Deflation, vectors: Array, *, triangular: bool) -> Array:
    """‖root · v‖² for each column v."""
    if isinstance(root, Deflation):
        return root.squared_norms(vectors)
    if not (triangular and in_trace()):
        return column_sums((root @ vectors) ** 2)
    runs = panels(len(root))

    def part(rows: slice, count: int) -> Array:
        # With the new product first, a GPU adds the sum so far as it multiplies.
        products = (root[rows, run] @ vectors[run] for run in runs[:count])
        return column_sums(functools.reduce(lambda so_far, new: new + so_far, products) ** 2)

    return add_up(part(rows, k + 1) for k, rows in enumerate(runs))


def compress(*roots: Array) -> Array:
    """A matrix, no taller than wide, with the Gram matrix of all the given rows together."""
    rows = xp.concatenate(roots)
    return rows if len(rows) <= rows.shape[1] else xp.linalg.qr(rows, mode="r")


def _factorise(gram: Array | None, root: Array | None, log_scale: Array, ridge: Array) -> Array:
    scale = xp.exp(log_scale)
    if root is None:
        assert gram is not None
        lower = linalg.cholesky(scale[:, None] * gram * scale[None, :] + xp.diag(ridge))
        return xp.where(xp.isfinite(lower[-1, -1]), lower, -xp.eye(len(lower)))
    upper = compress(root * scale[None, :], xp.diag(xp.sqrt(ridge)))
    return upper.T * xp.where(xp.diag(upper) < 0, -1.0, 1.0)[None, :]


_differentiable = jax.custom_jvp(_factorise)


def factorise(gram: Array | None, root: Array | None, log_scale: Array, ridge: Array) -> Array:
    """The Cholesky factor of D · gram · D + diag(ridge), with D = diag(exp(log_scale)).

    Given a `root` of the Gram matrix it uses QR, and loses half as many digits. Failure gives -I:
    its logarithm is NaN, yet it spoils no derivative once a fallback has replaced it.
    """
    return (_differentiable if in_trace() else _factorise)(gram, root, log_scale, ridge)


@_differentiable.defjvp
def _factorise_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    # The data's derivative travels in the Gram matrix, as a singular root has none. The scale's
    # is moved onto the ridge, by A = D (gram + ridge / D²) D, where it loses no digits.
    _, _, log_scale, ridge = primals
    gram_dot, _, log_scale_dot, ridge_dot = tangents
    lower, scale = factorise(*primals), jnp.exp(log_scale)
    change = scale[:, None] * gram_dot * scale[None, :] + jnp.diag(
        ridge_dot - 2 * log_scale_dot * ridge
    )
    inner = solve_triangular(lower, solve_triangular(lower, change, lower=True).T, lower=True)
    halved = jnp.tril(inner) - jnp.diag(jnp.diag(inner)) / 2
    return lower, log_scale_dot[:, None] * lower + lower @ halved
