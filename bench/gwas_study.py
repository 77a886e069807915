"""The simulated studies that the genome-wide benchmarks share."""

from typing import Any

import numpy as np

PEOPLE = 2000


def genotypes(snps: int, chromosomes: int = 20, seed: int = 0) -> Any:
    import jbayes as jb

    return jb.gwas.simulate(seed, PEOPLE, snps, chromosomes=chromosomes)


def liability(columns: np.ndarray, z: float) -> np.ndarray:
    """Log odds at which each column alone would have about that Z, with half the people cases."""
    standard = (columns - columns.mean(axis=0)) / columns.std(axis=0)
    return standard.sum(axis=1) * z * 2 / len(columns) ** 0.5


def cases(predictor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (predictor + rng.logistic(size=len(predictor)) > 0).astype(float)


def study(snps: int, binary: bool = True) -> tuple[Any, np.ndarray]:
    """Genotypes, and a trait with ten causal SNPs."""
    rng, found = np.random.default_rng(0), genotypes(snps)
    predictor = liability(found.read(rng.choice(snps, 10, replace=False)), 8)
    return found, cases(predictor, rng) if binary else predictor + 2 * rng.normal(size=PEOPLE)
