"""Bayesian basis regression on JAX, with exact predictive variance on very dense grids."""

from jbayes import basis, prior
from jbayes._foundation.distributions import Distribution
from jbayes._foundation.errors import (
    ConvergenceWarning,
    InputError,
    PrecisionError,
    ResolutionWarning,
    SingularError,
)
from jbayes._foundation.learn import Learn
from jbayes._interchange.grid import Grid
from jbayes._models.fit import fit
from jbayes._models.likelihood import MaximumLikelihood, maximum_likelihood
from jbayes._models.posterior import Posterior
from jbayes._models.statistics import Statistics, summarize

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "Distribution",
    "Grid",
    "InputError",
    "Learn",
    "MaximumLikelihood",
    "Posterior",
    "PrecisionError",
    "ResolutionWarning",
    "SingularError",
    "Statistics",
    "basis",
    "fit",
    "maximum_likelihood",
    "prior",
    "summarize",
]
