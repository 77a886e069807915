"""Kernel functions at inducing points."""

import math
from collections.abc import Hashable
from typing import Any, ClassVar

import equinox as eqx
import jax
import numpy as np

from jbayes._runtime import linalg
from jbayes._runtime.backend import stop_gradient, xp
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_float
from jbayes._runtime.trees import Array, replace
from jbayes._tables.columns import Columns, as_selection
from jbayes._tables.table import as_frame, column_names, read_points
from jbayes.basis._base import Basis

# Added to the unit diagonal of the points' correlations, so that close points do no harm.
_JITTER = 1e-9
# The polynomial in √(2ν) r that multiplies exp(-√(2ν) r), for each ν that has one.
CLOSED_FORMS = {0.5: (1.0,), 1.5: (1.0, 1.0), 2.5: (1.0, 1.0, 1 / 3), 3.5: (1.0, 1.0, 0.4, 1 / 15)}


def squared_distances(a: Array, b: Array) -> Array:
    """Between each row of `a` and each of `b`. Below its own rounding error a distance is zero."""
    lengths = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1)[None, :]
    square = lengths - 2 * a @ b.T
    return xp.where(square > 1e-14 * lengths, square, 0)


def correlation(square: Array, nu: float) -> Array:
    """Matérn's correlation at squared distances, in lengthscales."""
    if nu == math.inf:
        return xp.exp(-0.5 * square)
    # At zero the root has no derivative.
    z = xp.where(square > 0, xp.sqrt(2 * nu * xp.where(square > 0, square, 1)), 0)
    return sum(c * z**k for k, c in enumerate(CLOSED_FORMS[nu])) * xp.exp(-z)


class Kernel(Basis):
    """A Gaussian process over any number of columns, through its values at inducing points.

    The features are L⁻¹k(points, x), where LLᵀ = k(points, points) and k is the correlation
    function of the `Matern` or `SquaredExponential` prior. With every row as a point this is the
    exact process. φ depends on the lengthscales, so each step of learning them rereads the rows.

    Args:
        points: (size, columns): where the functions sit. A frame also names the columns.
        columns: Positions or names. Left out, those of the frame, or else every column.
    """

    default_prior: ClassVar[str] = "Matern"
    _numpy: ClassVar[bool] = True

    points: Array
    columns: tuple[Hashable, ...] | None = eqx.field(static=True)
    indices: tuple[int, ...] = eqx.field(static=True, repr=False)
    # What the prior lends it: the smoothness, the lengthscales, and L⁻¹.
    nu: float | None = eqx.field(static=True, repr=False)
    lengthscale: Array | None = eqx.field(repr=False)
    whitener: Array | None = eqx.field(repr=False)
    # The mean over the rows of the share of the process's variance that the features miss.
    missed: Array = eqx.field(repr=False)

    def __init__(self, points: Any, *, columns: Any = None) -> None:
        given: Any = as_float(points, "points") if isinstance(points, jax.Array) else points
        chosen = as_selection(columns)
        if chosen and set(chosen) <= set(column_names(given := as_frame(given)) or ()):
            given = {name: given[name] for name in chosen}
        points, found = read_points(given, "points")
        if len(points) == 0:
            raise InputError("points is empty; give at least one inducing point.")
        self.points, self.indices, self.missed = points.astype(float), (), np.zeros(())
        named = found.names and all(isinstance(name, str) for name in found.names)
        self.columns = found.names if columns is None and named else chosen
        self.nu = self.lengthscale = self.whitener = None

    @property
    def size(self) -> int:
        return self.points.shape[-2]

    @property
    def reads(self) -> tuple[int, ...]:
        return self.indices

    def bind(self, columns: Columns, position: int = 0) -> Basis:
        indices = columns.select(self.columns)
        if len(indices) != self.points.shape[-1]:
            raise InputError(
                f"Kernel has points in {self.points.shape[-1]} columns but reads {len(indices)} "
                "of X; choose them with columns=."
            )
        return replace(self, indices=indices)

    def at(self, lengthscale: Array) -> "Kernel":
        """The basis with the lengthscales of its prior."""
        shaped = replace(self, lengthscale=xp.broadcast_to(lengthscale, self.points.shape[1:]))
        lower = linalg.cholesky(shaped._correlation(self.points) + _JITTER * xp.eye(self.size))
        return replace(shaped, whitener=linalg.invert(lower, exact=True))

    def _correlation(self, x: Array) -> Array:
        assert self.nu is not None
        assert self.lengthscale is not None
        middle = stop_gradient(self.points.mean(axis=0, keepdims=True))
        a, b = ((rows - middle) / self.lengthscale[None, :] for rows in (self.points, x))
        return correlation(squared_distances(a, b), self.nu)

    def features(self, X: Array) -> Array:
        if self.whitener is None:
            raise InputError(
                "A Kernel basis takes its shape from a Matern or SquaredExponential prior in "
                "jb.fit, as a whole term of the sum. Elsewhere, use post.basis from such a fit."
            )
        return self.whitener @ self._correlation(X[:, np.array(self.indices)])
