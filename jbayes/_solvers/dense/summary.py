"""Sufficient statistics, and the changes of coordinates that they allow."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jbayes._runtime.trees import Array, namespace
from jbayes._solvers.dense.triangles import compress
from jbayes.basis._base import Basis, spans, unit_weights


class Totals(NamedTuple):
    """Sums over the rows. A row's share is the part of its variance that is common noise."""

    count: Array  # of the sample weights
    missing: Array  # the number of rows left out for having no y
    mass: Array  # of the weights times the shares, by which all other sums are weighted
    response: Array  # of y - offset
    log_share: Array  # of the sample weights times the log shares


class Summary(NamedTuple):
    """All that the rows say about the weights, in terms of A = [Φ, y - offset].

    Φ is that of `basis`, which may be centred.
    """

    basis: Basis
    offset: Array
    gram: Array  # AᵀA; None if the rows are so few that `root` stands in for it
    root: Array | None  # any R with RᵀR = AᵀA, found without forming that product
    magnitude: Array  # entry (i, j) of `gram` has a rounding error near ε√(magnitudeᵢ magnitudeⱼ)
    totals: Totals
    low: Array  # the corners of the data's bounding box
    high: Array
    noise: Array | None = None  # what the shares assume; None if no row has a std_error

    @property
    def count(self) -> Array:
        """The total weight of the rows."""
        return self.totals.count


def transition(old: Basis, new: Basis) -> Array | None:
    """T such that Φ_new = Φ_old T, for one basis centred in two ways. None for the identity."""
    matrix, unit = None, unit_weights(old)
    for (term, place), other in zip(spans(old.terms), new.terms, strict=True):
        if (change := term.recentring(other)) is not None:
            matrix = (
                (jnp.eye(old.size) if matrix is None else matrix).at[place, place].set(change[1])
            )
            matrix = matrix.at[:, place].add(jnp.outer(unit, change[0]))
    return matrix


def subtract(summary: Summary, weights: Array) -> Summary:
    """The statistics with Φ · weights taken from the last column of A."""
    column = jnp.append(-weights, 1)
    edge = summary.gram @ column
    edge = edge.at[-1].set(edge @ column)
    root = summary.root
    return summary._replace(
        gram=summary.gram.at[-1].set(edge).at[:, -1].set(edge),
        root=None if root is None else root.at[:, -1].set(root @ column),
        magnitude=summary.magnitude.at[-1].set(summary.magnitude @ column**2),
    )


@jax.jit
def recentre(summary: Summary, basis: Basis) -> Summary:
    """The statistics of the same rows under the same basis, centred differently."""
    matrix = transition(summary.basis, basis)
    if matrix is None:
        return summary
    matrix = jax.scipy.linalg.block_diag(matrix, jnp.ones((1, 1)))
    return summary._replace(
        basis=basis,
        gram=matrix.T @ summary.gram @ matrix,
        root=None if summary.root is None else summary.root @ matrix,
        magnitude=summary.magnitude @ matrix**2,
    )


def added(a: Summary, b: Summary) -> Summary:
    """The statistics of two sets of rows together, if both have one centring and one offset."""
    xp = namespace(a.gram, b.gram)
    return a._replace(
        gram=a.gram + b.gram,
        root=None if a.root is None or b.root is None else compress(a.root, b.root),
        magnitude=a.magnitude + b.magnitude,
        totals=Totals(*(xp.asarray(x + y) for x, y in zip(a.totals, b.totals, strict=True))),
        low=xp.minimum(a.low, b.low),
        high=xp.maximum(a.high, b.high),
        noise=b.noise if a.noise is None else a.noise,
    )


@jax.jit
def merge(first: Summary, second: Summary) -> Summary:
    """The statistics of two sets of rows together, centred near the mean of both."""
    share = jax.lax.stop_gradient(second.count / jnp.maximum(first.count + second.count, 1e-300))
    basis, offset = jax.tree.map(
        lambda a, b: a + share * (b - a) if jnp.issubdtype(a.dtype, jnp.floating) else a,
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


def with_gram(summary: Summary) -> Summary:
    """The statistics with their Gram matrix, if they had only its root."""
    if summary.gram is not None or summary.root is None:
        return summary
    return summary._replace(gram=summary.root.T @ summary.root)


@jax.jit
def with_root(summary: Summary) -> Summary:
    """The statistics with a root taken from their Gram matrix, and so no more accurate than it."""
    lengths = jnp.sqrt(jnp.where(summary.magnitude > 0, summary.magnitude, 1))
    values, vectors = jnp.linalg.eigh(
        jax.lax.stop_gradient(summary.gram) / jnp.outer(lengths, lengths)
    )
    return summary._replace(
        root=jnp.sqrt(jnp.maximum(values, 0))[:, None] * vectors.T * lengths[None, :]
    )
