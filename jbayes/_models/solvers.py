"""What `Posterior` asks of the fit of one output, and who answers for each kind of fit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jbayes._api import report
from jbayes._models import rework
from jbayes._models.rough import rework as lattice_rework
from jbayes._models.weights import one_term, uncentred
from jbayes._runtime.trees import Array
from jbayes._solvers.dense import functionals, predict
from jbayes._solvers.dense.belief import Belief
from jbayes._solvers.dense.predict import Field
from jbayes._solvers.lattice import functionals as lattice_functionals
from jbayes._solvers.lattice import predict as lattice_predict
from jbayes._solvers.lattice.belief import LatticeBelief

Fit = Belief | LatticeBelief
Moments = tuple[Array, ...]


class Solver(NamedTuple):
    """Functions whose first argument is the fit."""

    moments: Callable[..., Moments]  # sites, noise
    mean: Callable[..., Array]  # sites
    term: Callable[..., Moments]  # index, sites
    slope: Callable[..., Moments]  # sites, column
    weighted_sum: Callable[..., Moments]  # sites, shares
    covariance: Callable[..., Array]  # X
    draw: Callable[..., Any]  # key, count; the result has `at(sites)`
    update: Callable[..., Any]  # rows, std_error, columns
    require_in_reach: Callable[..., None]  # the updated fit, columns; for a basis that Auto chose
    leave_one_out: Callable[..., tuple[Any, ...]]  # rows, std_error
    weights: Callable[..., tuple[Any, ...]]
    counts: Callable[..., report.Counts]


_DENSE = Solver(
    moments=predict.moments_at,
    mean=lambda b, sites: predict.mean_at(b.model.basis, b.mean, sites),
    term=lambda b, index, sites: predict.field_moments(one_term(b, index), sites, np.zeros(())),
    slope=lambda b, sites, index: functionals.slope_moments(Field.of(b), sites, index),
    weighted_sum=lambda b, sites, shares: functionals.weighted_sum(Field.of(b), sites, shares),
    covariance=lambda b, X: functionals.covariance(Field.of(b), X),
    draw=functionals.draw_functions,
    update=rework.update,
    require_in_reach=rework.require_in_reach,
    leave_one_out=rework.leave_one_out,
    weights=uncentred,
    counts=report.counts,
)
_SPARSE = Solver(
    moments=lattice_predict.moments_at,
    mean=lattice_predict.mean_at,
    term=lattice_rework.term_moments,
    slope=lattice_predict.slope_moments,
    weighted_sum=lattice_functionals.weighted_sum,
    covariance=lattice_functionals.covariance,
    draw=lattice_functionals.draw,
    update=lattice_rework.update,
    require_in_reach=lambda *_: None,  # `update` refuses rows outside any lattice
    leave_one_out=lattice_rework.leave_one_out,
    weights=lattice_rework.weights,
    counts=lambda b: report.Counts(float(b.rows), int(b.missing), float(b.r_squared)),
)


def solver(fit: Fit) -> Solver:
    """The functions that suit a fit."""
    return _SPARSE if isinstance(fit, LatticeBelief) else _DENSE
