"""Refusing rows that cannot inform a model. Under a trace, `converged` says so instead."""

from collections.abc import Iterable

import numpy as np

from jbayes._display.text import show
from jbayes._model.model import Model
from jbayes._parameters.learn import is_learned
from jbayes._parameters.space import unknowns
from jbayes._runtime.errors import InputError, SingularError
from jbayes._runtime.trees import Array, is_traced
from jbayes._tables.columns import Columns
from jbayes.prior._spectral import Spectral, sines

# Beyond these sizes of y, float64 cannot hold its squares, or the squares of its rounding errors.
_SMALLEST, _LARGEST = 1e-120, 1e140
# The size of y is judged from about this many rows.
_SAMPLE = 4096
# A sum of sample weights may be off by this much, as when they were normalised in float32.
_SUM_ERROR = 1e-5


def require_scale(y: Array) -> None:
    """Refuse a y on the host whose variance float64 cannot hold."""
    if not isinstance(y, np.ndarray):
        return
    size = float(np.fmax.reduce(np.abs(y[:: 1 + len(y) // _SAMPLE], dtype=float), initial=0))
    if size and not _SMALLEST < size < _LARGEST:
        raise InputError(
            f"y is of size {size:.0e}, so its squares would underflow or overflow float64; "
            "rescale y and any std_error to other units."
        )


def require_spread(low: Array, high: Array, indices: Iterable[int], columns: Columns) -> None:
    """Refuse a column that never varies."""
    for index in indices:
        if low[index] == high[index]:
            value = show(columns.caption(index).restore(np.asarray(low)[[index]])[0])
            raise InputError(
                f"Column {columns.key(index)!r} of X is constant, {value} in every observed "
                "row, so its effect cannot be estimated. Drop it, or add rows in which it differs."
            )


def require_observations(count: Array | float) -> None:
    if count <= 0:
        raise InputError(
            "There are no observations: every y is missing or has zero sample_weight; give some "
            "row a y and a positive sample_weight."
        )


def learns(spec: Model) -> bool:
    """Whether the rows must measure the noise or any other hyperparameter."""
    return spec.noise is None or bool(unknowns(spec))


def are_too_few(count: Array | float, flat: int, low: Array, high: Array) -> Array | np.bool_:
    """Whether the flat weights leave less than one row, or several rows count as only one."""
    is_single = (low < high).any() & (count < 1 + _SUM_ERROR)
    return is_single | (count < flat + 1 - _SUM_ERROR)


def require_enough(count: Array | float, flat: int, low: Array, high: Array) -> None:
    """Refuse rows that count for too little to learn from."""
    if not are_too_few(count, flat, low, high):
        return
    remedy = "multiply it by the number of rows over its sum"
    if count % 1 or (count == 1 and (low < high).any()):
        raise SingularError(
            f"sample_weight is how many times each row counts, and it sums to {count:g}: too few "
            f"rows to learn the noise or the prior from. For relative weights, {remedy}."
        )
    raise SingularError(
        f"With {count:g} observation(s) and {flat} flat weight(s) nothing is left to learn the "
        "noise from, so the posterior is improper. Add rows, or fix noise_variance and the prior. "
        f"If sample_weight holds relative weights, {remedy}."
    )


def check_noise(spec: Model, error_variance: Array | None) -> None:
    """Refuse rows that would have no noise at all."""
    if (
        spec.noise is None
        or is_learned(spec.noise)
        or is_traced(spec.noise, error_variance)
        or np.asarray(spec.noise) > 0
    ):
        return
    if not any(prior.has_shape for prior in spec.priors) and (
        error_variance is None or not np.all(np.asarray(error_variance))
    ):
        row = 0 if error_variance is None else int(np.argmax(np.asarray(error_variance) == 0))
        raise InputError(
            f"Row {row} has no std_error and noise_variance is zero, so it has no noise at all; "
            "make one of them positive."
        )


def _check_spread(spec: Model, low: Array, high: Array, columns: Columns) -> None:
    for prior, term, _ in spec.parts:
        # A term that only repeats the flat constant leaves the size of its prior to rounding error.
        redundant = all(low[k] == high[k] for k in term.reads) and spec.absorbs_offset()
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
