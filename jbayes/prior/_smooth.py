"""The difference penalty of P-splines."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import numpy as np

from jbayes._parameters.learn import as_hyperparameter
from jbayes._runtime.backend import xp
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_count
from jbayes._runtime.trees import Array
from jbayes.basis._base import Basis, Monomial, multiply, shape_of
from jbayes.basis._spline import BSpline
from jbayes.prior._base import Prior, along, per_axis, require_one_per_axis


class Smooth(Prior):
    """A penalty on differences between neighbouring B-spline weights.

    The weights have precision Σₐ λₐ DₐᵀDₐ, where Dₐ takes differences along spline axis a.
    Polynomials of degree below `order` are left flat, and those that another term already has
    are constrained away, so `Constant() + BSpline(...)` is a valid model.

    Args:
        order: The order of the differences.
        precision: λ: one for all spline axes, or one for each. Left out, one for each is learned.
    """

    spans_terms: ClassVar[bool] = False
    amplitude: ClassVar[tuple[str, int]] = ("precision", -1)

    order: int = eqx.field(static=True)
    precision: Any

    def __init__(self, order: int = 2, precision: Any = None) -> None:
        self.order = as_count(order, "order", least=1)
        self.precision = as_hyperparameter(precision, "precision", rank=1)

    def objection(self, term: Basis) -> str | None:
        return None if _spline_axes(term) else "Smooth needs a BSpline factor"

    def check(self, term: Basis) -> None:
        require_one_per_axis(self.precision, "precision", len(_spline_axes(term)))
        if any(term.factors[axis].size <= self.order for axis in _spline_axes(term)):
            raise InputError(
                f"Smooth(order={self.order}) needs splines of size above {self.order}."
            )

    def _penalties(self, term: Basis) -> list[Array]:
        """The eigenvalues of each axis's penalty, shaped to broadcast over the weights."""
        shape = shape_of(term)
        return [along(_modes(shape[a], self.order)[0], a, len(shape)) for a in _spline_axes(term)]

    def log_variance(self, term: Basis) -> Array:
        penalties = self._penalties(term)
        weights = xp.broadcast_to(self.precision, (len(penalties),))
        total = sum(weights[k] * penalty for k, penalty in enumerate(penalties))
        total = xp.broadcast_to(total, shape_of(term)).ravel()
        return -xp.log(xp.where(self.flat(term), 1, total))

    def typical(self, term: Basis, extent: Array, roughness: Array) -> dict[str, Array]:
        # The smoothest penalised mode of every axis starts with the same variance.
        lowest = np.array([penalty.ravel()[self.order] for penalty in self._penalties(term)])
        return {"precision": per_axis(xp.asarray(1 / lowest))}

    def flat(self, term: Basis) -> np.ndarray:
        return np.broadcast_to(sum(self._penalties(term)) == 0, shape_of(term)).ravel()

    def null_space(self, term: Basis) -> dict[int, Monomial]:
        choices = []
        for factor in term.factors:
            if isinstance(factor, BSpline):
                degrees = range(min(self.order, factor.degree + 1))
                choices.append([(factor.index,) * degree for degree in degrees])
            else:
                choices.append(list(factor.monomials() or ()))
        found = {}
        for choice in itertools.product(*map(enumerate, choices)):
            place, monomials = zip(*choice, strict=True)
            found[int(np.ravel_multi_index(place, shape_of(term)))] = multiply(monomials)
        return found

    @property
    def rotates(self) -> bool:
        return True

    def rotation(self, term: Basis) -> Sequence[Array]:
        return [
            _modes(f.size, self.order)[1] if isinstance(f, BSpline) else np.eye(f.size)
            for f in term.factors
        ]


def _spline_axes(term: Basis) -> list[int]:
    return [axis for axis, factor in enumerate(term.factors) if isinstance(factor, BSpline)]


@functools.lru_cache(maxsize=32)
def _modes(size: int, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and vectors of DᵀD: polynomials by degree, then the rest, smoothest first."""
    polynomials = np.linalg.qr(np.vander(np.linspace(-1, 1, size), order, increasing=True))[0]
    # The singular values of D keep digits that the eigenvalues of DᵀD would lose.
    _, values, vectors = np.linalg.svd(np.diff(np.eye(size), order, axis=0), full_matrices=False)
    return np.r_[np.zeros(order), values[::-1] ** 2], np.c_[polynomials, vectors[::-1].T]
