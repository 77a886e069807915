"""Observations of one output."""

import itertools
import math
from typing import NamedTuple

import equinox as eqx
import numpy as np

from jbayes._foundation.mesh import local
from jbayes._foundation.trees import Array, Module, namespace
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
    """Observations. A row whose y is NaN is missing."""

    weight: Array  # (n,)
    X: Array  # (n, d), or Cells
    y: Array  # (n,)

    def listed(self) -> "Rows":
        """The rows with X as an array."""
        return self._replace(X=self.X.sites().points()) if isinstance(self.X, Cells) else self

    def take(self, chosen: np.ndarray) -> "Rows":
        """Some of the rows, in float64, without listing the rest."""
        if isinstance(self.X, Cells):
            places = np.unravel_index(chosen, [len(axis) for axis in self.X.axes])
            picked = [axis[place] for axis, place in zip(self.X.axes, places, strict=True)]
            X = namespace(*picked).stack([picked[k] for k in np.argsort(self.X.order)], axis=1)
        else:
            X = self.X[chosen]
        some = local((self.weight[chosen], X, self.y[chosen]))
        return Rows(*(array.astype(float) for array in some))


class Errors(NamedTuple):
    """Known measurement errors, and the noise variance that they add to."""

    std_error: Array  # (n,)
    noise: Array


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
