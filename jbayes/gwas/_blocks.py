"""The exact posterior over graphs made of disjoint blocks of consecutive SNPs.

A block is a clique, and with probability π all its SNPs are joined to the phenotype. The posterior
is a product over blocks, so sums over all partitions obey F(j) = Σᵢ F(i) W(i, j).
"""

import numpy as np
from scipy import interpolate, special

from jbayes.gwas._packing import in_parallel
from jbayes.gwas._regions import LENGTH, NEVER, Regions, Summary

# The likelihood of π is computed at this many values.
_KNOTS = 16
# It is then interpolated to this many, for quadrature.
_NODES = 4096


def _block_scores(regions: Regions) -> np.ndarray:
    """The log likelihood of each block, as (label, first site, length − 1, region)."""
    most = regions.linkage.shape[1]
    sites, depths = np.arange(LENGTH)[:, None] + np.arange(most), np.arange(most)
    linkage, association = (
        np.where(sites[..., None] < LENGTH, part[sites % LENGTH, depths], NEVER).cumsum(axis=1)
        for part in regions[1:]
    )
    return np.stack([linkage, linkage + association])


def _label_priors(regions: Regions, probability: float) -> np.ndarray:
    labels = np.array([np.log1p(-probability), np.log(probability)])
    return labels[:, None, None, None] * (regions.snp >= 0)[:, None]


def _sums_before(weight: np.ndarray) -> np.ndarray:
    """The log total over partitions of the sites before each."""
    total = np.zeros((LENGTH + 1, weight.shape[2]))
    for end in range(1, LENGTH + 1):
        first = np.arange(max(end - weight.shape[1], 0), end)
        total[end] = np.logaddexp.reduce(total[first] + weight[first, end - first - 1])
    return total


def _sums_after(weight: np.ndarray) -> np.ndarray:
    """The log total over partitions of the sites from each on, past the end too."""
    most = weight.shape[1]
    total = np.zeros((LENGTH + most, weight.shape[2]))
    for first in reversed(range(LENGTH)):
        total[first] = np.logaddexp.reduce(weight[first] + total[first + 1 :][:most])
    return total


def summarize_blocks(regions: Regions, probability: float) -> Summary:
    """Each SNP's probability of lying in a block that is joined to the phenotype."""
    weights = _block_scores(regions) + _label_priors(regions, probability)
    either, most = np.logaddexp(*weights), weights.shape[2]
    before, after = _sums_before(either), _sums_after(either)
    ends = np.arange(LENGTH)[:, None] + np.arange(1, most + 1)
    blocks = np.exp(before[:-1, None] + weights + after[ends] - before[-1])
    covering = np.zeros((2, *regions.snp.shape))
    for offset in range(most):
        covering[:, offset:] += blocks[:, : LENGTH - offset, offset:].sum(axis=2)
    return Summary(covering[1], covering[0], _sums_before(weights[0])[-1] - before[-1])


def probability_quantiles(regions: Regions) -> np.ndarray:
    """Evenly spaced quantiles of the posterior of π, by quadrature over its log odds."""
    scores, knots = _block_scores(regions), np.linspace(-np.log(regions.snps) - 8, 3, _KNOTS)

    def log_likelihood(probability: float) -> float:
        weights = scores + _label_priors(regions, probability)
        return _sums_before(np.logaddexp(*weights))[-1].sum()

    values = in_parallel(log_likelihood, special.expit(knots).tolist(), "summing over blocks")
    nodes = np.linspace(knots[0], knots[-1], _NODES)
    probability, (a, b) = special.expit(nodes), regions.beta(0, 0)
    log_density = interpolate.CubicSpline(knots, values)(nodes)
    mass = special.softmax(log_density + a * np.log(probability) + b * np.log1p(-probability))
    return np.interp((np.arange(_NODES) + 0.5) / _NODES, mass.cumsum() - mass / 2, probability)
