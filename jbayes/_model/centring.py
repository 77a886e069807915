"""Measuring columns and y from their middles, which keeps digits and must not change the model."""

import jax
import numpy as np

from jbayes._data.rows import Cells, Rows
from jbayes._model.model import Model
from jbayes._runtime.trees import Array, namespace
from jbayes.basis._base import Basis, constant_term, side_by_side
from jbayes.basis._polynomial import Linear
from jbayes.prior import Flat

# Centring needs only a rough middle, which this many rows supply.
_SAMPLE = 4096


def _means(weight: Array, X: Array, y: Array) -> tuple[Array, Array]:
    xp = namespace(weight, X, y)
    absent = xp.isnan(y)
    weight = xp.where(absent, 0, weight.astype(float))
    share = weight / xp.maximum(weight.sum(), 1e-300)
    return share @ X.astype(float), xp.asarray(share @ xp.where(absent, 0, y.astype(float)))


@jax.jit
def _means_on_device(weight: Array, X: Array, y: Array) -> tuple[Array, Array]:
    return jax.lax.stop_gradient(_means(weight, X, y))


def middle(rows: Rows, basis: Basis) -> tuple[Array | None, Array]:
    """A central value of each column and of y. Only a basis with a constant can use them."""
    if constant_term(basis) is None:
        return None, np.zeros(())
    if len(rows.y) > _SAMPLE or isinstance(rows.X, Cells):
        rows = rows.take(np.arange(0, len(rows.y), 1 + 2 * (len(rows.y) // (2 * _SAMPLE))))
    if namespace(*rows[:3]) is not np:
        return _means_on_device(*rows[:3])
    return _means(*map(np.ascontiguousarray, rows[:3]))  # so that not even a bit depends on layout


def centre(basis: Basis, origin: Array | None) -> Basis:
    """Every term measured from `origin`; or, for None, as the user wrote it."""
    return _with_terms(basis, [term.centred(origin) for term in basis.terms])


def _with_terms(basis: Basis, terms: list[Basis]) -> Basis:
    return (
        basis
        if all(a is b for a, b in zip(terms, basis.terms, strict=True))
        else side_by_side(terms)
    )


def allowed_centring(model: Model) -> Basis:
    """The model's basis, keeping only the centring that leaves the model unchanged."""
    terms = model.basis.terms
    if all(term.centred(None) is term for term in terms):
        return model.basis
    absorbed, pairs = model.absorbs_offset(), zip(terms, model.priors * len(terms), strict=False)
    keep = [absorbed and (isinstance(prior, Flat) or isinstance(t, Linear)) for t, prior in pairs]
    return _with_terms(
        model.basis, [t if k else t.centred(None) for t, k in zip(terms, keep, strict=True)]
    )


def centred(model: Model, origin: Array | None) -> Model:
    """The model measured from `origin`, as far as that leaves it unchanged."""
    if (basis := centre(model.basis, origin)) is model.basis and origin is None:
        return model
    moved = model._replace(basis=basis)
    return model._replace(basis=allowed_centring(moved))
