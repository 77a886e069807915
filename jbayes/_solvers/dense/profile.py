"""The profile of the evidence as all prior variances grow by one factor.

With ρ the ratio of their common scale to the noise variance, one reduction of the statistics gives
the evidence at any ρ in O(M) operations.
"""

from collections.abc import Callable

from jbayes._runtime import linalg
from jbayes._runtime.backend import fold, xp
from jbayes._runtime.precision import EPSILON
from jbayes._runtime.trees import Array
from jbayes._solvers.dense.evidence import Reduced

# This many pivots share one logarithm. Their product cannot overflow.
_GROUP = 4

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
        def eliminate(carry: tuple[Array, Array], rows: Array) -> tuple[Array, Array]:
            (log_det, passed), product = carry, 1.0
            for on, off in rows:
                pivot = 1 + ratio * (on - passed)
                passed, product = ratio * off**2 / pivot, product * pivot
            return log_det + xp.log(product), passed

        # Rows of zeros change nothing.
        rows = xp.pad(
            xp.stack([diagonal[1:], beside], axis=1), ((0, -len(beside) % _GROUP), (0, 0))
        )
        zero = xp.zeros_like(ratio)
        log_det, passed = fold(eliminate, (zero, zero), rows[::-1].reshape(-1, _GROUP, 2))
        return log_det, xp.maximum(diagonal[0] - passed, 16 * EPSILON * diagonal[0])

    return at
