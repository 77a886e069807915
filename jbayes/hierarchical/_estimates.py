"""Observations or estimates of group means, checked."""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import gammaln

from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import first_place
from jbayes._runtime.numbers import as_float, require
from jbayes._runtime.placement import as_data
from jbayes._runtime.trees import Array, namespace
from jbayes._tables.alignment import aligned
from jbayes._tables.axes import dimensions_of
from jbayes._tables.captions import is_data_array
from jbayes.hierarchical._labels import Labels, first_labels
from jbayes.hierarchical._means import Groups, gather
from jbayes.hierarchical._problem import pad


class Rows(NamedTuple):
    """Arrays of shape (rows, observations in a row)."""

    y: Array
    std_error: Array | None
    df: Array | None

    def by_group(self, labels: Labels, added: Any) -> Groups:
        """Statistics of each group. `added` is a variance that every known error also has."""
        if self.df is not None:
            return jax.device_get(self)._estimates(labels)
        variance = np.ones((1, 1)) if self.std_error is None else self.std_error**2 + added
        return gather(self.y, variance, labels)

    def _estimates(self, labels: Labels) -> Groups:
        """Each estimate as a group, whose noise variance is the true squared standard error."""
        if self.y.size != len(labels) or self.std_error is None or self.df is None:
            raise InputError(
                "With df, each group must have one estimate and one std_error. For several rows in "
                "a group, leave both out and pass noise_per_group=True."
            )
        seen = ~np.isnan(self.y) & (self.std_error < np.inf)
        fields = self.y, seen, self.df * self.std_error**2, self.df
        mean, count, squares, df = (labels.total(np.where(seen, x, 0)[:, 0]) for x in fields)
        # The part of the χ² density of each squared error that involves no hyperparameter.
        half, square = df[squares > 0] / 2, squares[squares > 0] / df[squares > 0]
        constant = (half * np.log(half * square) - np.log(square) - gammaln(half)).sum()
        return Groups(mean, np.where(count, 1, np.inf), squares, df, constant)

    def observed(self) -> np.ndarray:
        """y as one axis, with NaN where it says nothing, or is exact and so has no density."""
        y, errors, df = jax.device_get(self)
        if errors is not None:
            y = np.where((errors < np.inf) & ((errors > 0) | (df is not None)), y, np.nan)
        return y.ravel()

    def followed_by(self, more: "Rows") -> "Rows":
        width = max(self.y.shape[1], more.y.shape[1])

        def join(name: str, old: Any, new: Any) -> Any:
            if (old is None) != (new is None):
                raise InputError(f"Pass {name} for the new rows if, and only if, the model has it.")
            if old is None:
                return None
            parts = [x if x.shape[1] == width else pad(width, np.nan, x) for x in (old, new)]
            return namespace(*parts).vstack(parts)

        return Rows(*map(join, self._fields, self, more))


def _refuse(bad: Array, values: Array, name: str, remedy: str) -> None:
    if bad.any():
        place = first_place(bad)
        raise InputError(f"{name} is {values[place]:g} in row {place[0]}; {remedy}.")


def _beside(y: Array, value: Any, name: str) -> Array | None:
    if value is None:
        return None
    array = as_data(value, name)
    if array.ndim and array.shape not in (y.shape, y.shape[:1]):
        raise InputError(
            f"{name} has shape {array.shape} but y has {len(y)} rows; pass one number for all, or "
            "one for each."
        )
    return namespace(y, array).broadcast_to(array[:, None] if array.ndim == 1 else array, y.shape)


def _by_column(y: Any, value: Any, name: str) -> Any:
    """A table with its columns in the order of those of y."""
    if is_data_array(value) and is_data_array(y) and set(value.dims) == set(y.dims):
        value = value.transpose(*y.dims)
    if len(dimensions_of(y)) == len(dimensions_of(value)) == 2:
        return aligned(**{"y": y.T, name: value.T})[1].T
    return value


def read_rows(y: Any, groups: Any, std_error: Any, df: Any) -> tuple[Rows, Labels]:
    """Check and convert the data. Beside a missing y, anything is allowed."""
    std_error, df = _by_column(y, std_error, "std_error"), _by_column(y, df, "df")
    y, groups, std_error, df = given = aligned(y=y, groups=groups, std_error=std_error, df=df)
    y = as_data(y, "y")
    if y.ndim not in (1, 2) or not y.size:
        raise InputError(f"y has shape {y.shape}, but must be (n,) or (n, k), and not empty.")
    y = y.reshape(len(y), -1)
    _refuse(abs(y) == np.inf, y, "y", "correct it, or make it NaN to leave it out")
    rows, seen = Rows(y, _beside(y, std_error, "std_error"), _beside(y, df, "df")), y == y
    if rows.std_error is not None:
        remedy = "it must be zero or more, and infinity marks an estimate that says nothing"
        _refuse(seen & ~(rows.std_error >= 0), rows.std_error, "std_error", remedy)
    if rows.df is not None:
        valid = (rows.df >= 0) & (rows.df < np.inf)
        _refuse(seen & ~valid, rows.df, "df", "it must be finite, and zero or more")
    return rows, Labels(groups, len(y), first_labels(*given))


def read_errors(std_error: Any) -> Array:
    """The known errors of new observations."""
    errors = as_float(0.0 if std_error is None else std_error, "std_error")
    require(errors >= 0, "std_error must be zero or positive, and not NaN.")
    return errors
