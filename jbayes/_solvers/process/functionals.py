"""Covariances and weighted sums of a process that is held at its rows."""

from collections.abc import Callable

import numpy as np

from jbayes._data.order import in_z_order
from jbayes._runtime.backend import map_each, stop_gradient, xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, is_traced
from jbayes._solvers.process.posterior import (
    ProcessPosterior,
    columns_of,
    design_of,
    loadings,
    loadings_at,
    points_of,
    process_of,
)
from jbayes._solvers.process.predict import ENTRIES
from jbayes.basis._sites import Sites

# The variance of a sum is exact over this many places. More are sampled, this many at a time.
_PLACES = 4096


@kernel(mode="numpy")
def covariance(fit: ProcessPosterior, X: Array) -> Array:
    """Of f at the rows of X."""
    process, points = process_of(fit.model), points_of(fit.model, X := X.astype(float))
    _, explained, added = loadings_at(fit, points, design_of(fit.model, X))
    joint = process.covariance(points, points).values - explained @ explained.T + added @ added.T
    joint = joint + xp.diag(process.doubt(columns_of(fit.model, X)))
    return process.inflation * process.scale**2 * joint


def _samples(fit: ProcessPosterior, X: Array, shares: Array) -> list[tuple[Array, Array]]:
    """Two independent stratified samples of the places, with weights. Each has an unbiased sum."""
    order = in_z_order(stop_gradient(process_of(fit.model).frame.placed(columns_of(fit.model, X))))
    totals = xp.cumsum((held := stop_gradient(shares))[order])
    levels = (np.arange(_PLACES) + np.random.default_rng(0).random((2, _PLACES))) / _PLACES
    chosen = order[xp.searchsorted(totals, totals[-1] * levels)]
    return [(X[own], totals[-1] / _PLACES * shares[own] / held[own]) for own in chosen]


@kernel(mode="numpy")
def _variance_of_sum(fit: ProcessPosterior, X: Array, shares: Array) -> Array:
    """Over many places, it is the covariance between the sums over two samples of them."""
    model, process, found = fit.model, process_of(fit.model), fit.solution
    X = xp.where(shares[:, None] > 0, X, fit.rows.X[:1])  # a masked place may be NaN
    samples = [(X, shares)] if len(X) <= _PLACES else _samples(fit, X, shares)
    others, other_shares = points_of(model, samples[-1][0]), samples[-1][1]

    def with_rows(X: Array) -> tuple[Array, ...]:
        values, tangents = process.covariance(points_of(model, X), found.points)
        return values, tangents(found.alpha[None, :, 0]), design_of(model, X)

    def with_others(X: Array) -> tuple[Array, ...]:
        return (process.covariance(points_of(model, X), others).values @ other_shares[:, None],)

    each = [loadings(fit, *_summed(with_rows, X, own, len(fit.rows.y))) for X, own in samples]
    (prior,) = _summed(with_others, samples[0][0], samples[0][1], len(other_shares))
    _, taken, added = (xp.vdot(a, b) for a, b in zip(each[0], each[-1], strict=True))
    doubt = shares**2 @ process.doubt(columns_of(model, X))
    return (
        process.inflation * process.scale**2 * (xp.maximum(prior[0, 0] - taken + added, 0) + doubt)
    )


def _summed(
    function: Callable[[Array], tuple[Array, ...]], X: Array, shares: Array, width: int
) -> tuple[Array, ...]:
    """Weighted sums over the rows of some matrices, about `width` wide, each kept as one row."""
    length = min(max(ENTRIES // width, 1), len(X))
    index = np.arange(-(-len(X) // length) * length).reshape(-1, length)
    chunks = X[index % len(X)], xp.where(index < len(X), shares[index % len(X)], 0)
    parts = map_each(lambda own: tuple(own[1] @ part for part in function(own[0])), chunks)
    return tuple(part.sum(axis=0, keepdims=True) for part in parts)


def variance_of_sum(fit: ProcessPosterior, sites: Sites, shares: Array) -> Array:
    """The variance of Σ shares · f over the sites. No share may be negative."""
    X, shares = sites.points().astype(float), shares.ravel()
    if not is_traced(X, shares):
        X, shares = (np.compress(np.asarray(shares) > 0, own, axis=0) for own in (X, shares))
    return _variance_of_sum(fit, X, shares)
