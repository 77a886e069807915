"""Constants, linear trends and polynomials."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

import equinox as eqx
import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_count, as_positive
from jbayes._runtime.trees import Array, replace
from jbayes._tables.columns import Columns, as_selection
from jbayes.basis._base import Basis, Monomial, OneColumn


class Constant(Basis):
    """The function 1: an intercept."""

    default_prior: ClassVar[str] = "Flat"
    _numpy: ClassVar[bool] = True

    @property
    def size(self) -> int:
        return 1

    @property
    def reads(self) -> tuple[int, ...]:
        return ()

    @property
    def sums_to_one(self) -> bool:
        return True

    def features(self, X: Array) -> Array:
        return xp.ones((1, len(X)))

    def monomials(self) -> Sequence[Monomial]:
        return [()]


class Linear(Basis):
    """The columns themselves, with no intercept.

    Args:
        columns: Positions or names. Left out, every column.
        scale: What to divide each column by, so that one prior can suit columns in any units.
    """

    default_prior: ClassVar[str] = "Flat"
    _numpy: ClassVar[bool] = True

    columns: tuple[Hashable, ...] | None = eqx.field(static=True)
    indices: tuple[int, ...] = eqx.field(static=True, repr=False)
    scale: Array | None
    origin: Array | None = eqx.field(repr=False)

    def __init__(self, columns: Any = None, *, scale: Any = None) -> None:
        self.scale = None if scale is None else as_positive(scale, "scale", rank=1)
        self.columns, self.indices, self.origin = as_selection(columns), (), None

    @property
    def size(self) -> int:
        return len(self.indices or self.columns or (0,))

    @property
    def reads(self) -> tuple[int, ...]:
        return self.indices

    def bind(self, columns: Columns, position: int = 0) -> Basis:
        indices = columns.select(self.columns)
        if self.scale is not None and self.scale.shape != (len(indices),):
            raise InputError(f"scale must have one entry for each of the {len(indices)} columns.")
        return replace(self, indices=indices)

    def by_column(self) -> tuple[Basis, ...]:
        return tuple(
            replace(
                self, indices=(index,), scale=None if self.scale is None else self.scale[k : k + 1]
            )
            for k, index in enumerate(self.indices)
        )

    def _chosen(self, rows: Array) -> Array:
        every = self.indices == tuple(range(rows.shape[1]))
        chosen = rows.T if every else rows.T[np.array(self.indices)]
        return chosen if self.scale is None else chosen / self.scale[:, None]

    def features(self, X: Array) -> Array:
        return self._chosen(X if self.origin is None else X - self.origin[None, :])

    def monomials(self) -> Sequence[Monomial]:
        return [(index,) for index in self.indices]

    def centred(self, origin: Array | None) -> Basis:
        return self if origin is self.origin else replace(self, origin=origin)

    def recentring(self, other: Any) -> tuple[Array, Array] | None:
        shift = _shift(self.origin, other.origin)
        return None if shift is None else (self._chosen(shift[None, :])[:, 0], xp.eye(self.size))


class Polynomial(OneColumn):
    """The powers x¹ … x^degree of one column. Add `Constant()` for x⁰.

    Args:
        degree: The highest power.
        column: A position or name.
    """

    default_prior: ClassVar[str] = "Flat"
    _numpy: ClassVar[bool] = True

    degree: int = eqx.field(static=True)
    origin: Array | None = eqx.field(repr=False)

    def __init__(self, degree: int, *, column: Hashable | None = None) -> None:
        self._choose(column)
        self.degree, self.origin = as_count(degree, "degree", least=1), None

    @property
    def size(self) -> int:
        return self.degree

    def features(self, X: Array) -> Array:
        x = X[:, self.index] - (0 if self.origin is None else self.origin[self.index])
        return xp.stack([x**power for power in range(1, self.degree + 1)])

    def monomials(self) -> Sequence[Monomial]:
        return [(self.index,) * power for power in range(1, self.degree + 1)]

    def centred(self, origin: Array | None) -> Basis:
        return self if origin is self.origin else replace(self, origin=origin)

    def recentring(self, other: Any) -> tuple[Array, Array] | None:
        shift = _shift(self.origin, other.origin)
        if shift is None:
            return None
        # (u + s)ᵏ = Σⱼ C(k, j) sᵏ⁻ʲ uʲ, with j down the rows.
        powers = range(self.degree + 1)
        binomial = np.array([[math.comb(k, j) for k in powers] for j in powers], dtype=float)
        exponent = np.maximum(np.subtract.outer(powers, powers).T, 0)
        matrix = binomial * xp.stack([shift[self.index] ** k for k in powers])[exponent]
        return matrix[0, 1:], matrix[1:, 1:]


def _shift(old: Array | None, new: Array | None) -> Array | None:
    """s such that x - new = (x - old) + s, where None stands for zero."""
    if old is None:
        return None if new is None else -new
    return old if new is None else old - new
