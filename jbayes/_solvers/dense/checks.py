"""Plain words for dense fits that cannot work. Under a trace, `converged` says it instead."""

from collections.abc import Callable

import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.checks import (
    check_ranges,
    learns,
    require_enough,
    require_observations,
    require_spread,
)
from jbayes._model.model import Model
from jbayes._runtime.errors import InputError, PrecisionError, SingularError
from jbayes._runtime.numbers import all_finite
from jbayes._runtime.precision import EPSILON
from jbayes._runtime.trees import Array, in_trace, is_traced, to_numpy
from jbayes._solvers.dense.evidence import pose
from jbayes._solvers.dense.posterior import DEPENDENT, DensePosterior, natural_magnitude
from jbayes._solvers.dense.predict import mean_at
from jbayes._solvers.dense.summary import Summary
from jbayes._tables.columns import Columns
from jbayes.basis._base import Basis, spans
from jbayes.basis._names import own_names
from jbayes.basis._sites import Sites

# An error names at most this many features.
_MOST_NAMED = 8
# A square below this is too near underflow to keep its digits.
_TINY = 1e-290


def _require_like_units(summary: Summary) -> None:
    """Refuse features whose squares underflow, or whose weights' squares would."""
    squares, extent = (
        np.asarray(summary.magnitude),
        np.subtract(*to_numpy((summary.high, summary.low))),
    )
    vanishes = squares[:-1].min() < _TINY and ((extent > 0) & (extent < _TINY**0.5)).any()
    if vanishes or 0 < squares[-1] < _TINY * squares[:-1].max():
        raise InputError(
            "The squares of the features, or of their weights, underflow float64; rescale the "
            "columns of X to be nearer 1."
        )


def check_features(summary: Summary, rows: Rows) -> None:
    """Refuse rows whose features, or whose squares, float64 cannot hold."""
    if is_traced(summary.magnitude):
        return
    if all_finite(np.asarray(summary.magnitude)):
        _require_like_units(summary)
        return
    mean_at(summary.basis, np.ones(summary.basis.size), Sites((rows.listed().X,)), "X")
    raise InputError("The squares of y or of the features overflow float64; rescale the data.")


def check_data(summary: Summary, spec: Model, columns: Columns) -> None:
    """Refuse data that cannot inform the model."""
    if in_trace():
        return
    count, low, high = map(np.asarray, (summary.rows, summary.low, summary.high))
    require_observations(count)
    check_ranges(spec, low, high, columns)
    if count <= spec.basis.size + 1 and learns(spec):
        require_enough(count, spec.count_flat(), low, high)


def _feature_name(basis: Basis, index: int, columns: Columns) -> str:
    term, place = next(found for found in spans(basis.terms) if index < found[1].stop)
    if term.categories() and (names := own_names(term, columns)):
        return f"{index} ({names[index - place.start]})"
    return f"{index} ({type(term).__name__}{f' {index - place.start}' if term.size > 1 else ''})"


def check_determined(
    fit: DensePosterior, spec: Model, columns: Columns, with_root: Callable[[], Summary]
) -> None:
    """Refuse flat features that the data cannot tell apart, and name them."""
    if is_traced(fit.determined) or np.asarray(fit.determined):
        return
    problem, flat = pose(with_root(), spec), np.flatnonzero(spec.directions()[0])
    lengths = np.sqrt(natural_magnitude(spec, problem))[flat]
    _, singular, right = np.linalg.svd(
        np.asarray(problem.root)[:, flat] / np.where(lengths > 0, lengths, 1)
    )
    rank = np.count_nonzero(singular > 10 * len(flat) * EPSILON / DEPENDENT)
    involved = flat[(np.abs(right[rank:]) > 1e-3).any(axis=0)]
    if not len(involved):
        raise SingularError(
            "The evidence is not finite; check the scale of the prior and the noise."
        )
    terms = [t for t, place in spans(spec.basis.terms) if np.isin(involved, np.r_[place]).any()]
    require_spread(fit.low, fit.high, [index for t in terms for index in t.reads], columns)
    names = ", ".join(_feature_name(spec.basis, index, columns) for index in involved[:_MOST_NAMED])
    more = f" and {len(involved) - _MOST_NAMED} more" if len(involved) > _MOST_NAMED else ""
    raise SingularError(
        f"On these rows, features {names}{more} are linearly dependent or vanish, so without a "
        "prior their weights have no stable answer. Remove some, or use jb.fit with a proper "
        "prior such as jb.prior.Isotropic()."
    )


def require_digits(accurate: Array | bool) -> None:
    """Refuse statistics that cannot give an accurate answer."""
    if not is_traced(accurate) and not accurate:
        raise PrecisionError(
            "These statistics hold only ΦᵀΦ, which loses too many digits under this prior and "
            "noise. Summarise every batch with exact=True, or pass the rows to jb.fit."
        )
