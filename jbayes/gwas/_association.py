"""The result of `graphical`."""

from typing import Any

import numpy as np

from jbayes._display.text import Text
from jbayes._runtime.trees import Array, Module
from jbayes.gwas._report import format_table, manhattan, name_columns
from jbayes.gwas._variants import Variants


class Sampling(Module):
    """What the chains did.

    Attributes:
        prior_probability, loci: (chain, draw) values of π and of the number of loci.
        frequency: (chain, p) shares of draws in which each SNP is joined to the phenotype.
        r_hat, effective_size: the worst over π, the number of loci and the uncertain edges.
    """

    prior_probability: Array
    loci: Array
    frequency: Array
    r_hat: float
    effective_size: float

    @property
    def converged(self) -> bool:
        """Whether the chains agree."""
        return bool(self.r_hat < 1.05)


class Association(Module):
    """Each SNP's evidence of association, averaged over graphs.

    SNPs in strong linkage share one locus's probability, so judge a locus by `table`.

    Attributes:
        probability: for each SNP, the posterior probability of an edge to the phenotype.
        log10_bayes_factor: the log of that edge's posterior odds over its prior odds.
        region: the region of each SNP. One with no variation has −1, and probability zero.
        region_log10_odds: for each region, the posterior odds that it has an edge.
        trend_z: the single-SNP trend test.
        sampling: the chains and their checks; None for the exact recursion.
    """

    probability: Array
    log10_bayes_factor: Array
    region: Array
    region_log10_odds: Array
    trend_z: Array
    sampling: Sampling | None
    variants: Variants

    @property
    def bayes_factor(self) -> Array:
        """For each SNP, the posterior odds of an edge over its prior odds, up to 1e300."""
        return 10.0 ** self.log10_bayes_factor.clip(max=300)

    def leads(self, threshold: float = 0.5) -> np.ndarray:
        """The likeliest SNP of each region with a probability above `threshold`, best first."""
        odds, region = np.asarray(self.region_log10_odds), np.asarray(self.region)
        found = np.flatnonzero(_probability(odds) > threshold)
        order = np.lexsort(
            (-np.asarray(self.log10_bayes_factor), -np.asarray(self.probability), region)
        )
        return order[np.searchsorted(region[order], found[np.argsort(-odds[found])])]

    def table(self, threshold: float = 0.5) -> dict[str, Any]:
        """A row for each of the `leads`, as columns that pandas or polars can take."""
        snps = self.leads(threshold)
        odds = np.asarray(self.region_log10_odds)[np.asarray(self.region)[snps]]
        return {
            **name_columns(self.variants, snps),
            "probability": np.asarray(self.probability)[snps],
            "log10_bayes_factor": np.asarray(self.log10_bayes_factor)[snps],
            "region_probability": _probability(odds),
            "region_log10_odds": odds,
        }

    def summary(self) -> Text:
        """The associated regions as text."""
        method = "exact"
        if self.sampling is not None:
            r_hat, size = self.sampling.r_hat, self.sampling.effective_size
            method = f"R-hat {r_hat:.3f}, {size:.0f} effective draws"
        heading = (
            f"{len(self.leads())} associated region(s) in {len(self.variants):,} SNPs; {method}"
        )
        return Text(f"{heading}\n{format_table(self.table())}")

    def __repr__(self) -> str:
        return self.summary()

    def plot(self, axes: Any = None) -> Any:
        """Manhattan plots of the trend test and of the probabilities. Returns the two axes."""
        trend_z, height = np.asarray(self.trend_z), np.asarray(self.probability)
        return manhattan(self.variants, trend_z, height, "probability", self.leads(), axes)


def _probability(log10_odds: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -np.log(10) * log10_odds))
