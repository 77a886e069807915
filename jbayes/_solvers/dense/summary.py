"""Sufficient statistics, and the changes of coordinates that they allow."""

from typing import NamedTuple

import jax
import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.model import Model, as_unit, from_unit
from jbayes._runtime.backend import (
    put,
    stop_gradient,
    xp,
)
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array
from jbayes._solvers.dense.triangles import compress
from jbayes.basis._base import Basis, spans, unit_weights


class Totals(NamedTuple):
    """Sums over the rows. A row's share is the part of its variance that is common noise."""

    rows: Array  # of the counts
    missing: Array  # the number of rows left out for having no y
    mass: Array  # of the counts times the shares, by which all other sums are weighted
    response: Array  # of y - offset
    log_share: Array  # of the counts times the log shares


class Summary(NamedTuple):
    """All that the rows say about the weights, in terms of A = [Φ, y - offset].

    Φ is that of `basis`, which may be centred.
    """

    basis: Basis
    offset: Array
    gram: Array | None  # AᵀA; None if the rows are so few that `root` stands in for it
    root: Array | None  # any R with RᵀR = AᵀA, found without forming that product
    magnitude: Array  # entry (i, j) of `gram` has a rounding error near ε√(magnitudeᵢ magnitudeⱼ)
    totals: Totals
    low: Array  # the corners of the data's bounding box
    high: Array
    noise: Array | None = None  # what the shares assume; None if no row has a std_error

    @property
    def rows(self) -> Array:
        """The total count of the rows."""
        return self.totals.rows

    def full_gram(self) -> Array:
        """AᵀA, from its root if only that is kept."""
        if self.gram is not None:
            return self.gram
        assert self.root is not None
        return self.root.T @ self.root


def weigh(rows: Rows, offset: Array, noise: Array | None) -> tuple[Array, Array, Totals]:
    """The weight of each row in the sums, y less its offset, and the totals of the rows.

    If the rows have known errors, `noise` is the variance that those add to.
    """
    counts, y = rows.counts.astype(float), rows.y.astype(float)
    absent = xp.isnan(y)
    missing = (absent & (counts > 0)).sum().astype(float)
    # Under a trace a negative count cannot be refused, so it spoils the result visibly.
    weight = counts = xp.where(counts < 0, np.nan, xp.where(absent, 0, counts))
    y, log_share = xp.where(absent, 0, y - offset), xp.zeros(())
    if rows.error_variance is not None:
        assert noise is not None
        variance = from_unit(noise) + xp.where(absent, 1, rows.error_variance)
        shares = xp.log(noise) - xp.log(as_unit(variance))
        weight, log_share = counts * xp.exp(shares), counts @ shares
    return weight, y, Totals(counts.sum(), missing, weight.sum(), weight @ y, log_share)


def transition(old: Basis, new: Basis) -> Array | None:
    """T such that Φ_new = Φ_old T, for one basis centred in two ways. None for the identity."""
    matrix, unit = None, unit_weights(old)
    for (term, place), other in zip(spans(old.terms), new.terms, strict=True):
        if (change := term.recentring(other)) is not None:
            matrix = put(xp.eye(old.size) if matrix is None else matrix, (place, place), change[1])
            matrix = put(matrix, (..., place), matrix[:, place] + xp.outer(unit, change[0]))
    return matrix


def subtract(summary: Summary, weights: Array) -> Summary:
    """The statistics with Φ · weights taken from the last column of A."""
    column = xp.append(-weights, 1)
    gram, root = summary.gram, summary.root
    if gram is not None:
        edge = xp.einsum("ij,j->i", gram, column)
        edge = put(edge, -1, edge @ column)
        gram = xp.block([[gram[:-1, :-1], edge[:-1, None]], [edge[None, :]]])
    return summary._replace(
        gram=gram,
        root=None if root is None else put(root, (..., -1), root @ column),
        magnitude=put(summary.magnitude, -1, summary.magnitude @ column**2),
    )


@kernel(mode="numpy")
def recentre(summary: Summary, basis: Basis) -> Summary:
    """The statistics of the same rows under the same basis, centred differently."""
    matrix = transition(summary.basis, basis)
    if matrix is None:
        return summary
    matrix = put(xp.pad(matrix, (0, 1)), (-1, -1), 1)
    return summary._replace(
        basis=basis,
        gram=matrix.T @ summary.full_gram() @ matrix,
        root=None if summary.root is None else summary.root @ matrix,
        magnitude=summary.magnitude @ matrix**2,
    )


@kernel(mode="numpy")
def added(a: Summary, b: Summary) -> Summary:
    """The statistics of two sets of rows together, if both have one centring and one offset."""
    return a._replace(
        gram=a.full_gram() + b.full_gram(),
        root=None if a.root is None or b.root is None else compress(a.root, b.root),
        magnitude=a.magnitude + b.magnitude,
        totals=Totals(*(xp.asarray(x + y) for x, y in zip(a.totals, b.totals, strict=True))),
        low=xp.minimum(a.low, b.low),
        high=xp.maximum(a.high, b.high),
        noise=b.noise if a.noise is None else a.noise,
    )


@kernel(mode="numpy")
def merge(first: Summary, second: Summary) -> Summary:
    """The statistics of two sets of rows together, centred near the mean of both."""
    share = stop_gradient(second.rows / xp.maximum(first.rows + second.rows, 1e-300))
    basis, offset = jax.tree.map(
        lambda a, b: a + share * (b - a) if xp.issubdtype(a.dtype, np.floating) else a,
        (first.basis, first.offset),
        (second.basis, second.offset),
    )
    a, b = (
        subtract(recentre(part, basis), (offset - part.offset) * unit_weights(basis))
        for part in (first, second)
    )
    both = added(a, b)._replace(basis=basis, offset=offset)
    moved = sum((part.offset - offset) * part.totals.mass for part in (first, second))
    return both._replace(totals=both.totals._replace(response=both.totals.response + moved))


@kernel(mode="numpy")
def with_gram(summary: Summary) -> Summary:
    """The statistics with their Gram matrix, if they had only its root."""
    return summary._replace(gram=summary.full_gram())


@kernel(mode="numpy")
def with_root(summary: Summary) -> Summary:
    """The statistics with a root taken from their Gram matrix, and so no more accurate than it."""
    lengths = xp.sqrt(xp.where(summary.magnitude > 0, summary.magnitude, 1))
    values, vectors = xp.linalg.eigh(
        stop_gradient(summary.full_gram()) / xp.outer(lengths, lengths)
    )
    return summary._replace(
        root=xp.sqrt(xp.maximum(values, 0))[:, None] * vectors.T * lengths[None, :]
    )


def observing(model: Model, summary: Summary) -> Model:
    """The model with each `Kernel` told how much of its process it misses at the rows.

    Rows with known errors were weighted for what it misses already, so that must then stand.
    """
    return model.observing(summary.gram, summary.totals.mass) if summary.noise is None else model
