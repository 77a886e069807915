"""Missing covariates, which stay in X as NaN: where they are allowed, and how many there are."""

import numpy as np

from jbayes._data.observations import Observations
from jbayes._data.rows import Cells
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import fetch
from jbayes._runtime.numbers import all_finite
from jbayes._runtime.trees import Array, is_traced
from jbayes._tables.columns import Columns
from jbayes.basis import Auto, Basis

# A line or a plane has at most this many columns, and a point on it needs them all.
_PLANE = 2


def allow_gaps(basis: Basis, columns: Columns) -> Columns:
    """The columns, with gaps allowed in those that no term of a bound basis but `Auto` reads."""
    own = {k for term in basis.terms if isinstance(term, Auto) for k in term.reads}
    others = {k for term in basis.terms if not isinstance(term, Auto) for k in term.reads}
    if len(own) <= _PLANE and not basis.categories():
        return columns
    needed = others | dict(columns.levels).keys()
    return columns._replace(gaps=tuple((k, 0) for k in range(columns.width) if k not in needed))


def _observed(data: Observations) -> Array | None:
    """X in the rows that count, if any value is missing."""
    if not data.columns.gaps or isinstance(data.X, Cells) or is_traced(data) or all_finite(data.X):
        return None
    return fetch(data.X)[data.used()]


def count_gaps(data: Observations) -> Columns:
    """The columns, with these rows' missing values added to their counts."""
    if (X := _observed(data)) is None:
        return data.columns
    gaps = tuple((k, count + int(np.isnan(X[:, k]).sum())) for k, count in data.columns.gaps)
    return data.columns._replace(gaps=gaps)


def require_values(basis: Basis, data: Observations) -> None:
    """Refuse a column of a basis that has gaps, and fewer than two values between them."""
    if (X := _observed(data)) is None:
        return
    for index in (k for k in basis.bind(data.columns).reads if np.isnan(X[:, k]).any()):
        low, high = np.fmin.reduce(X[:, index]), np.fmax.reduce(X[:, index])
        if not low < high:
            fault = "constant wherever it is known" if low == high else "missing in every row"
            raise InputError(
                f"Column {data.columns.key(index)!r} of X is {fault}, so its effect cannot be "
                "estimated. Drop it, or add rows in which it differs."
            )
