"""Basis functions φ(x). Combine them with `+` and `*`."""

from jbayes.basis._auto import Auto
from jbayes.basis._base import Basis
from jbayes.basis._categorical import Categorical
from jbayes.basis._custom import Custom
from jbayes.basis._fourier import Fourier
from jbayes.basis._gaussian import Gaussian
from jbayes.basis._kernel import Kernel
from jbayes.basis._lattice import Lattice
from jbayes.basis._polynomial import Constant, Linear, Polynomial
from jbayes.basis._sigmoid import Sigmoid
from jbayes.basis._sine import Sine
from jbayes.basis._spline import BSpline

__all__ = [
    "Auto",
    "BSpline",
    "Basis",
    "Categorical",
    "Constant",
    "Custom",
    "Fourier",
    "Gaussian",
    "Kernel",
    "Lattice",
    "Linear",
    "Polynomial",
    "Sigmoid",
    "Sine",
]
