"""The evidence along the ray on which all prior variances grow together.

With ρ the ratio of their common scale to the noise variance, one reduction of the statistics gives
the evidence at any ρ in O(M) operations.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jbayes._runtime.precision import EPSILON
from jbayes._runtime.trees import Array
from jbayes._solvers.dense.evidence import Reduced

_GROUP = 4

# From a vector of ratios to the log determinant and the penalised residual sum of squares at each.
Ray = Callable[[Array], tuple[Array, Array]]


def energies(reduced: Reduced) -> Array:
    """The squared length of each column, once the flat features are projected out."""
    if reduced.root is None:
        return jnp.maximum(jnp.diag(reduced.gram), 0)
    return (reduced.root**2).sum(axis=0)


def ray(reduced: Reduced, variances: Array) -> Ray:
    """The ray through the given prior variances of the proper weights."""
    scale = jnp.sqrt(variances)
    return (
        _from_gram(reduced.gram, scale) if reduced.root is None else _from_root(reduced.root, scale)
    )


def _from_root(root: Array, scale: Array) -> Ray:
    y = root[:, -1]
    left, singular, _ = jnp.linalg.svd(root[:, :-1] * scale[None, :], full_matrices=False)
    along = y @ left
    across = ((y - left @ along) ** 2).sum()

    def at(ratio: Array) -> tuple[Array, Array]:
        gain = 1 + ratio[:, None] * singular[None, :] ** 2
        return jnp.log(gain).sum(axis=1), across + (1 / gain) @ along**2

    return at


def _from_gram(gram: Array, scale: Array) -> Ray:
    # Tridiagonalising is the cheap third of an eigendecomposition. With y put first, where no
    # reflection moves it, both quantities are then one continued fraction.
    scale = jnp.append(scale, 1)
    matrix = (scale[:, None] * gram * scale[None, :])[::-1, ::-1]
    _, diagonal, beside, _ = jax.lax.linalg.tridiagonal(matrix, lower=True)

    def at(ratio: Array) -> tuple[Array, Array]:
        def eliminate(carry: tuple[Array, Array], rows: Array) -> tuple[tuple[Array, Array], None]:
            (log_det, passed), product = carry, 1.0
            for on, off in rows[::-1]:
                pivot = 1 + ratio * (on - passed)
                passed, product = ratio * off**2 / pivot, product * pivot
            return (log_det + jnp.log(product), passed), None

        # Pivots share a logarithm, as many as cannot overflow. Rows of zeros change nothing.
        rows = jnp.pad(
            jnp.stack([diagonal[1:], beside], axis=1), ((0, -len(beside) % _GROUP), (0, 0))
        )
        zero = jnp.zeros_like(ratio)
        log_det, passed = jax.lax.scan(
            eliminate, (zero, zero), rows.reshape(-1, _GROUP, 2), reverse=True
        )[0]
        return log_det, jnp.maximum(diagonal[0] - passed, 16 * EPSILON * diagonal[0])

    return at
