"""Bayesian basis regression on JAX, with exact predictive variance on very dense grids."""

import importlib as _importlib
import typing as _typing

from jbayes import basis, prior
from jbayes._foundation.distribution import Distribution
from jbayes._foundation.errors import (
    ConvergenceWarning,
    InputError,
    PrecisionError,
    ResolutionWarning,
    SingularError,
)
from jbayes._foundation.learn import Learn
from jbayes._interchange.grid import Grid
from jbayes._interchange.maps import write_map
from jbayes._models.compare import compare
from jbayes._models.fit import fit
from jbayes._models.functions import Functions
from jbayes._models.likelihood import MaximumLikelihood, maximum_likelihood
from jbayes._models.posterior import Posterior
from jbayes._models.saving import load
from jbayes._models.statistics import Statistics
from jbayes._models.summarize import summarize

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
    "fit",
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
