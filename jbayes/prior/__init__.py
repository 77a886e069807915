"""Priors over the weights of a basis."""

from jbayes.prior._base import Prior
from jbayes.prior._markov import Markov
from jbayes.prior._plain import Flat, Isotropic, Normal
from jbayes.prior._relevance import ARD
from jbayes.prior._smooth import Smooth
from jbayes.prior._spectral import Matern, SquaredExponential

__all__ = [
    "ARD",
    "Flat",
    "Isotropic",
    "Markov",
    "Matern",
    "Normal",
    "Prior",
    "Smooth",
    "SquaredExponential",
]
