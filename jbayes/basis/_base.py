"""What every basis is, and how bases combine."""

import abc
import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, ClassVar

import equinox as eqx
import numpy as np

from jbayes._display.text import as_call
from jbayes._parameters.learn import current
from jbayes._runtime.backend import xp
from jbayes._runtime.device import on_cpu, require_memory
from jbayes._runtime.errors import InputError
from jbayes._runtime.kernel import Mode, kernel
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import Array, Module, in_trace, is_traced, replace
from jbayes._tables.columns import Columns
from jbayes._tables.table import Categories, read_points
from jbayes.basis._bands import Band, Products, khatri_rao
from jbayes.basis._times import check_times, spacing_in

# A monomial, as the sorted columns that it multiplies: x₀²x₁ is (0, 0, 1), and 1 is ().
Monomial = tuple[int, ...]
# A job on NumPy holds at most this many values of features. With more, compiling pays.
_MOST_ENTRIES = 1 << 19


class Basis(Module):
    """A vector of functions φ(x).

    `a + b` puts features side by side, `a * b` is their tensor product with the last factor
    fastest, and `basis(X)` is the (n, size) design matrix.

    A new basis defines `size`, `reads` and `features`. The other methods describe structure that
    makes it faster or more accurate, and their defaults claim none.
    """

    # The prior that this basis gets when none is given, by its name in `jb.prior`.
    default_prior: ClassVar[str] = "Isotropic"
    # Whether every method is written with `backend.xp`, and so runs on NumPy outside a trace.
    _numpy: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The number of features."""

    @property
    @abc.abstractmethod
    def reads(self) -> tuple[int, ...]:
        """The columns that the features depend on."""

    @abc.abstractmethod
    def features(self, X: Array) -> Array:
        """φ at the rows of a float64 (n, d) array, with shape (size, n)."""

    def bind(self, columns: Columns, position: int = 0) -> "Basis":
        """This basis with its columns looked up. `position` is its place in a product."""
        return self

    def named_columns(self) -> list[Hashable]:
        """The columns as the user chose them, with None for any choice that was left out."""
        if parts := getattr(self, "parts", None):
            return [key for part in parts for key in part.named_columns()]
        if hasattr(self, "column"):
            return [self.column]
        return list(getattr(self, "columns", None) or [None] * (not self.sums_to_one))

    def categories(self, position: int = 0) -> Categories:
        """The columns that hold labels, which must be known before X is read."""
        return []

    @property
    def terms(self) -> tuple["Basis", ...]:
        """The operands of `+`."""
        return (self,)

    @property
    def factors(self) -> tuple["Basis", ...]:
        """The operands of `*`."""
        return (self,)

    def by_column(self) -> tuple["Basis", ...]:
        """The same features in the same order, as terms that each read fewer columns."""
        return (self,)

    def band(self, X: Array) -> Band:
        """φ, leaving out the features that are zero."""
        return Band.full(self.features(X))

    @property
    def product_size(self) -> int | None:
        """The number of functions ψ that span the products φᵢφⱼ, if such a basis is known."""
        return None

    def products(self) -> Products:
        """The expansion of φᵢφⱼ in ψ."""
        raise NotImplementedError

    def product_band(self, X: Array, band: Band) -> Band:
        """ψ, given φ."""
        raise NotImplementedError

    def envelope(self, X: Array) -> Band:
        """The size of the terms that sum to each φᵢ²; one row if it is the same for all i."""
        band = self.band(X)
        return band._replace(values=band.values**2)

    def highest_envelope(self, X: Array) -> Array:
        """A bound on the envelope over all features and all rows of X."""
        return self.envelope(X).values.max()

    def monomials(self) -> Sequence[Monomial] | None:
        """The monomial that each feature is, if they are all monomials."""
        return None

    @property
    def sums_to_one(self) -> bool:
        """Whether the features add up to 1 everywhere."""
        return False

    @property
    def is_level(self) -> bool:
        """Whether all features have one natural height, so that a tiny one is truly absent."""
        return False

    @property
    def takes_numpy(self) -> bool:
        """Whether small jobs can go without compiling."""
        # A subclass may have features of its own, so it must make the claim again.
        parts, claims = getattr(self, "parts", None), vars(type(self)).get("_numpy", False)
        return claims and (parts is None or all(part.takes_numpy for part in parts))

    def mode_for(self, points: int, extra: int = 0) -> Mode:
        """How to run a kernel that evaluates the features, and `extra` others, at some points."""
        if points * (self.size + extra) > _MOST_ENTRIES or in_trace() or not on_cpu():
            return "optimised"
        return "numpy" if self.takes_numpy else "quick" if self.size <= 100 else "optimised"

    def centred(self, origin: Array | None) -> "Basis":
        """Features measured from `origin` (d,) that, with a constant, span the same functions."""
        return self

    def recentring(self, other: Any) -> tuple[Array, Array] | None:
        """(a, B) such that `other`, this basis centred elsewhere, is a + Bᵀφ. None if it is φ."""
        return None

    @in_float64
    def __call__(self, X: Any) -> Array:
        """The design matrix Φ, of shape (n, size). Fitting and prediction never form it."""
        points, columns = read_points(X, "X", categories=self.categories())
        basis = current(self.bind(columns))
        if not is_traced(points):
            check_times(basis, None, columns, functools.partial(spacing_in, points))
        return design_matrix(basis, points)

    def __repr__(self) -> str:
        return as_call(self, count=None, size=getattr(self, "count", None))

    def __add__(self, other: "Basis") -> "Basis":
        return Sum(self.terms + other.terms) if isinstance(other, Basis) else NotImplemented

    def __mul__(self, other: "Basis") -> "Basis":
        return Product(self.factors + other.factors) if isinstance(other, Basis) else NotImplemented


@kernel()
def _design_matrix(basis: Basis, X: Array) -> Array:
    return basis.features(X.astype(float)).T


def design_matrix(basis: Basis, X: Array) -> Array:
    """Φ for a bound basis."""
    require_memory(len(X) * basis.size, "The design matrix", "pass fewer rows at a time")
    return _design_matrix.using(basis.mode_for(len(X)))(basis, X)


class OneColumn(Basis):
    """A basis over one column: `column` if given, and otherwise its place in a product."""

    column: Hashable | None = eqx.field(static=True)
    index: int = eqx.field(static=True, repr=False)

    def _choose(self, column: Hashable | None) -> None:
        if not isinstance(column, Hashable):
            raise InputError(f"column must be one position or name, not {column!r}.")
        self.column, self.index = column, 0

    @property
    def reads(self) -> tuple[int, ...]:
        return (self.index,)

    def bind(self, columns: Columns, position: int = 0) -> Basis:
        return replace(self, index=columns.find(position if self.column is None else self.column))


def _all_reads(parts: Sequence[Basis]) -> tuple[int, ...]:
    return tuple(sorted({column for part in parts for column in part.reads}))


def spans(parts: Sequence[Basis]) -> Iterator[tuple[Basis, slice]]:
    """Each of several bases that lie side by side, with the place of its features."""
    start = 0
    for part in parts:
        yield part, slice(start, start + part.size)
        start += part.size


def shape_of(term: Basis) -> tuple[int, ...]:
    """The shape of a term's weights as a tensor, with an axis for each factor."""
    return tuple(factor.size for factor in term.factors)


def side_by_side(terms: Sequence[Basis]) -> Basis:
    """The sum of one or more terms."""
    return terms[0] if len(terms) == 1 else Sum(tuple(terms))


class Sum(Basis):
    """Features side by side: what `a + b` makes."""

    _numpy: ClassVar[bool] = True

    parts: tuple[Basis, ...]

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))

    @property
    def terms(self) -> tuple[Basis, ...]:
        return self.parts

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def reads(self) -> tuple[int, ...]:
        return _all_reads(self.parts)

    def bind(self, columns: Columns, position: int = 0) -> Basis:
        return replace(self, parts=tuple(part.bind(columns, position) for part in self.parts))

    def categories(self, position: int = 0) -> Categories:
        return [found for part in self.parts for found in part.categories(position)]

    def features(self, X: Array) -> Array:
        parts = [part.features(X) for part in self.parts]
        return xp.concatenate(parts)

    def monomials(self) -> Sequence[Monomial] | None:
        lists = [part.monomials() for part in self.parts]
        return None if None in lists else [one for found in lists for one in found or ()]


class Product(Basis):
    """The tensor product, last factor fastest: what `a * b` makes."""

    _numpy: ClassVar[bool] = True

    parts: tuple[Basis, ...]

    def __repr__(self) -> str:
        return " * ".join(f"({p!r})" if len(p.terms) > 1 else repr(p) for p in self.parts)

    @property
    def factors(self) -> tuple[Basis, ...]:
        return self.parts

    @property
    def size(self) -> int:
        return math.prod(shape_of(self))

    @property
    def reads(self) -> tuple[int, ...]:
        return _all_reads(self.parts)

    @property
    def sums_to_one(self) -> bool:
        return all(part.sums_to_one for part in self.parts)

    @property
    def is_level(self) -> bool:
        return all(part.is_level for part in self.parts)

    def bind(self, columns: Columns, position: int = 0) -> Basis:
        parts = tuple(part.bind(columns, position + k) for k, part in enumerate(self.parts))
        return replace(self, parts=parts)

    def categories(self, position: int = 0) -> Categories:
        return [
            found for k, part in enumerate(self.parts) for found in part.categories(position + k)
        ]

    def features(self, X: Array) -> Array:
        return khatri_rao([part.features(X) for part in self.parts])

    def monomials(self) -> Sequence[Monomial] | None:
        lists = [part.monomials() for part in self.parts]
        if None in lists:
            return None
        return [multiply(choice) for choice in itertools.product(*(one or () for one in lists))]


def multiply(monomials: Sequence[Monomial]) -> Monomial:
    """The product of monomials."""
    return tuple(sorted(itertools.chain(*monomials)))


def constant_term(basis: Basis) -> int | None:
    """The term whose weights, all set to 1, give the function 1: the smallest, if several do."""
    found = [k for k, term in enumerate(basis.terms) if term.sums_to_one]
    return min(found, key=lambda k: basis.terms[k].size, default=None)


def unit_weights(basis: Basis) -> np.ndarray:
    """Weights that give the function 1, or zeros if no term does."""
    chosen = constant_term(basis)
    return np.concatenate([np.full(t.size, float(k == chosen)) for k, t in enumerate(basis.terms)])
