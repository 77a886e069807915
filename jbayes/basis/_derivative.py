"""The derivative of a basis along one column."""

import equinox as eqx
import jax
import jax.numpy as jnp

from jbayes._runtime.trees import Array, replace
from jbayes.basis._base import Basis, Product, side_by_side


class _Derivative(Basis):
    inner: Basis
    index: int = eqx.field(static=True)

    @property
    def size(self) -> int:
        return self.inner.size

    @property
    def reads(self) -> tuple[int, ...]:
        return self.inner.reads

    def by_column(self) -> tuple[Basis, ...]:
        return tuple(_slope(piece, self.index) for piece in self.inner.by_column())

    def features(self, X: Array) -> Array:
        if self.index not in self.reads:
            return jnp.zeros((self.size, len(X)))
        step = jnp.zeros_like(X).at[:, self.index].set(1)
        return jax.jvp(lambda X: self.inner.features(X), (X,), (step,))[1]


def _slope(inner: Basis, index: int) -> Basis:
    return _Derivative(inner, index)


def _of_term(term: Basis, index: int) -> Basis:
    readers = [k for k, factor in enumerate(term.factors) if index in factor.reads] or [0]
    if not isinstance(term, Product) or len(readers) > 1:
        return _slope(term, index)
    # Changing the one factor keeps the product, and so the fast route on grids.
    parts = (_slope(f, index) if k in readers else f for k, f in enumerate(term.factors))
    return replace(term, parts=tuple(parts))


def derivative(basis: Basis, index: int) -> Basis:
    """The basis ∂φ/∂x, where x is column `index`."""
    return side_by_side([_of_term(term, index) for term in basis.terms])
