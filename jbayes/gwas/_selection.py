"""The result of `hyperlasso`."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from scipy import special

from jbayes._display.text import Text
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import Array, Module
from jbayes.gwas._covariates import Encoding
from jbayes.gwas._genotypes import Genotypes, as_genotypes, people_of
from jbayes.gwas._modes import Coded, Mode
from jbayes.gwas._report import format_table, manhattan, name_columns
from jbayes.gwas._variants import Variants


class Selection(Module):
    """The SNPs at the best posterior mode found, and the other modes.

    Attributes:
        modes: each distinct `Mode`, best first.
        trend_z: the single-SNP trend test of every SNP, given the covariates; NaN if constant.
        variants: the map of all SNPs.
        people: how many had a phenotype and all covariates.
    """

    modes: tuple[Mode, ...]
    trend_z: Array
    variants: Variants
    encoding: Encoding
    people: int
    binary: bool
    type1_error: float

    @property
    def selected(self) -> Array:
        """The indices of the SNPs with an effect, in ascending order."""
        return self.modes[0].selected

    @property
    def effects(self) -> Array:
        """For each selected SNP, the log odds ratio or change in y for one unit of its coding."""
        return self.modes[0].effects

    @property
    def codings(self) -> tuple[str, ...]:
        """The coding in which each selected SNP entered."""
        return self.modes[0].codings

    @property
    def pairs(self) -> np.ndarray:
        """The indices of the SNPs that interact, with shape (pairs, 2)."""
        return self.modes[0].pairs

    @property
    def pair_effects(self) -> Array:
        """For each pair, the effect of the product of their centred codings."""
        return self.modes[0].pair_effects

    @property
    def covariate_effects(self) -> dict[Hashable, float]:
        """The effect of each covariate, by name or position."""
        effects = np.asarray(self.modes[0].covariate_effects).tolist()
        return dict(zip(self.encoding.names, effects, strict=True))

    @property
    def log_posterior(self) -> float:
        """The objective at the best mode."""
        return self.modes[0].log_posterior

    def table(self) -> dict[str, Any]:
        """A row for each selected SNP, as columns that pandas or polars can take."""
        snps = np.asarray(self.selected)
        found = sum(np.isin(snps, mode.selected) * mode.runs for mode in self.modes)
        return {
            **name_columns(self.variants, snps),
            "allele": self.variants.allele[snps].tolist(),
            "coding": list(self.codings),
            "effect": np.asarray(self.effects),
            "trend_p": 2 * special.ndtr(-abs(np.asarray(self.trend_z)[snps])),
            "share_of_runs": found / sum(mode.runs for mode in self.modes),
        }

    def summary(self) -> Text:
        """The selected SNPs and interactions as text."""
        lines = [
            f"{len(self.selected)} of {len(self.variants):,} SNPs selected in {self.people:,} "
            f"people at type-I error {self.type1_error:g}; log posterior "
            f"{self.log_posterior:.3f}, the best of {len(self.modes)} mode(s)",
            format_table(self.table()),
        ]
        for pair, effect in zip(self.pairs, np.asarray(self.pair_effects), strict=True):
            lines.append(f"{' × '.join(map(self.variants.label, pair))}  {effect:.4g}")
        return Text("\n".join(lines))

    def __repr__(self) -> str:
        return self.summary()

    @in_float64
    def predict(self, genotypes: Any, *, covariates: Any = None) -> Array:
        """The probability of being a case, or the expected trait, for each person.

        The result is in the order of the genotypes' people. SNPs are matched by name, or else by
        position, or else by column; and then by allele. A missing call counts as the training
        mean, and a missing covariate gives NaN. A probability is relative to the share of cases
        in the training data.
        """
        genotypes, mode = as_genotypes(genotypes), self.modes[0]
        columns = self.encoding.read(covariates, people_of(genotypes))
        main, left, right = (self._values(coded, genotypes) for coded in (mode.main, *mode.factors))
        design = np.concatenate([columns, main, left * right], axis=1)
        effects = np.concatenate([mode.covariate_effects, mode.effects, mode.pair_effects])
        predictor = mode.intercept + design @ effects
        return special.expit(predictor) if self.binary else predictor

    def _values(self, coded: Coded, genotypes: Genotypes) -> np.ndarray:
        places, swapped = genotypes.variants.locate(self.variants, np.asarray(coded.snps))
        copies = genotypes.read(places)
        return coded(np.where(swapped, 2 - copies, copies))

    def plot(self, axes: Any = None) -> Any:
        """Manhattan plots of the trend test and of the selected effects. Returns the two axes."""
        snps, height = np.asarray(self.selected), np.zeros(len(self.variants))
        height[snps] = np.asarray(self.effects)
        label = "log odds ratio" if self.binary else "effect"
        axes = manhattan(self.variants, np.asarray(self.trend_z), height, label, snps, axes)
        axes[0].axhline(-np.log10(self.type1_error), color="black", linewidth=0.6, linestyle="--")
        return axes
