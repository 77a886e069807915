"""The profile of the evidence as all prior variances grow by one factor.

With ρ the ratio of their common scale to the noise variance, one reduction of the statistics gives
the evidence at any ρ in O(M) operations.
"""

from collections.abc import Callable

from jbayes._runtime import linalg
from jbayes._runtime.backend import xp
from jbayes._runtime.precision import EPSILON
from jbayes._runtime.trees import Array
from jbayes._solvers.dense.evidence import Reduced

# From a vector of ratios to the log determinant and the penalised residual sum of squares at each.
Profile = Callable[[Array], tuple[Array, Array]]


def energies(reduced: Reduced) -> Array:
    """The squared length of each column, once the flat features are projected out."""
    if reduced.is_root:
        return (reduced.matrix**2).sum(axis=0)
    return xp.maximum(xp.diag(reduced.matrix), 0)


def profile(reduced: Reduced, variances: Array) -> Profile:
    """The profile through the given prior variances of the proper weights."""
    return (_from_root if reduced.is_root else _from_gram)(reduced.matrix, xp.sqrt(variances))


def _from_root(root: Array, scale: Array) -> Profile:
    y = root[:, -1]
    left, singular = linalg.left_singular(root[:, :-1] * scale[None, :])
    along = y @ left
    across = ((y - left @ along) ** 2).sum()

    def at(ratio: Array) -> tuple[Array, Array]:
        gain = 1 + ratio[:, None] * singular[None, :] ** 2
        return xp.log(gain).sum(axis=1), across + (1 / gain) @ along**2

    return at


def _from_gram(gram: Array, scale: Array) -> Profile:
    # Tridiagonalising is the cheap third of an eigendecomposition. With y put first, where no
    # reflection moves it, both quantities are then one continued fraction.
    scale = xp.append(scale, 1)[::-1]
    matrix = scale[:, None] * gram[::-1, ::-1] * scale[None, :]
    diagonal, beside = linalg.tridiagonal(matrix)

    def at(ratio: Array) -> tuple[Array, Array]:
        log_det, pivot = linalg.shifted_pivots(diagonal[:0:-1], beside[:0:-1], ratio)
        passed = ratio * beside[0] ** 2 / pivot
        return log_det, xp.maximum(diagonal[0] - passed, 16 * EPSILON * diagonal[0])

    return at
