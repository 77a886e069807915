"""Posterior modes in the user's units."""

from collections.abc import Iterable

import equinox as eqx
import numpy as np

from jbayes._runtime.trees import Array, Module, replace
from jbayes.gwas._null import Units
from jbayes.gwas._search import Search
from jbayes.gwas._terms import Terms, apply_coding


class Coded(Module):
    """Codings of some SNPs, less their means in the training data."""

    snps: Array
    mean: Array
    codings: tuple[str, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, chosen: np.ndarray, terms: Terms) -> "Coded":
        codings, snps = np.divmod(chosen, terms.snps)
        return cls(snps, terms.mean[codings, snps], tuple(terms.codings[c] for c in codings))

    def __call__(self, copies: np.ndarray) -> np.ndarray:
        """The values at (people, snps) copies of the allele. A missing call counts as the mean."""
        values = np.empty(copies.shape)
        for index, coding in enumerate(self.codings):
            values[:, index] = apply_coding(coding, copies[:, index])
        return np.nan_to_num(values - np.asarray(self.mean))


class Mode(Module):
    """One posterior mode. Effects are log odds ratios, or in the units of a quantitative trait.

    Attributes:
        effects: for each selected SNP, the effect of one unit of its coding.
        rates: the prior rate ξ of each, on the standardised scale.
        pair_effects: for each pair, the effect of the product of their centred codings.
        intercept: the linear predictor at zero covariates and average genotypes.
        log_posterior: log likelihood − Σ [log f(0) − log f(β)], for the standardised trait.
        runs: how many runs ended here.
    """

    main: Coded
    effects: Array
    rates: Array
    factors: tuple[Coded, Coded]
    pair_effects: Array
    intercept: float
    covariate_effects: Array
    log_posterior: float
    converged: bool
    runs: int = 1

    def __repr__(self) -> str:
        sizes = f"{len(self.selected)} SNP(s), {len(self.pairs)} pair(s)"
        return f"Mode({sizes}; log posterior {self.log_posterior:.3f}; {self.runs} run(s))"

    @property
    def selected(self) -> Array:
        """The indices of the SNPs with an effect, in ascending order."""
        return self.main.snps

    @property
    def codings(self) -> tuple[str, ...]:
        """The coding in which each selected SNP entered."""
        return self.main.codings

    @property
    def pairs(self) -> np.ndarray:
        """The indices of the SNPs that interact, with shape (pairs, 2)."""
        return np.stack([np.asarray(factor.snps) for factor in self.factors], axis=1)


def describe(search: Search, terms: Terms, units: Units) -> Mode:
    """The point at which a search ended."""
    point, std = search.point, terms.std.ravel()
    active = point.active.take(np.argsort(point.active.term % terms.snps))
    main, joint = active.take(active.term < std.size), active.take(active.term >= std.size)
    pairs, moments = (table[joint.term - std.size] for table in (search.pairs, search.pair_moments))
    on_product = joint.sign * joint.size / moments[:, 1]
    intercept, *slopes = units.transform @ point.nuisance
    return Mode(
        main=Coded.of(main.term, terms),
        effects=units.scale * main.sign * main.size / std[main.term],
        rates=main.rate,
        factors=(Coded.of(pairs[:, 0], terms), Coded.of(pairs[:, 1], terms)),
        pair_effects=units.scale * on_product / std[pairs].prod(axis=1),
        intercept=float(units.centre + units.scale * (intercept - on_product @ moments[:, 0])),
        covariate_effects=units.scale * np.array(slopes),
        log_posterior=float(point.log_posterior),
        converged=point.converged,
    )


def distinct(modes: Iterable[Mode]) -> tuple[Mode, ...]:
    """The modes that differ in their terms, best first, with the number of runs that found each."""
    found: dict[tuple, Mode] = {}
    for mode in modes:
        terms = (*mode.selected, *mode.codings, *sorted(map(tuple, mode.pairs)))
        earlier = found.get(terms)
        found[terms] = mode if earlier is None else replace(earlier, runs=earlier.runs + 1)
    return tuple(sorted(found.values(), key=lambda mode: -round(mode.log_posterior, 8)))
