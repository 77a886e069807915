"""A covariance that is diagonal but for what a few rows have taken from it."""

import equinox as eqx
import numpy as np

from jbayes._runtime.backend import put, xp
from jbayes._runtime.trees import Array, Module
from jbayes.basis._sites import column_sums


class Deflation(Module):
    """The M × M root W = (I - GᵀCG)J of a covariance, which multiplies without being formed.

    J is a root of what the covariance would be if the rows informed only the f flat weights: a
    diagonal, plus a column for each of those. The first factor is a root of I - GᵀG.
    """

    diagonal: Array  # (M,), with zeros at the flat weights
    border: Array  # (M, f)
    seen: Array  # G: (n, M)
    core: Array  # C: (n, n)
    flat: tuple[int, ...] = eqx.field(static=True)

    __array_ufunc__ = None  # so that NumPy leaves `array @ root` to this class

    def __len__(self) -> int:
        return len(self.diagonal)

    @property
    def _places(self) -> np.ndarray:
        """(f, M): the rows of the identity at the flat weights."""
        return np.equal.outer(self.flat, np.arange(len(self))).astype(float)

    def _before(self, columns: Array) -> Array:
        """J · columns."""
        scaled = self.diagonal[:, None] * columns
        return scaled + self.border @ columns[np.array(self.flat)] if self.flat else scaled

    def _after(self, rows: Array) -> Array:
        """rows · J."""
        scaled = rows * self.diagonal[None, :]
        return scaled + (rows @ self.border) @ self._places if self.flat else scaled

    def __matmul__(self, vectors: Array) -> Array:
        wide = self._before(vectors.reshape(len(vectors), -1))
        return (wide - self.seen.T @ (self.core @ (self.seen @ wide))).reshape(vectors.shape)

    def __rmatmul__(self, rows: Array) -> Array:
        return self._after(rows - rows @ self.seen.T @ self.core @ self.seen)

    def squared_norms(self, columns: Array) -> Array:
        """‖Wv‖² for each column v. The fit has checked that this difference keeps its digits."""
        wide = self._before(columns)
        return column_sums(wide**2) - column_sums((self.seen @ wide) ** 2)

    def _plus_product(self, diagonal: Array, left: list[Array], right: list[Array]) -> Array:
        product, index = xp.concatenate(left).T @ xp.concatenate(right), np.arange(len(self))
        return put(product, (index, index), product[index, index] + diagonal)

    def squared(self) -> Array:
        """WᵀW."""
        seen, edge = self._after(self.seen), self._after(self.border.T)
        side = self.border.T * self.diagonal[None, :]
        return self._plus_product(
            self.diagonal**2, [seen, self._places, side], [-seen, edge, self._places]
        )

    def dense(self) -> Array:
        """W."""
        taken = -self.core @ self._after(self.seen)
        return self._plus_product(self.diagonal, [self.seen, self.border.T], [taken, self._places])


def as_matrix(root: Array | Deflation) -> Array:
    """A root of either kind, as an array."""
    return root.dense() if isinstance(root, Deflation) else root
