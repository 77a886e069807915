"""Markov chains over the graph and the prior probability π that a locus starts at a SNP.

Given π the regions are independent. A sweep offers each region a whole new graph, drawn from its
posterior at a reference value of π, and accepts it by the Metropolis–Hastings rule. Cliques and
edges to the phenotype thus move together, past barriers that would stop single edges. Then π is
drawn from its beta conditional.
"""

from typing import NamedTuple

import jax
import numpy as np

from jbayes._inference.diagnostics import bulk_ess, r_hat
from jbayes.gwas._graphs import Draws, GraphPrior, draw_graphs, expected_counts
from jbayes.gwas._regions import LENGTH, Regions

# The number of sweeps that each chain discards.
_WARMUP = 50
# The most EM steps taken to choose the reference value of π.
_MOST_TUNING = 20
# Edges that are present, or absent, in less than this share of draws are not monitored.
_SETTLED = 0.05


class Space(NamedTuple):
    """The graphs to be averaged over."""

    regions: Regions
    overlap: bool

    def prior(self, probability: float) -> GraphPrior:
        return GraphPrior.of(self.regions.linkage.shape[1], probability, self.overlap)


class Chains(NamedTuple):
    """Draws, with leading axes (chain, draw)."""

    probability: np.ndarray
    loci: np.ndarray
    edges: np.ndarray  # a last axis of regions, with a bit for each site

    def frequency(self) -> np.ndarray:
        """The share of each chain's draws that join each site, as (chain, site, region)."""
        return np.stack([(self.edges >> site & 1).mean(axis=1) for site in range(LENGTH)], axis=1)

    def diagnose(self, frequency: np.ndarray) -> tuple[float, float]:
        """The worst R-hat and effective sample size of π, the loci and the uncertain edges."""
        site, region = np.nonzero(abs(frequency.mean(axis=0) - 0.5) < 0.5 - _SETTLED)
        edges = self.edges[..., region] >> site.astype(np.uint64) & 1
        series = np.dstack([self.probability, self.loci, edges])
        return float(r_hat(series).max()), float(bulk_ess(series).min())


def _reference(space: Space) -> float:
    """A value of π near the centre of its posterior, by EM."""
    probability = 1 / (1 + space.regions.snps)
    for _ in range(_MOST_TUNING):
        a, b = space.regions.beta(*expected_counts(space.regions, space.prior(probability)))
        previous, probability = probability, a / (a + b)
        if abs(probability - previous) < 0.05 * probability:
            break
    return probability


def _advance(
    random: np.random.Generator, space: Space, offers: Draws, reference: float, fixed: bool
) -> Chains:
    """Run the chains through their offers, which are (sweep, chain, region) arrays."""
    chains = offers.edges.shape[1]
    # The chains start far apart, so that their agreement means something.
    probability: np.ndarray = np.full(chains, reference) ** (
        1 if fixed else np.linspace(1.5, 0.5, chains)
    )
    state, found = Draws(*(part[0] for part in offers)), []
    for offer in map(Draws, *offers):
        log_ratio = np.log(probability / reference)[:, None] * (1.0 * offer.loci - state.loci)
        log_ratio += np.log((1 - probability) / (1 - reference))[:, None] * (
            1.0 * offer.passes - state.passes
        )
        accepted = random.standard_exponential(log_ratio.shape) >= -log_ratio
        state = Draws(*(np.where(accepted, *pair) for pair in zip(offer, state, strict=True)))
        loci, passes = state.loci.sum(axis=1, dtype=int), state.passes.sum(axis=1, dtype=int)
        if not fixed:
            probability = random.beta(*space.regions.beta(np.asarray(loci), np.asarray(passes)))
        found.append((probability, loci, state.edges))
    return Chains(*(np.stack(part, axis=1) for part in zip(*found[_WARMUP:], strict=True)))


def run_chains(
    random: np.random.Generator,
    space: Space,
    probability: float | None,
    shape: tuple[int, int],
) -> Chains:
    """(chains, draws) graphs from the posterior, with π fixed at `probability` or else drawn."""
    (chains, draws), reference = shape, probability or _reference(space)
    key = jax.random.key(random.integers(1 << 62))
    offers = draw_graphs(key, space.regions, space.prior(reference), chains * (draws + _WARMUP))
    offers = Draws(*(part.reshape(draws + _WARMUP, chains, -1) for part in offers))
    return _advance(random, space, offers, reference, probability is not None)
