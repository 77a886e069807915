"""Reading rows, at once or in chunks, into `Statistics`."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from jbayes._api.outputs import outputs
from jbayes._api.posterior import Posterior
from jbayes._api.statistics import Statistics
from jbayes._data.grid import Grid
from jbayes._data.observations import read_for
from jbayes._data.rows import Rows
from jbayes._model.centring import centre, middle
from jbayes._model.checks import check_noise
from jbayes._model.model import Model, as_unit
from jbayes._model.specify import as_basis, require_room
from jbayes._parameters.space import unknowns
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_positive
from jbayes._runtime.precision import as_caller, in_float64
from jbayes._runtime.progress import progress_bar
from jbayes._runtime.trees import Array
from jbayes._solvers.dense.checks import check_features
from jbayes._solvers.dense.gather import gather, root_is_cheap
from jbayes._solvers.dense.summary import Summary
from jbayes._tables.columns import Columns
from jbayes.basis import Basis, Lattice
from jbayes.prior._markov import refuse_dense_use


def _summarise(rows: Rows, basis: Basis, noise: Array, exact: bool) -> Summary:
    origin, offset = middle(rows, basis)
    root = exact or root_is_cheap(len(rows.y), basis.size)
    summary = gather(rows, centre(basis, origin), offset, root=root, noise=noise)
    check_features(summary, rows)
    return summary


def _of_rows(
    X: Any,
    y: Any,
    basis: Basis,
    exact: bool,
    sample_weight: Any = None,
    std_error: Any = None,
    noise: Any = 0.0,
    like: Columns | None = None,
) -> Statistics:
    data = read_for(basis, X, y, sample_weight, std_error, like)
    basis = basis.bind(data.columns)
    if any(isinstance(term, Lattice) for term in basis.terms):
        refuse_dense_use()
    require_room(basis)
    if unknowns(basis):
        raise InputError(
            "Learning part of a basis needs the rows at every step; pass them to jb.fit."
        )
    noise = as_positive(noise, "noise_variance", rank=0, or_zero=True)
    if std_error is not None:
        check_noise(Model(basis, (), noise), data.std_error)
    summaries = (_summarise(rows, basis, as_unit(noise), exact) for rows in outputs(data))
    return Statistics(tuple(summaries), data.columns, data.y.ndim == 2)


def is_stream(X: Any, y: Any, *per_row: Any) -> bool:
    """Whether X is an iterable of chunks, and not the inputs of some rows."""
    if y is not None or isinstance(X, Grid) or hasattr(X, "shape") or not isinstance(X, Iterable):
        return False
    if any(value is not None for value in per_row):
        raise InputError(
            "With chunks, give sample_weight as each chunk's third item. For std_error, add up "
            "jb.summarize of each chunk."
        )
    return True


def _of_stream(chunks: Iterable[Any], basis: Basis, exact: bool) -> Statistics:
    total: Statistics | None = None
    for number, chunk in enumerate(
        progress_bar("reading chunks", iterable=as_caller(chunks), unit="chunk")
    ):
        if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3) or np.isscalar(chunk[0]):
            raise InputError("y is missing; pass it, or pass an iterable of (X, y) chunks as X.")
        if len(chunk[1]) == 0:
            continue
        try:
            X, y, weight = (*chunk, None)[:3]
            part = _of_rows(
                X, y, basis, exact, weight, like=None if total is None else total._columns
            )
        except InputError as error:
            raise InputError(f"In chunk {number}: {error}") from None
        total = part if total is None else total._merged(part)
    if total is None:
        raise InputError(
            "The chunks hold no rows; an iterator can be read only once, so pass a new one or a "
            "list."
        )
    return total


def fit_stream(chunks: Iterable[Any], basis: Basis, **options: Any) -> Posterior:
    """`jb.fit` for chunks. Those that can be read twice are, if the Gram matrix loses digits."""
    again = (
        None
        if isinstance(chunks, Iterator)
        else functools.cache(lambda: _of_stream(chunks, basis, True))
    )
    return _of_stream(chunks, basis, False)._fit(again, **options)


@in_float64
def summarize(
    X: Any,
    y: Any = None,
    basis: Basis | None = None,
    *,
    sample_weight: Any = None,
    std_error: Any = None,
    noise_variance: Any = None,
    exact: bool = False,
) -> Statistics:
    """Read the rows once, for their sufficient statistics under a basis.

    Args:
        X: The inputs, or an iterable of chunks, as for `jb.fit`.
        y: The responses, as for `jb.fit`.
        basis: An explicit basis.
        sample_weight: How many times each row counts.
        std_error: Each row's known measurement error.
        noise_variance: With `std_error`, the variance that its square adds to, zero by default.
            It sets the weight of each row, so `Statistics.fit` must be given the same.
        exact: Keep a triangular factor of the design even where that is slow (2nM² operations).
            Ill-conditioned models need it, and `Statistics.fit` says when.

    Example:
        >>> line = jb.basis.Constant() + jb.basis.Linear()
        >>> total = jb.summarize([0, 1], [1, 3], line) + jb.summarize([2, 3], [5, 7], line)
        >>> total.fit(noise_variance=1.0).weights.mean.round(6).tolist()
        [1.0, 2.0]
    """
    if noise_variance is not None and std_error is None:
        raise InputError("summarize takes noise_variance only with std_error; give it to .fit().")
    if is_stream(X, y, sample_weight, std_error):
        return _of_stream(X, as_basis(basis), exact)
    return _of_rows(
        X,
        y,
        as_basis(basis),
        exact,
        sample_weight,
        std_error,
        0.0 if noise_variance is None else noise_variance,
    )
