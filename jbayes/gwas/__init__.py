"""Genome-wide association: all SNPs at once under sparse priors, and Bayesian graphical models."""

from jbayes.gwas._association import Association, Sampling
from jbayes.gwas._decomposable import log_marginal_likelihood
from jbayes.gwas._genotypes import Genotypes
from jbayes.gwas._graphical import graphical
from jbayes.gwas._hyperlasso import hyperlasso
from jbayes.gwas._modes import Mode
from jbayes.gwas._plink import read_plink
from jbayes.gwas._priors import NEG, Laplace
from jbayes.gwas._selection import Selection
from jbayes.gwas._simulate import simulate
from jbayes.gwas._variants import Variants

__all__ = [
    "NEG",
    "Association",
    "Genotypes",
    "Laplace",
    "Mode",
    "Sampling",
    "Selection",
    "Variants",
    "graphical",
    "hyperlasso",
    "log_marginal_likelihood",
    "read_plink",
    "simulate",
]
