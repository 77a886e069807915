"""Plain words for fits that cannot work, or did not. Under a trace, `converged` says it instead."""

import inspect
import os
import warnings
from collections.abc import Callable, Iterable

import equinox
import numpy as np

from jbayes._display.text import show
from jbayes._model.model import Model
from jbayes._parameters.learn import is_learned
from jbayes._parameters.space import unknowns
from jbayes._runtime.errors import ConvergenceWarning, InputError, PrecisionError, SingularError
from jbayes._runtime.numbers import all_finite, everywhere
from jbayes._runtime.precision import EPSILON
from jbayes._runtime.trees import Array, in_trace, is_traced
from jbayes._solvers.dense.belief import DEPENDENT, Belief, natural_magnitude
from jbayes._solvers.dense.evidence import absorbs_offset, pose
from jbayes._solvers.dense.predict import mean_at
from jbayes._solvers.dense.rows import Rows
from jbayes._solvers.dense.summary import Summary
from jbayes._solvers.lattice.belief import LatticeBelief
from jbayes._tables.columns import Columns
from jbayes.basis._base import Basis, spans
from jbayes.basis._sites import Sites
from jbayes.prior._spectral import Spectral, sines

_MOST_NAMED = 8


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's code that led here."""
    packages = map(os.path.dirname, (os.path.dirname(__file__), equinox.__file__))
    ours = tuple(package + os.sep for package in packages)
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(ours):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def check_features(summary: Summary, rows: Rows) -> None:
    """Refuse rows whose features or squares are not finite."""
    if is_traced(summary.magnitude) or all_finite(np.asarray(summary.magnitude)):
        return
    mean_at(summary.basis, np.ones(summary.basis.size), Sites((rows.listed().X,)), "X")
    raise InputError("The squares of y or of the features overflow float64; rescale the data.")


def require_spread(low: Array, high: Array, indices: Iterable[int], columns: Columns) -> None:
    """Refuse a column that never varies."""
    for index in indices:
        if low[index] == high[index]:
            value = show(columns.caption(index).restore(np.asarray(low)[[index]])[0])
            raise InputError(
                f"Column {columns.key(index)!r} of X is constant, {value} in every observed "
                "row, so its effect cannot be estimated. Drop it, or add rows in which it differs."
            )


def require_observations(count: Array) -> None:
    if count <= 0:
        raise InputError("There are no observations: every y is missing or has zero sample_weight.")


def check_noise(spec: Model, std_error: Array | None) -> None:
    """Refuse rows that would have no noise at all."""
    if (
        spec.noise is None
        or is_learned(spec.noise)
        or is_traced(spec.noise, std_error)
        or np.asarray(spec.noise) > 0
    ):
        return
    if not any(prior.has_shape for prior in spec.priors) and (
        std_error is None or not np.all(np.asarray(std_error))
    ):
        row = 0 if std_error is None else int(np.argmax(np.asarray(std_error) == 0))
        raise InputError(
            f"Row {row} has no std_error and noise_variance is zero, so it has no noise at all; "
            "make one of them positive."
        )


def _check_spread(spec: Model, low: Array, high: Array, columns: Columns) -> None:
    for prior, term, _ in spec.parts:
        # A term that only repeats the flat constant leaves the size of its prior to rounding error.
        redundant = all(low[k] == high[k] for k in term.reads) and absorbs_offset(spec)
        if unknowns(prior) and (prior.has_shape or redundant):
            require_spread(low, high, term.reads, columns)


def _check_boxes(spec: Model, low: Array, high: Array, columns: Columns) -> None:
    for prior, term, _ in spec.parts:
        for sine in sines(term) if isinstance(prior, Spectral) else ():
            first, last = low[sine.index], high[sine.index]
            if first < sine.low or last > sine.high:
                raise InputError(
                    f"Column {columns.key(sine.index)!r} of X runs from {first:g} to {last:g}, "
                    f"outside the Sine box [{sine.low:g}, {sine.high:g}], where the basis is zero. "
                    "Widen the box, or give Auto(bounds=...)."
                )


def check_ranges(spec: Model, low: Array, high: Array, columns: Columns) -> None:
    """Refuse columns too narrow to learn a prior from, or too wide for a Gaussian process's box."""
    low, high = np.asarray(low), np.asarray(high)
    if (low == high).any():
        _check_spread(spec, low, high, columns)
    if any(prior.has_shape for prior in spec.priors):
        _check_boxes(spec, low, high, columns)


def check_data(summary: Summary, spec: Model, columns: Columns) -> None:
    """Refuse data that cannot inform the model."""
    if in_trace():
        return
    count = float(summary.count)
    require_observations(count)
    check_ranges(spec, summary.low, summary.high, columns)
    flat = spec.directions()[0].sum() if count <= spec.basis.size else 0
    if count <= flat and (spec.noise is None or unknowns(spec)):
        raise SingularError(
            f"With {count:g} observation(s) and {flat} flat weight(s) nothing is left to "
            "learn the noise from, so the posterior is improper. Add rows, or fix noise_variance "
            "and the prior."
        )


def _feature_name(basis: Basis, index: int) -> str:
    term, place = next(found for found in spans(basis.terms) if index < found[1].stop)
    return f"{index} ({type(term).__name__}{f' {index - place.start}' if term.size > 1 else ''})"


def check_determined(
    belief: Belief, spec: Model, columns: Columns, with_root: Callable[[], Summary]
) -> None:
    """Refuse flat features that the data cannot tell apart, and name them."""
    if is_traced(belief.determined) or np.asarray(belief.determined):
        return
    problem, flat = pose(with_root(), spec), np.flatnonzero(spec.directions()[0])
    lengths = np.sqrt(natural_magnitude(spec, problem.magnitude))[flat]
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
    require_spread(belief.low, belief.high, [index for t in terms for index in t.reads], columns)
    names = ", ".join(_feature_name(spec.basis, index) for index in involved[:_MOST_NAMED])
    more = f" and {len(involved) - _MOST_NAMED} more" if len(involved) > _MOST_NAMED else ""
    raise SingularError(
        f"On these rows, features {names}{more} are linearly dependent or vanish, so without a "
        "prior their weights have no stable answer. Remove some, or use jb.fit with a proper "
        "prior such as jb.prior.Isotropic()."
    )


def require_digits(accurate: Array) -> None:
    """Refuse statistics that cannot give an accurate answer."""
    if not is_traced(accurate) and not accurate:
        raise PrecisionError(
            "These statistics hold only ΦᵀΦ, which loses too many digits under this prior and "
            "noise. Summarise every batch with exact=True, or pass the rows to jb.fit."
        )


def check_converged(belief: Belief | LatticeBelief) -> None:
    """Warn of a search that stopped short."""
    if not is_traced(belief.converged) and not everywhere(np.asarray(belief.converged)):
        warn(
            "The search for hyperparameters stopped before it reached an optimum, and "
            "post.converged is False. Fix some of them, or give starts or bounds with jb.Learn.",
            ConvergenceWarning,
        )
