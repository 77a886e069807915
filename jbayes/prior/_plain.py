"""Priors that suit any basis."""

from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import numpy as np

from jbayes._parameters.learn import as_hyperparameter
from jbayes._runtime import linalg
from jbayes._runtime.backend import xp
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_finite, as_positive, require
from jbayes._runtime.precision import EPSILON
from jbayes._runtime.trees import Array, is_traced
from jbayes._tables.alignment import aligned, is_pandas
from jbayes.basis._base import Basis
from jbayes.prior._base import Prior


class Flat(Prior):
    """The improper prior of density 1. The evidence is then the restricted likelihood (REML)."""

    def log_variance(self, term: Basis) -> Array:
        return xp.zeros(term.size)

    def flat(self, term: Basis) -> np.ndarray:
        return np.ones(term.size, dtype=bool)


class Isotropic(Prior):
    """Independent weights of mean 0 and one precision: Bayesian ridge regression.

    Args:
        precision: The inverse of each weight's variance. Left out, it is learned.
    """

    amplitude: ClassVar[tuple[str, int]] = ("precision", -1)

    precision: Any

    def __init__(self, precision: Any = None) -> None:
        self.precision = as_hyperparameter(precision, "precision")

    def log_variance(self, term: Basis) -> Array:
        return xp.full(term.size, -xp.log(self.precision))

    def typical(self, term: Basis, extent: Array, roughness: Array) -> dict[str, Array]:
        return {"precision": xp.ones(())}


class Normal(Prior):
    """Weights with a given mean and covariance.

    Args:
        mean: A number, or one for each weight.
        covariance: A variance, one for each weight, or a positive semi-definite matrix.
    """

    mean: Array
    covariance: Array
    root: Array | None = eqx.field(repr=False)

    def __init__(self, mean: Any, covariance: Any) -> None:
        mean, covariance = aligned(mean=mean, covariance=covariance)
        if is_pandas(covariance) and set(getattr(covariance, "columns", ())) == set(
            covariance.index
        ):
            covariance = covariance[covariance.index]
        self.mean = as_finite(mean, "mean", rank=1)
        self.covariance = as_finite(covariance, "covariance", rank=2)
        self.root = None
        if self.covariance.ndim < 2:
            as_positive(self.covariance, "covariance", rank=1, or_zero=True)
        elif self.covariance.shape[0] != self.covariance.shape[1]:
            raise InputError(f"covariance has shape {self.covariance.shape} but must be square.")
        elif not is_traced(self.covariance):
            self.root = _singular_root(np.asarray(self.covariance))

    def check(self, term: Basis) -> None:
        for name, value in (("mean", self.mean), ("covariance", self.covariance)):
            if value.ndim and len(value) != term.size:
                raise InputError(
                    f"The Normal prior's {name} has shape {value.shape}, but it covers "
                    f"{term.size} weights; give one entry for each."
                )

    def log_variance(self, term: Basis) -> Array:
        if self.covariance.ndim == 2:
            return xp.zeros(term.size)
        return xp.broadcast_to(xp.log(self.covariance), (term.size,))

    @property
    def rotates(self) -> bool:
        return self.covariance.ndim == 2

    def rotation(self, term: Basis) -> Sequence[Array] | None:
        if not self.rotates:
            return None
        return [linalg.cholesky(self.covariance) if self.root is None else self.root]

    def weight_mean(self, term: Basis) -> Array:
        return xp.broadcast_to(self.mean, (term.size,))


def _singular_root(covariance: np.ndarray) -> np.ndarray | None:
    """A square root of a covariance that has no safe Cholesky factor. Refuses invalid ones."""
    variance = np.diag(covariance)
    require(variance >= 0, "covariance has a negative variance on its diagonal.")
    scale = np.sqrt(np.where(variance > 0, variance, 1))
    correlation = covariance / np.outer(scale, scale)
    require(np.abs(correlation - correlation.T) < 1e-6, "covariance must be symmetric.")
    values, vectors = np.linalg.eigh(correlation)
    require(values > -1e-6, "covariance has a negative eigenvalue; it must be semi-definite.")
    if values[0] > 10 * len(values) * EPSILON * values[-1]:
        return None
    return scale[:, None] * vectors * np.sqrt(np.maximum(values, 0))
