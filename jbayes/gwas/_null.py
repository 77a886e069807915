"""The model with covariates and no SNP, under which error rates are reckoned."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import special

from jbayes._runtime.errors import InputError
from jbayes.gwas._climb import Active, Likelihood, climb
from jbayes.gwas._genotypes import Genotypes
from jbayes.gwas._priors import Laplace
from jbayes.gwas._study import Study
from jbayes.gwas._terms import Terms

# A direction with less than this share of the variance is a combination of the others.
COLLINEAR = 1e-10


class Basis(NamedTuple):
    """Orthogonal rows that span a constant and some columns: rows = transformᵀ (1, columns)ᵀ."""

    rows: np.ndarray
    transform: np.ndarray

    @classmethod
    def of(cls, columns: np.ndarray) -> "Basis":
        people, centre = len(columns), columns.mean(axis=0)
        std = np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), np.inf)
        left, values, right = np.linalg.svd((columns - centre) / std, full_matrices=False)
        kept = values**2 > COLLINEAR * people
        slopes = (right[kept] / std).T * (people**0.5 / values[kept])
        transform = np.block([[1, -centre @ slopes], [np.zeros((len(centre), 1)), slopes]])
        return cls(np.vstack([np.ones(people), people**0.5 * left[:, kept].T]), transform)


class Null:
    """The fit of a likelihood's basis alone, and the variance of scores about it."""

    def __init__(self, likelihood: Likelihood) -> None:
        y, (free, people) = likelihood.y, likelihood.basis.shape
        start, none = np.zeros(free), np.empty(0)
        start[0] = special.logit(y.mean()) if likelihood.binary else y.mean()
        nothing = Active(none.astype(int), none, none, none, np.empty((0, people)))
        self.likelihood, self.point = likelihood, climb(likelihood, Laplace(), start, nothing)
        self.residual = y - self.point.mean
        # Dividing by n with no covariates makes the score test Armitage's.
        self.variance = self.residual @ self.residual / (people - free + 1)
        self.weight = likelihood.weight(self.point.mean) * (
            1 if likelihood.binary else self.variance
        )

    def require_unexplained(self) -> None:
        """Refuse covariates that leave nothing to chance."""
        y, binary = self.likelihood.y, self.likelihood.binary
        separated = binary and abs(self.residual).max() < 0.5
        if separated or self.variance < COLLINEAR * y.var():
            raise InputError(
                "The covariates predict y exactly, which leaves nothing for SNPs to explain; "
                "check that neither y itself nor a column of IDs is among them."
            )

    @functools.cached_property
    def _whitened(self) -> np.ndarray:
        """The basis as columns Q with QᵀWQ = I, less directions that have no weight."""
        basis = self.likelihood.basis
        values, vectors = np.linalg.eigh((basis * self.weight) @ basis.T)
        kept = values > COLLINEAR * values.max()
        return basis.T @ (vectors[:, kept] / np.sqrt(values[kept]))

    def adjust(self, columns: np.ndarray) -> np.ndarray:
        """What is left of each row of `columns` after weighted regression on the basis."""
        return columns - (columns * self.weight) @ self._whitened @ self._whitened.T

    def score_std(self, terms: Terms) -> np.ndarray:
        """The null standard deviation of every term's score: NaN if it has none to speak of."""
        plain = self.weight.mean() * terms.observed * terms.varies
        variance = plain
        if len(self.likelihood.basis) > 1:
            variance = terms.squares(self.weight, self.weight[:, None] * self._whitened)
        return np.sqrt(np.where(variance > 1e-6 * plain, variance, np.nan))


class Units(NamedTuple):
    """How the trait was standardised, and the map from the null's basis to the covariates."""

    centre: float
    scale: float
    transform: np.ndarray


def fit_null(study: Study, *, by_residual: bool = True) -> tuple[Null, Units]:
    """The null model, with a measurement scaled by its own spread or that of its residuals."""
    basis, y = Basis.of(study.covariates), study.y
    centre, scale = (0.0, 1.0) if study.binary else (y.mean(), y.std())
    null = Null(Likelihood((y - centre) / scale, study.binary, basis.rows))
    null.require_unexplained()
    if by_residual and not study.binary:
        scale *= null.variance**0.5
        null = Null(null.likelihood._replace(y=(y - centre) / scale))
    return null, Units(centre, scale, basis.transform)


def trend_test(genotypes: Genotypes, null: Null) -> np.ndarray:
    """The score test of each SNP's additive coding, as Z."""
    terms = Terms(genotypes, ("additive",))
    return (terms.scores(null.residual) / null.score_std(terms))[0]
