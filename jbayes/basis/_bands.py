"""Values of many functions at many points, and the small bases that their products lie in."""

from collections.abc import Sequence
from typing import NamedTuple

from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array, add_up


class Band(NamedTuple):
    """`size` functions at n points, of which only a run of `len(values)` is non-zero at each.

    Functions run down and points across, so that arithmetic vectorises over the points.
    """

    values: Array  # (width, n)
    size: int
    start: Array | None = None  # (n,): where each run starts; None if it is all the functions

    @classmethod
    def full(cls, values: Array) -> "Band":
        return cls(values, len(values))

    def dense(self) -> Array:
        """All the functions, (size, n)."""
        if self.start is None:
            return self.values
        offset = xp.arange(self.size, dtype=self.start.dtype)[:, None] - self.start[None, :]
        return add_up(xp.where(offset == k, row[None, :], 0) for k, row in enumerate(self.values))


def neighbours(features: Array) -> Band:
    """The 2m - 1 products φᵢφᵢ and φᵢφᵢ₊₁, which for some bases span all the others."""
    return Band.full(xp.concatenate([features * features, features[:-1] * features[1:]]))


def neighbour_index(total: Array, size: int) -> Array:
    """Where `neighbours` puts the product whose two indices add up to `total`."""
    return total // 2 + total % 2 * size


def khatri_rao(matrices: Sequence[Array]) -> Array:
    """The tensor product at each point of (mᵢ, n) matrices, last factor fastest."""
    product, *rest = matrices
    for matrix in rest:
        pairs = product[:, None, :] * matrix[None, :, :]
        product = pairs.reshape(len(product) * len(matrix), matrix.shape[1])
    return product


class Products(NamedTuple):
    """The non-zero entries of C in φᵢ(x) φⱼ(x) = Σₚ C[i, j, p] ψₚ(x)."""

    left: Array  # i
    right: Array  # j
    place: Array  # p
    coefficient: Array
    # How far the identity is from exact, in units of rounding error.
    slack: Array | float = 1.0
