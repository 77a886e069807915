"""Simulated genotypes with linkage disequilibrium, for examples and power calculations."""

import itertools
from typing import Any

import numpy as np

from jbayes._runtime.numbers import as_count
from jbayes.gwas._genotypes import Genotypes, from_codes
from jbayes.gwas._options import generator
from jbayes.gwas._packing import CALLS
from jbayes.gwas._variants import Variants

# The number of founder haplotypes. They lie on a circle, and an allele's carriers on an arc of it.
_FOUNDERS = 32
# The base pairs between neighbouring SNPs.
_SPACING = 5000
# The chance of a recombination hotspot before each SNP.
_HOTSPOT = 0.08
# The chance that a haplotype changes founder at a hotspot.
_CROSSOVER = 0.8
# The standard deviation of the arc's move from one SNP to the next, as a share of the circle.
_DRIFT = 0.03
# The share of SNPs whose arc is unrelated to their neighbours'.
_STRAY = 0.2
# The chance that a haplotype differs from its founder at a SNP.
_MUTATION = 0.005


def _founder_alleles(random: np.random.Generator, snps: int) -> np.ndarray:
    """Each allele belongs to an arc of the founders, as it would to a branch of their genealogy.

    The ends of the arc drift from SNP to SNP, so that linkage fades with distance.
    """
    centre, size = random.uniform(size=(2, 1)) + random.normal(0, _DRIFT, (2, snps)).cumsum(axis=1)
    stray = random.random(snps) < _STRAY
    centre, size = np.where(stray, random.random((2, snps)), [centre, abs(4 * size % 2 - 1)])
    carriers = 2 + size * (_FOUNDERS / 2 - 2)
    offset = (
        np.arange(_FOUNDERS) - _FOUNDERS * centre[:, None] + carriers[:, None] / 2
    ) % _FOUNDERS
    return (offset < carriers[:, None]).view(np.uint8)


def _draw_run(random: np.random.Generator, people: int, fresh: np.ndarray) -> np.ndarray:
    """Calls at a run of SNPs. Where `fresh`, every haplotype takes a new founder."""
    snps = len(fresh)
    alleles = _founder_alleles(random, snps)
    edges = [*np.flatnonzero(fresh | (random.random(snps) < _HOTSPOT)), snps]
    founder = np.zeros(2 * people, dtype=np.intp)
    haplotypes = np.empty((snps, 2 * people), dtype=np.uint8)
    for first, last in itertools.pairwise(edges):
        moved = fresh[first] | (random.random(2 * people) < _CROSSOVER)
        founder = np.where(moved, random.integers(_FOUNDERS, size=2 * people), founder)
        haplotypes[first:last] = alleles[first:last].take(founder, axis=1)
    haplotypes.ravel()[random.integers(haplotypes.size, size=int(_MUTATION * haplotypes.size))] ^= 1
    return haplotypes[:, :people] + haplotypes[:, people:]


def simulate(key: Any, people: int, snps: int, *, chromosomes: int = 1) -> Genotypes:
    """Unrelated people whose haplotypes are mosaics of 32 founders.

    SNPs are 5 kb apart, with allele frequencies from 6% to 50% and a recombination hotspot about
    every 12 SNPs. Build a trait from `genotypes.read(causal)`.
    """
    people, snps = as_count(people, "people", least=1), as_count(snps, "snps", least=1)
    length = -(-snps // as_count(chromosomes, "chromosomes", least=1))
    chromosome, offset = np.divmod(np.arange(snps), length)
    seed = generator(key).integers(1 << 62)

    def encode(run: slice) -> np.ndarray:
        fresh = offset[run] == 0
        fresh[0] = True
        return _draw_run(np.random.default_rng([seed, run.start]), people, fresh)

    variants = Variants.of(
        snps,
        name=[f"snp{index}" for index in range(snps)],
        chromosome=chromosome + 1,
        position=(offset + 1) * _SPACING,
        allele="A",
        other_allele="G",
    )
    return from_codes(encode, CALLS, people, variants)
