"""Products of two terms, φₐ(x) φᵦ(x)ᵀ, written in the smallest basis known for them.

The Gram matrix sums these products over rows, and the variance weights them by the covariance. So
one expansion serves both: `fold` takes a block of the covariance into it, and `unfold`, the
transpose, takes the sums back (Viset et al., arXiv:2408.02346).
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jbayes._runtime.backend import sparse_product, xp
from jbayes._runtime.trees import Array
from jbayes.basis._base import Basis, Sum, shape_of, spans
from jbayes.basis._sites import Factor, Sites

# Below this size a term's plain products are as cheap as its expansion.
_WORTH_FOLDING = 32
# Past this many functions along an axis of a grid, other routes are faster.
_WIDEST_FOLD = 2048


def is_structured(term: Basis) -> bool:
    """Whether, at scattered points, a term's products are best taken in their small basis."""
    return term.size >= _WORTH_FOLDING and all(f.product_size for f in term.factors)


def point_blocks(basis: Basis) -> list[Basis]:
    """The terms for scattered points: each structured one alone, and runs of the rest joined."""
    blocks: list[Basis] = []
    for structured, run in itertools.groupby(basis.terms, is_structured):
        terms = tuple(run)
        blocks += terms if structured else [Sum(terms)]
    return blocks


def grid_blocks(basis: Basis) -> list[Basis] | None:
    """The terms as products of functions of one column each, or None if they are not."""
    blocks = [piece for term in basis.terms for piece in term.by_column()]
    return blocks if all(len(f.reads) <= 1 for b in blocks for f in b.factors) else None


def _transfer(
    tensor: Array, axis: int, source: Array, target: Array, weight: Array, size: int
) -> Array:
    """Apply a sparse matrix, given by its entries, along one axis."""
    front = xp.moveaxis(tensor, axis, 0)
    moved = sparse_product(target, source, weight, size, front.reshape(len(front), -1))
    return xp.moveaxis(moved.reshape(size, *front.shape[1:]), 0, axis)


class Pair(NamedTuple):
    """Two blocks of a basis and their places in it. `first` does not come before `second`."""

    first: Basis
    second: Basis
    rows: slice
    columns: slice

    @property
    def is_square(self) -> bool:
        return self.rows == self.columns

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the expansion's coefficients."""
        if not self.is_square:
            return shape_of(self.first) + shape_of(self.second)
        sizes = [[f.product_size] if f.product_size else [f.size] * 2 for f in self.first.factors]
        return tuple(itertools.chain(*sizes))

    def factors(self, sites: Sites) -> list[Factor]:
        """The functions of the expansion, one set for each axis of `shape`."""
        if not self.is_square:
            return sites.features(self.first) + sites.features(self.second)
        found = []
        for f in self.first.factors:
            found += [sites.products(f)] if f.product_size else sites.features(f) * 2
        return found

    def _interleaving(self) -> np.ndarray:
        """The order of axes that puts each factor's two indices side by side."""
        return np.arange(2 * len(self.first.factors)).reshape(2, -1).T.ravel()

    def fold(self, covariance: Array) -> Array:
        """The coefficients of this pair's share of φᵀSφ."""
        shape = shape_of(self.first)
        block = covariance[self.rows, self.columns].reshape(shape + shape_of(self.second))
        if not self.is_square:
            return 2 * block
        tensor = block.transpose(self._interleaving()).reshape([size**2 for size in shape])
        for axis, f in enumerate(self.first.factors):
            if f.product_size:
                c = f.products()
                both = c.left * f.size + c.right
                tensor = _transfer(tensor, axis, both, c.place, c.coefficient, f.product_size)
        return tensor.reshape(self.shape)

    def unfold(self, sums: Array) -> Array:
        """This pair's block of the Gram matrix, from the sums of the expansion's functions."""
        if self.is_square:
            sums = sums.reshape(self._one_axis_each())
            for axis, f in reversed(list(enumerate(self.first.factors))):
                if f.product_size:
                    c = f.products()
                    both = c.left * f.size + c.right
                    sums = _transfer(sums, axis, c.place, both, c.coefficient, f.size**2)
            sums = sums.reshape(np.repeat(shape_of(self.first), 2))
            sums = sums.transpose(np.argsort(self._interleaving()))
        return sums.reshape(self.first.size, self.second.size)

    def _one_axis_each(self) -> list[int]:
        return [f.product_size or f.size**2 for f in self.first.factors]

    def magnitude(self, sums: Array) -> Array:
        """What the diagonal of a square block would be if nothing cancelled."""
        sums = xp.abs(sums).reshape(self._one_axis_each())
        for axis, f in enumerate(self.first.factors):
            if f.product_size:
                c = f.products()
                weight = xp.where(c.left == c.right, xp.abs(c.coefficient), 0)
                sums = _transfer(sums, axis, c.place, c.left, weight, f.size)
            else:
                sums = xp.take(sums, np.arange(f.size) * (f.size + 1), axis=axis)
        return slack(self.first) * sums.ravel()


def slack(term: Basis) -> Array | float:
    """How far a term's expansion is from exact, in units of rounding error."""
    return 1 + sum(f.products().slack - 1 for f in term.factors if f.product_size)


def pairs_of(blocks: Sequence[Basis]) -> list[Pair]:
    """The pairs on and below the diagonal, row by row."""
    placed = list(spans(blocks))
    return [
        Pair(first, second, rows, columns)
        for k, (first, rows) in enumerate(placed)
        for second, columns in placed[: k + 1]
    ]


def folds_on_grids(basis: Basis) -> bool:
    """Whether the basis separates, with few enough products along each axis of a grid."""
    if (blocks := grid_blocks(basis)) is None:
        return False

    def count(pair: Pair, column: int) -> int:
        here = [f for f in pair.first.factors if f.reads == (column,)]
        if pair.is_square:
            return math.prod(f.product_size or f.size**2 for f in here)
        return math.prod(
            f.size for f in here + [f for f in pair.second.factors if f.reads == (column,)]
        )

    pairs, columns = pairs_of(blocks), {c for block in blocks for c in block.reads}
    return all(sum(count(pair, column) for pair in pairs) <= _WIDEST_FOLD for column in columns)
