"""From the type-I error asked for to each term's prior rate ξ, the score at which it enters.

Both rules are ξ = √V z, with V the null variance of the score and z a two-sided critical value.
"""

from typing import Protocol

import numpy as np
from scipy import special

from jbayes.gwas._null import Null
from jbayes.gwas._packing import pieces
from jbayes.gwas._saddlepoint import Tails, binary_table, quantitative_table
from jbayes.gwas._terms import Terms

# A critical value is at least this share of the normal one. Only scores above that need it exactly.
_FLOOR = 0.85


def normal_critical(level: float | np.ndarray) -> np.ndarray:
    """What a standard normal exceeds in magnitude with probability `level`."""
    return -special.ndtri(np.divide(level, 2))


def shared_level(angles: np.ndarray, usable: np.ndarray, level: float) -> np.ndarray:
    """The level for each coding of a SNP at which some usable one passes with chance `level`.

    The scores are projections of one normal vector in the plane. They all fail inside a polygon,
    and the mass outside it is a sum of Owen's T over the gaps between their directions.
    """
    some = np.take_along_axis(angles, usable.argmax(axis=0)[None], axis=0)
    angles = np.sort(np.where(usable, angles, some), axis=0)
    gaps = np.diff(angles, axis=0, append=angles[:1] + np.pi)
    each = np.full(angles.shape[1], level)
    for _ in range(3):
        each *= level / (4 * special.owens_t(normal_critical(each), abs(np.tan(gaps / 2)))).sum(0)
    return each


def null_tails(null: Null, adjusted: np.ndarray, largest: float, smallest: float) -> Tails:
    """The tails of the scores of columns that `null` has adjusted."""
    if null.likelihood.binary:
        return Tails(binary_table(adjusted, null.point.mean), largest, smallest)
    return Tails(quantitative_table(adjusted, null.residual), largest, smallest)


class Rates(Protocol):
    """The rate of any term, and a lower bound on the rate of every term."""

    floor: np.ndarray  # (codings, snps); infinite for a term that can never enter

    def __call__(self, terms: np.ndarray) -> np.ndarray: ...

    def of_columns(self, null: Null, columns: np.ndarray) -> np.ndarray:
        """The rates of other standardised columns, under a null with more in it."""


class Formula:
    """The rule of Hoggart et al.: one rate, from the variance of y and the normal quantile."""

    def __init__(self, terms: Terms, null: Null, level: float) -> None:
        y = null.likelihood.y
        self._rate = np.sqrt(len(y) * y.var()) * normal_critical(level)
        self.floor = np.where(terms.varies, self._rate, np.inf)

    def __call__(self, terms: np.ndarray) -> np.ndarray:
        return np.full(len(terms), self._rate)

    def of_columns(self, null: Null, columns: np.ndarray) -> np.ndarray:
        return self(columns)


class Calibrated:
    """Each term's own V, and its own z, which allows for skewness and for the other codings."""

    def __init__(self, terms: Terms, null: Null, level: float, std: np.ndarray) -> None:
        self._terms, self._null, self._level, self._std = terms, null, level, std
        self._least = _FLOOR * normal_critical(level)
        self.floor = np.where(np.isnan(std), np.inf, self._least * std)
        self._known = np.where(np.isnan(std), np.inf, np.nan)

    def __call__(self, terms: np.ndarray) -> np.ndarray:
        fresh = np.unique(terms[np.isnan(self._known.ravel()[terms])] % self._terms.snps)
        for run in pieces(len(fresh), self._terms.genotypes.people * len(self._std)):
            snps = fresh[run]
            rates = np.maximum(self._critical(snps), self._least) * self._std[:, snps]
            self._known[:, snps] = np.where(np.isnan(rates), np.inf, rates)
        return self._known.ravel()[terms]

    def _critical(self, snps: np.ndarray) -> np.ndarray:
        usable, angles = ~np.isnan(self._std[:, snps]), self._terms.angles(snps)
        codings, places = np.nonzero(usable)
        columns = self._terms.columns(codings * self._terms.snps + snps[places])
        strictest = self._level / len(usable)
        tails = null_tails(self._null, self._null.adjust(columns), self._level, strictest)
        # A coding too rare ever to pass takes no share of the SNP's error rate.
        critical = np.full(usable.shape, np.inf)
        critical[usable] = tails.critical(np.full(len(places), self._level))
        if len(usable) > 1:
            each = shared_level(angles, np.isfinite(critical), self._level)
            critical[usable] = tails.critical(each[places])
        return critical

    def of_columns(self, null: Null, columns: np.ndarray) -> np.ndarray:
        adjusted = null.adjust(columns)
        std = np.sqrt(adjusted**2 @ null.weight)
        # A score below the floor cannot pass, so only the others need an exact critical value.
        near = (abs(columns @ null.residual) > self._least * std) & (
            std**2 > 1e-6 * null.weight.sum()
        )
        rates = np.full(len(columns), np.inf)
        if near.any():
            tails = null_tails(null, adjusted[near], self._level, self._level)
            critical = tails.critical(np.full(near.sum(), self._level))
            rates[near] = np.maximum(critical, self._least) * std[near]
        return rates
