"""Simulated genotypes with linkage disequilibrium, for examples and power calculations."""

from typing import Any

import numpy as np

from jbayes._foundation.numbers import as_count
from jbayes.gwas._genotypes import Genotypes, assemble
from jbayes.gwas._keys import generator
from jbayes.gwas._packing import CALLS
from jbayes.gwas._variants import Variants

_FOUNDERS = 32
_SPACING = 5000
# The chance of a hotspot before each SNP, and that a haplotype changes founder at one.
_HOTSPOT, _CROSSOVER = 0.08, 0.6
# The chance that a haplotype differs from its founder at a SNP.
_MUTATION = 0.005


def _draw_run(random: np.random.Generator, people: int, fresh: np.ndarray) -> np.ndarray:
    """Calls at a run of SNPs. Where `fresh`, every haplotype takes a new founder."""
    snps = len(fresh)
    # An allele belongs to an arc of the founders, as it would to a branch of their genealogy.
    start, carriers = random.integers([0, 2], [_FOUNDERS, _FOUNDERS // 2 + 1], (snps, 2)).T
    alleles = ((np.arange(_FOUNDERS) - start[:, None]) % _FOUNDERS < carriers[:, None]).view("u1")
    edges = [*np.flatnonzero(fresh | (random.random(snps) < _HOTSPOT)), snps]
    founder = np.zeros(2 * people, dtype=np.intp)
    haplotypes = np.empty((snps, 2 * people), dtype=np.uint8)
    for first, last in zip(edges, edges[1:], strict=False):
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
    return assemble(encode, CALLS, people, variants)
