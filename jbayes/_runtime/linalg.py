"""Factorisations: XLA's under a trace, and otherwise LAPACK's through SciPy.

Failure gives NaN on both, and raises nothing. LAPACK reads by columns, so it is handed the
transpose of each matrix, which needs no copy.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # which loads `scipy.linalg` on first use

from jbayes._runtime.backend import xp
from jbayes._runtime.device import on_cpu
from jbayes._runtime.trees import Array, in_trace

T = TypeVar("T")

# Up to this size XLA inverts a triangle directly. Above it, halving is faster.
_DIRECT_INVERSE = 320
# The same for the product of a triangle with its transpose.
_DIRECT_SQUARE = 900
# This many pivots share one logarithm. Their product cannot overflow.
_GROUP = 4


def batched(function: Callable[[Array], T], matrices: Array) -> T:
    """`function` of each of some matrices, inside a trace, where it factorises or solves.

    Before JAX 0.11.1 a CPU hands a batched factorisation to XLA's own threads and waits for them,
    so two at once can deadlock. There the matrices take turns.
    """
    if on_cpu() and jax.__version_info__ < (0, 11, 1):
        return jax.lax.map(function, matrices)
    return jax.vmap(function)(matrices)


def cholesky(matrix: Array) -> Array:
    """The lower Cholesky factor of a symmetric matrix."""
    if in_trace():
        return jax.lax.linalg.cholesky(jnp.asarray(matrix).T, symmetrize_input=False)
    upper, failed = scipy.linalg.lapack.dpotrf(matrix.T)
    return np.full(matrix.shape, np.nan) if failed else upper.T


def solve_lower(lower: Array, right: Array, *, transposed: bool = False) -> Array:
    """L⁻¹ times a vector or a matrix, or L⁻ᵀ times it."""
    if in_trace():
        return jax.scipy.linalg.solve_triangular(lower, right, lower=True, trans=int(transposed))
    if not right.size:
        return right
    columns = right.reshape(len(right), -1)
    solved = scipy.linalg.blas.dtrsm(1.0, lower.T, columns, trans_a=not transposed)
    return solved.reshape(right.shape)


def invert(lower: Array, *, exact: bool) -> Array:
    """The inverse of a lower triangle.

    Unless it must be `exact`, a method is used that is three times as fast, but that can lose as
    many digits as forming a Gram matrix does.
    """
    size, half = len(lower), len(lower) // 2
    if not (exact or in_trace()):
        upper, failed = scipy.linalg.lapack.dtrtri(lower.T)
        return np.full(lower.shape, np.nan) if failed else upper.T
    if exact or size <= _DIRECT_INVERSE:
        # Solving XL = I, and not LX = I, is what makes X accurate as a map of vectors.
        return solve_lower(lower, xp.eye(size), transposed=True).T
    top, bottom = invert(lower[:half, :half], exact=False), invert(lower[half:, half:], exact=False)
    corner = -bottom @ (lower[half:, :half] @ top)
    return jnp.block([[top, jnp.zeros((half, size - half))], [corner, bottom]])


def inverse_roots(matrices: Array) -> Array:
    """The inverse of the lower Cholesky factor of each of some symmetric matrices."""

    def of_one(matrix: Array) -> Array:
        return invert(cholesky(matrix), exact=False)

    return batched(of_one, matrices) if in_trace() else np.stack([of_one(m) for m in matrices])


def product(left: Array, right: Array) -> Array:
    """A matrix product between factorisations.

    NumPy and SciPy each bring a BLAS whose idle threads spin, so taking turns between the two
    halves the speed of both. This keeps to SciPy's.
    """
    if in_trace() or not (left.size and right.size):
        return left @ right
    (a, flip_a), (b, flip_b) = (
        (matrix, True) if matrix.flags.f_contiguous else (matrix.T, False)
        for matrix in map(np.asarray, (right, left))
    )
    return scipy.linalg.blas.dgemm(1.0, a, b, trans_a=flip_a, trans_b=flip_b).T


def squared(lower: Array) -> Array:
    """LᵀL for a lower triangle. Skipping the zeros and the symmetry saves most of the work."""
    if not in_trace():
        triangle = scipy.linalg.lapack.dlauum(lower.T)[0]
        whole = triangle + triangle.T
        np.fill_diagonal(whole, triangle.diagonal())
        return whole.T
    half = len(lower) // 2
    if len(lower) <= _DIRECT_SQUARE:
        return lower.T @ lower
    side, bottom = lower[half:, :half], lower[half:, half:]
    corner = bottom.T @ side
    return jnp.block(
        [[squared(lower[:half, :half]) + side.T @ side, corner.T], [corner, squared(bottom)]]
    )


def tridiagonal(matrix: Array) -> tuple[Array, Array]:
    """The diagonal and subdiagonal of QᵀAQ, where Q is orthogonal and fixes the first axis."""
    if in_trace():
        return jax.lax.linalg.tridiagonal(matrix, lower=True)[1:3]
    return scipy.linalg.lapack.dsytrd(matrix.T, lower=True, lwork=64 * len(matrix))[1:3]


def shifted_pivots(diagonal: Array, beside: Array, ratios: Array) -> tuple[Array, Array]:
    """The log determinant and the last pivot of I + ρT, for a tridiagonal T and each ratio ρ."""
    if in_trace():
        return _scanned_pivots(diagonal, beside, ratios)
    # All the matrices go to LAPACK as one. It stops at a pivot that is not positive.
    pivots, off = 1 + np.outer(ratios, diagonal), np.outer(ratios, np.append(beside, 0))
    done = 0
    while done < len(ratios):
        rest = pivots[done:].reshape(-1)
        links = off[done:].reshape(-1)[: max(rest.size - 1, 1)]
        rest[:], _, failed = scipy.linalg.lapack.dpttrf(rest, links)
        done += -(-failed // len(diagonal)) if failed else len(ratios)
    return np.log(pivots).sum(axis=1), pivots[:, -1]


def _scanned_pivots(diagonal: Array, beside: Array, ratios: Array) -> tuple[Array, Array]:
    def eliminate(carry: tuple[Array, Array], rows: Array) -> tuple[tuple[Array, Array], None]:
        (log_det, pivot), product = carry, jnp.ones(())
        for on, off in rows:
            pivot = 1 + ratios * (on - ratios * off**2 / pivot)
            product = product * pivot
        return (log_det + jnp.log(product), pivot), None

    # Rows of zeros in front change nothing.
    rows = jnp.stack([diagonal, jnp.pad(beside, (1, 0))], axis=1)
    groups = jnp.pad(rows, ((-len(rows) % _GROUP, 0), (0, 0))).reshape(-1, _GROUP, 2)
    first: tuple[Array, Array] = jnp.zeros_like(ratios), jnp.ones_like(ratios)
    return jax.lax.scan(eliminate, first, groups)[0]


def left_singular(matrix: Array) -> tuple[Array, Array]:
    """The left singular vectors and the singular values."""
    is_finite = xp.isfinite(matrix).all()
    left, values, _ = xp.linalg.svd(xp.where(is_finite, matrix, 0), full_matrices=False)
    return left, xp.where(is_finite, values, np.nan)
