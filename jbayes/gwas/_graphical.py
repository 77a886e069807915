"""Association by averaging over decomposable graphs of SNPs and case-control status."""

import functools
from typing import Any

import numpy as np

from jbayes._runtime.errors import ConvergenceWarning, InputError, warn
from jbayes._runtime.numbers import as_count, as_positive
from jbayes._runtime.precision import in_float64
from jbayes.gwas._association import Association, Sampling
from jbayes.gwas._blocks import probability_quantiles, summarize_blocks
from jbayes.gwas._graphs import summarize_graphs
from jbayes.gwas._null import fit_null, trend_test
from jbayes.gwas._options import as_chance, generator
from jbayes.gwas._regions import Regions, Summary, average, cut, map_order
from jbayes.gwas._sampler import Chains, Space, run_chains
from jbayes.gwas._study import read_study
from jbayes.gwas._windows import score_windows

# The default size of a clique. A block is joined whole, so a large one needs a great deal of data.
_METHODS = {"mcmc": 4, "blocks": 2, "blocks-mcmc": 2}
_LARGEST_CLIQUE = 8
_TINY = 1e-300


def _by_snp(values: np.ndarray, regions: Regions, snps: int, fill: float = 0) -> np.ndarray:
    """(..., site, region) values in the order of the genotypes."""
    real = regions.snp >= 0
    found = np.full((*values.shape[:-2], snps), fill, dtype=values.dtype)
    found[..., regions.snp[real]] = values[..., real]
    return found


def _log10_odds(summary: Summary) -> np.ndarray:
    return np.log10(summary.joined + _TINY) - np.log10(summary.apart + _TINY)


def _region_log10_odds(summary: Summary) -> np.ndarray:
    some = np.maximum(-np.expm1(summary.log_none), summary.joined.max(axis=0) + _TINY)
    return (np.log(some) - summary.log_none) / np.log(10)


def _check(chains: Chains, regions: Regions, snps: int) -> Sampling:
    frequency = chains.frequency()
    shares = _by_snp(frequency, regions, snps)
    sampling = Sampling(chains.probability, chains.loci, shares, *chains.diagnose(frequency))
    if not sampling.converged:
        message = f"The chains disagree (R-hat {sampling.r_hat:.2f}); raise draws."
        warn(message, ConvergenceWarning)
    return sampling


def _read_limits(max_clique: Any, max_distance: Any) -> tuple[int, float]:
    most = as_count(max_clique, "max_clique", least=1)
    if most > _LARGEST_CLIQUE:
        raise InputError(f"max_clique is {most}, but can be at most {_LARGEST_CLIQUE}.")
    if max_distance is None or max_distance == np.inf:
        return most, np.inf
    return most, float(as_positive(max_distance, "max_distance", rank=0, or_zero=True))


def _infer(
    random: np.random.Generator,
    regions: Regions,
    method: str,
    fixed: float | None,
    shape: tuple[int, int],
) -> tuple[Summary, Summary, Chains | None]:
    """The posterior, the prior at the same π, and the chains if there are any."""
    space, run = Space(regions, overlap=method == "mcmc"), None
    if method == "blocks":
        probabilities = np.array([fixed]) if fixed else probability_quantiles(regions)
    else:
        run = run_chains(random, space, fixed, shape)
        probabilities = run.probability

    def summarize(regions: Regions, probability: float) -> Summary:
        if method == "blocks":
            return summarize_blocks(regions, probability)
        return summarize_graphs(regions, space.prior(probability))

    posterior = average(functools.partial(summarize, regions), probabilities)
    return posterior, summarize(regions.without_data(), probabilities.mean()), run


@in_float64
def graphical(
    key: Any,
    genotypes: Any,
    y: Any = None,
    *,
    max_clique: int | None = None,
    max_distance: float | None = 1e6,
    prior_weight: float = 100.0,
    prior_probability: float | None = None,
    method: str = "mcmc",
    chains: int = 4,
    draws: int = 500,
) -> Association:
    """The probability that each SNP is joined to the phenotype (after Verzilli et al. 2006).

    Cliques of neighbouring SNPs model linkage, so a SNP is joined only for what its neighbours
    do not explain. No mode of inheritance is assumed. Time is linear in n and in p.

    Args:
        key: a JAX random key or a seed, for the chains and for filling in missing calls.
        genotypes: `Genotypes`, or an (n, p) array in map order. Dosages are rounded.
        y: cases and controls, with NaN for missing; by default those of the .fam file.
        max_clique: the most SNPs in a clique or in a locus, up to 8. By default 4, or 2 for blocks.
        max_distance: the most base pairs that a clique may span, or None for no limit.
        prior_weight: the total of the Dirichlet pseudo-counts. More expects smaller effects.
        prior_probability: π, the chance that a locus starts at a given SNP. Left out, it is
            averaged over, under a Beta(1, p) prior.
        method: "mcmc" samples graphs with overlapping cliques. "blocks" sums exactly over those
            with disjoint cliques, which is faster and coarser; "blocks-mcmc" samples them.
        chains, draws: the number of chains, and of sweeps kept from each.
    """
    if method not in _METHODS:
        raise InputError(f"method must be one of {list(_METHODS)}, not {method!r}.")
    max_clique = _METHODS[method] if max_clique is None else max_clique
    random, (most, distance) = generator(key), _read_limits(max_clique, max_distance)
    weight = float(as_positive(prior_weight, "prior_weight", rank=0))
    shape = as_count(chains, "chains", least=1), as_count(draws, "draws", least=4)
    if prior_probability is not None:
        prior_probability = as_chance(prior_probability, "prior_probability")
    study = read_study(genotypes, y, None, "binary")
    variants, trend_z = study.genotypes.variants, trend_test(study.genotypes, fit_null(study)[0])
    snps = map_order(variants, ~np.isnan(trend_z))
    if not snps.size:
        raise InputError("No SNP varies among the people with a phenotype; add SNPs or people.")
    seed = int(random.integers(1 << 62))
    windows = score_windows(study.genotypes, snps, study.y, most, weight, seed)
    regions = cut(variants, snps, windows, distance)
    posterior, prior, run = _infer(random, regions, method, prior_probability, shape)
    by_snp = functools.partial(_by_snp, regions=regions, snps=len(variants))
    numbers = np.broadcast_to(np.arange(regions.snp.shape[1]), regions.snp.shape)
    return Association(
        probability=by_snp(posterior.joined / (posterior.joined + posterior.apart)),
        log10_bayes_factor=by_snp(_log10_odds(posterior) - _log10_odds(prior)),
        region=by_snp(numbers, fill=-1),
        region_log10_odds=_region_log10_odds(posterior),
        trend_z=trend_z,
        sampling=run and _check(run, regions, len(variants)),
        variants=variants,
    )
