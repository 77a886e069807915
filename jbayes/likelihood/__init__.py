"""The distribution of y, given the function f."""

from jbayes.likelihood._base import Likelihood
from jbayes.likelihood._gaussian import Gaussian
from jbayes.likelihood._poisson import Poisson

__all__ = ["Gaussian", "Likelihood", "Poisson"]
