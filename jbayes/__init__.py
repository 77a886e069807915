"""Bayesian basis regression on JAX, with exact predictive variance on very dense grids."""

import importlib as _importlib
import typing as _typing

from jbayes import basis, likelihood, prior
from jbayes._api.compare import compare
from jbayes._api.cross_validation import cross_validate
from jbayes._api.fit import fit
from jbayes._api.functions import Functions
from jbayes._api.least_squares import MaximumLikelihood, maximum_likelihood
from jbayes._api.load import load
from jbayes._api.maps import write_map
from jbayes._api.posterior import Posterior
from jbayes._api.statistics import Statistics
from jbayes._api.summarize import summarize
from jbayes._data.grid import Grid
from jbayes._distributions.distribution import Distribution
from jbayes._parameters.learn import Learn
from jbayes._runtime.errors import (
    ConvergenceWarning,
    InputError,
    PrecisionError,
    ResolutionWarning,
    SingularError,
)

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "Distribution",
    "Functions",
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
    "compare",
    "cross_validate",
    "fit",
    "likelihood",
    "load",
    "maximum_likelihood",
    "prior",
    "summarize",
    "write_map",
]


_LAZY = ("conjugate", "gwas", "hierarchical")


def __dir__() -> list[str]:
    return [*__all__, *_LAZY, "sample"]


def __getattr__(name: str) -> _typing.Any:
    # These load on first use, so that regression alone starts quickly.
    if name in (*_LAZY, "sklearn"):  # which dir() leaves out, as it needs an extra
        return _importlib.import_module(f"jbayes.{name}")
    if name == "sample":
        return _importlib.import_module("jbayes._sampling").sample
    raise AttributeError(f"module 'jbayes' has no attribute {name!r}")
