"""The numbers in a basis or a prior, checked against the columns that they describe."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jbayes._data.rows import Cells
from jbayes._display.text import duration, time_unit
from jbayes._parameters.learn import is_learned
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import fetch_part
from jbayes._runtime.numbers import notes_on
from jbayes._runtime.trees import Array, is_traced
from jbayes._tables.columns import Columns
from jbayes.basis import Basis

# The settings that are lengths along a column.
_LENGTHS = ("period", "width", "lengthscale")
# The settings that have an entry for each column that their term reads.
_FOR_EACH_COLUMN = ("scale", "low", "high", "bounds", "lengthscale")
# The spacing of dates is judged from this many rows at most.
_ROWS = 1 << 16


def _parts(basis: Basis) -> Iterator[Basis]:
    for part in getattr(basis, "parts", ()):
        yield from _parts(part)
    yield basis


def _settings(basis: Basis, prior: Any, names: tuple[str, ...]) -> Iterator[tuple[str, Any, Any]]:
    """The name and the numbers of each setting, and the columns that it describes."""
    priors = prior if isinstance(prior, list | tuple) else [prior] * len(basis.terms)
    owners = [*((part, part) for part in _parts(basis)), *zip(priors, basis.terms, strict=False)]
    for owner, term in owners:
        reads = [index for factor in term.factors for index in factor.reads]
        for name in names:
            value: Any = getattr(owner, name, None)
            if is_learned(value):
                value = value.high if value.initial is None else value.initial
            if isinstance(value, np.ndarray) and reads:
                yield name, value, reads


def _spacing(X: Array | Cells, index: int) -> float:
    """The median gap between the distinct values of a column."""
    if isinstance(X, Cells):
        values = np.asarray(X.axes[X.order.index(index)])
    else:
        values = np.asarray(fetch_part(X, (slice(_ROWS), index)))
    gaps = np.diff(np.unique(values))
    # Rows in no order lie closer together than the first of them do.
    share = 1 if isinstance(X, Cells) or len(gaps) < _ROWS // 2 else len(values) / len(X)
    return share * float(np.median(gaps)) if len(gaps) else 0.0


def _require_duration(name: str, length: float, spacing: float, column: str) -> None:
    if length < spacing / 2:
        unit = time_unit(2 * spacing)[0].replace("years", "days")
        raise InputError(
            f"{name} is {length:g}, and along the dates of {column!r} a number means seconds; but "
            f"they are {duration(spacing)} apart. Give it as a duration, such as "
            f"datetime.timedelta({unit}={length:g})."
        )


def check_settings(basis: Basis, prior: Any, X: Array | Cells, columns: Columns) -> None:
    """Refuse lengths along dates that lack a unit, and settings that are labelled in disorder."""
    has_dates = any(caption.is_time for caption in columns.captions) and not is_traced(X)
    labelled = any("labels" in notes_on(leaf) for leaf in jax.tree.leaves((basis, prior)))
    if not (has_dates or (labelled and columns.names)):
        return
    bound = basis.bind(columns)
    for name, value, reads in _settings(bound, prior, _FOR_EACH_COLUMN) if columns.names else ():
        labels, wanted = notes_on(value).get("labels"), [columns.key(index) for index in reads]
        if labels and list(labels) != wanted:
            raise InputError(
                f"{name} is labelled {list(labels)}, but its term reads {wanted}; pass "
                f"{name}.loc[{wanted}]."
            )
    for name, value, reads in _settings(bound, prior, _LENGTHS) if has_dates else ():
        each = value.reshape(-1, len(reads) if value.shape[-1:] == (len(reads),) else 1).min(0)
        for length, index in zip(np.resize(each, len(reads)), reads, strict=True):
            if (caption := columns.caption(index)).is_time and "unit" not in notes_on(value):
                _require_duration(name, length, _spacing(X, index), caption.name)
