"""Observations of one output: the only form in which rows reach a solver."""

import itertools
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jbayes._runtime.mesh import fetch, local
from jbayes._runtime.padding import weighted_rows
from jbayes._runtime.trees import Array, Module, namespace
from jbayes.basis._sites import Sites

# Below this many rows, the separable route saves less than it takes to compile.
_WORTH_LOOKING = 1 << 17


class Cells(Module):
    """Rows that are the cells of a grid, last axis fastest."""

    axes: tuple[Array, ...]
    order: tuple[int, ...] = eqx.field(static=True)  # the column that each axis supplies

    def sites(self) -> Sites:
        return Sites(self.axes, self.order)


class Rows(NamedTuple):
    """Observations. A row whose y is NaN is missing.

    A count and a precision are different things. A row with a count of 4 is four observations,
    whereas one with a quarter of the error variance is a single, better one.
    """

    counts: Array  # (n,): how many times each row counts
    X: Any  # an (n, d) array, or `Cells`
    y: Array  # (n,)
    error_variance: Array | None = None  # (n,): known, and added to the noise variance

    def listed(self) -> "Rows":
        """The rows with X as an array."""
        return self._replace(X=self.X.sites().points()) if isinstance(self.X, Cells) else self

    def take(self, chosen: Array) -> "Rows":
        """Some of the rows, in float64, without listing the rest."""
        if isinstance(self.X, Cells):
            places = np.unravel_index(chosen, [len(axis) for axis in self.X.axes])
            picked = [axis[place] for axis, place in zip(self.X.axes, places, strict=True)]
            X = namespace(*picked).stack([picked[k] for k in np.argsort(self.X.order)], axis=1)
        else:
            X = self.X[chosen]
        some = jax.tree.map(lambda array: array[chosen], self._replace(X=None))._replace(X=X)
        return jax.tree.map(lambda array: array.astype(float), local(some))

    def padded(self, length: int) -> "Rows":
        """The rows, then others that count for nothing, so that few lengths are ever compiled."""
        return Rows(*weighted_rows(jax.tree.leaves(self.listed()), 0, length))

    def observed(self) -> "Rows":
        """The rows that count, in NumPy arrays."""
        rows = jax.tree.map(fetch, self)
        return rows.take(np.flatnonzero(~np.isnan(rows.y) & (rows.counts > 0)))

    def missing(self) -> int:
        """The number of rows that would count, but have no y."""
        return int((np.isnan(fetch(self.y)) & (fetch(self.counts) > 0)).sum())


def as_cells(X: Array) -> Array | Cells:
    """X as `Cells`, if it is large and lists the cells of a grid in some order of the axes."""
    if not isinstance(X, np.ndarray) or len(X) < _WORTH_LOOKING or X.shape[1] not in (2, 3):
        return X
    if np.count_nonzero(X[1] != X[0]) != 1:
        return X
    strides = [int(np.argmax(column != column[0])) for column in X.T]
    order = tuple(np.argsort(strides)[::-1].tolist())
    steps = [len(X), *(strides[column] for column in order)]
    if 0 in steps or any(a % b or a == b for a, b in itertools.pairwise(steps)):
        return X
    shape = [a // b for a, b in itertools.pairwise(steps)]
    axes = tuple(
        X[: steps[k] : steps[k + 1], column].astype(float) for k, column in enumerate(order)
    )
    sites = Sites(axes, order)
    fits = math.prod(shape) == len(X) and all(
        (X[:, k].reshape(shape) == sites.column(k)).all() for k in order
    )
    return Cells(axes, order) if fits else X
