"""Training data, checked."""

from typing import Any, NamedTuple

import numpy as np

from jbayes._foundation.columns import Columns
from jbayes._foundation.errors import InputError
from jbayes._foundation.numbers import as_numeric
from jbayes._foundation.table import read_points, require_finite
from jbayes._foundation.trees import Array, is_traced


class Observations(NamedTuple):
    """Rows of training data, in the dtypes and the memory in which they came."""

    X: Array  # (n, d)
    y: Array  # (n,) or (n, k); NaN where missing
    weight: Array  # (n,)
    columns: Columns


def _require_rows(array: Array, name: str, rows: int, ranks: tuple[int, ...]) -> None:
    if array.ndim not in ranks or 0 in array.shape[1:]:
        wanted = "(n,) or (n, outputs)" if 2 in ranks else "(n,)"
        raise InputError(f"{name} has shape {array.shape}, but must be {wanted}.")
    if len(array) != rows:
        raise InputError(
            f"{name} has {len(array)} rows but X has {rows}; pass one for each row of X."
        )


def _read_response(y: Any, rows: int) -> Array:
    y = as_numeric(y, "y")
    _require_rows(y, "y", rows, (1, 2))
    if not is_traced(y) and y.dtype.kind == "f" and (infinite := abs(y) == np.inf).any():
        raise InputError(
            f"y is infinite in row {np.argwhere(infinite)[0, 0]}; correct it, or make it NaN to "
            "leave the row out."
        )
    return y


def _read_weight(weight: Any, rows: int) -> Array:
    if weight is None:
        return np.broadcast_to(1.0, rows)
    weight = as_numeric(weight, "sample_weight")
    _require_rows(weight, "sample_weight", rows, (1,))
    require_finite(weight, "sample_weight")
    if not is_traced(weight) and float(weight.min()) < 0:
        row = np.argwhere(np.asarray(weight) < 0)[0, 0]
        raise InputError(
            f"sample_weight is {weight[row]} in row {row}; a weight counts rows, so it must be "
            "zero or more."
        )
    return weight


def read_observations(
    X: Any, y: Any, sample_weight: Any, like: Columns | None = None
) -> Observations:
    """Check and convert training data."""
    X, columns = read_points(X, "X", like)
    if len(X) == 0:
        raise InputError("X has no rows; pass at least one observation.")
    return Observations(X, _read_response(y, len(X)), _read_weight(sample_weight, len(X)), columns)
