"""Basis functions φ(x). Combine them with `+` and `*`."""

from jbayes.basis._auto import Auto
from jbayes.basis._base import Basis
from jbayes.basis._custom import Custom
from jbayes.basis._gaussian import Gaussian
from jbayes.basis._polynomial import Constant, Linear, Polynomial
from jbayes.basis._sine import Sine
from jbayes.basis._spline import BSpline

__all__ = [
    "Auto",
    "BSpline",
    "Basis",
    "Constant",
    "Custom",
    "Gaussian",
    "Linear",
    "Polynomial",
    "Sine",
]
