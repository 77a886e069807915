"""Genome-wide association: all SNPs at once under sparse priors, and Bayesian graphical models."""

from jbayes.gwas._genotypes import Genotypes
from jbayes.gwas._hyperlasso import hyperlasso
from jbayes.gwas._modes import Mode
from jbayes.gwas._plink import read_plink
from jbayes.gwas._priors import NEG, Laplace
from jbayes.gwas._selection import Selection
from jbayes.gwas._simulate import simulate

__all__ = [
    "NEG",
    "Genotypes",
    "Laplace",
    "Mode",
    "Selection",
    "hyperlasso",
    "read_plink",
    "simulate",
]
