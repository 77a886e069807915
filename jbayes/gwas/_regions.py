"""The genome as regions with no edge between them, and what each SNP can add to a graph.

In a decomposable graph the phenotype cannot touch two distant parts of one connected stretch, since
that closes a cycle with no chord. So that linkage along a whole chromosome does not leave room for
only one locus, the genome is cut at its weakest links into regions of at most 64 SNPs.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from jbayes.gwas._variants import Variants

Count = TypeVar("Count", float, np.ndarray)

# The most SNPs in a region, so that a 64-bit word can mark those joined to the phenotype.
LENGTH = 64
# The log weight of what is ruled out. Being finite, it can be subtracted from itself.
NEVER = -1e30
# The number of values of π at which edge probabilities are computed.
_NODES = 4


class Regions(NamedTuple):
    """Arrays with axes (site, ..., region). Short regions end in padding that changes nothing."""

    snp: np.ndarray  # the index in the genotypes; -1 for padding
    # log p(SNP | the k before it), for each k; NEVER where the limits forbid that clique
    linkage: np.ndarray
    # What the phenotype adds to that, when it is joined to the SNP and to the k before it
    association: np.ndarray

    @property
    def snps(self) -> int:
        return int((self.snp >= 0).sum())

    def beta(self, loci: Count, passes: Count) -> tuple[Count, Count]:
        """The beta posterior of π, given how many SNPs started a locus and how many did not.

        Its prior, Beta(1, p), expects about one locus whatever the number of SNPs.
        """
        return 1 + loci, self.snps + passes

    def without_data(self) -> "Regions":
        """The same graphs with all likelihoods equal, so that the posterior is the prior."""
        return Regions(self.snp, *(np.where(part > NEVER / 2, 0, NEVER) for part in self[1:]))


class Summary(NamedTuple):
    """A distribution over graphs at one prior probability."""

    joined: np.ndarray  # (site, region): the probability of an edge to the phenotype
    apart: np.ndarray  # one minus that, with its own digits
    log_none: np.ndarray  # (region,): the log probability of no such edge


def _gauss_rule(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights that give the mean over `values` of any polynomial of degree seven."""
    if np.ptp(values) == 0:
        return values[:1], np.ones(1)
    basis = np.linalg.qr(np.vander((values - values.mean()) / values.std(), _NODES, True))[0]
    nodes, vectors = np.linalg.eigh(basis.T * values @ basis)
    return nodes, vectors[0] ** 2


def average(summarize: Callable[[float], Summary], probabilities: np.ndarray) -> Summary:
    """The posterior given π, averaged over equally likely values of π.

    Unlike a count of the edges in sampled graphs, this resolves probabilities however small.
    """
    roots, weight = _gauss_rule(np.sqrt(probabilities.ravel()))
    joined, apart, log_none = map(np.array, zip(*map(summarize, roots**2), strict=True))
    log_none = np.logaddexp.reduce(log_none + np.log(weight)[:, None], axis=0)
    return Summary(np.tensordot(weight, joined, 1), np.tensordot(weight, apart, 1), log_none)


def map_order(variants: Variants, usable: np.ndarray) -> np.ndarray:
    """The usable SNPs by chromosome and position. Ties keep their order."""
    order = np.lexsort((variants.position, variants.chromosome_numbers()))
    return order[usable[order]]


def _within_reach(
    chromosome: np.ndarray, position: np.ndarray, most: int, limit: float
) -> np.ndarray:
    """Whether each SNP may be joined to the k before it, as (k, snps)."""
    back = np.arange(len(position)) - np.arange(most)[:, None]
    far = back.clip(0)
    return (back >= 0) & (chromosome[far] == chromosome) & (position - position[far] <= limit)


def _cut_costs(linkage: np.ndarray) -> np.ndarray:
    """The log likelihood lost by the SNPs after each gap if they may not reach across it."""
    best = np.maximum.accumulate(linkage, axis=0)
    losses = np.pad(best[-1] - best, ((0, 0), (0, len(best))))
    return np.sum([loss[k : k + best.shape[1]] for k, loss in enumerate(losses)], axis=0)


def _starts(chromosome: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """The cheapest cuts that leave no region too long or on two chromosomes, and the far end."""
    first = np.searchsorted(chromosome, chromosome)
    total, previous = np.append(cost + 1, 0), [0]  # the extra 1 saves needless cuts
    for end, earliest in enumerate(first.tolist(), 1):
        earliest = max(earliest, end - LENGTH)
        previous.append(earliest + int(total[earliest:end].argmin()))
        total[end] += total[previous[end]]
    starts = [len(cost)]
    while starts[-1]:
        starts.append(previous[starts[-1]])
    return np.array(starts[::-1])


def cut(variants: Variants, snps: np.ndarray, windows: np.ndarray, max_distance: float) -> Regions:
    """Regions from the scores of the windows over `snps`, which are in map order."""
    chromosome, most = variants.chromosome_numbers()[snps], windows.shape[1] - 1
    alone, with_y = windows[:, 1:] - np.roll(windows[:, :-1], 1, axis=2)
    allowed = _within_reach(chromosome, variants.position[snps], most, max_distance)
    linkage = np.where(allowed, alone - alone[0], NEVER)
    starts, sites = _starts(chromosome, _cut_costs(linkage)), np.arange(LENGTH)[:, None]
    real = sites < np.diff(starts)
    index = np.where(real, starts[:-1] + sites, 0)
    open_ = real[:, None] & (np.arange(most) <= sites)[..., None] & allowed[:, index].swapaxes(0, 1)
    linkage, association = (
        np.where(open_, part[:, index].swapaxes(0, 1), NEVER) for part in (linkage, with_y - alone)
    )
    linkage[:, 0] = 0
    return Regions(np.where(real, snps[index], -1), linkage, association)
