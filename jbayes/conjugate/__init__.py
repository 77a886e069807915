"""Conjugate updates in closed form, for any number of independent units at once."""

from jbayes.conjugate._beta import Beta
from jbayes.conjugate._normal import Normal, NormalInverseGamma

__all__ = ["Beta", "Normal", "NormalInverseGamma"]
