"""The default model's terms for a table: a factor for each column of labels, beside `Auto`."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jbayes._data.grid import Grid
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import in_trace, replace
from jbayes._tables.captions import Levels
from jbayes._tables.categories import SPARES, Spare
from jbayes._tables.columns import Columns
from jbayes._tables.factors import commonest, count_labels, objection
from jbayes._tables.table import Categories, column_label, column_names, split
from jbayes.basis import Auto, Basis, Categorical, Constant
from jbayes.basis._base import side_by_side


class Terms(NamedTuple):
    """A basis for a table."""

    basis: Basis
    ignored: Categories = ()  # columns of labels that no term reads, and that cannot be dropped
    remarks: tuple[str, ...] = ()


def _may_hold_labels(X: Any) -> bool:
    if isinstance(X, Grid) or in_trace():
        return False
    dtype = getattr(X, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype.kind in "OUTV" and np.ndim(X) in (1, 2)
    if isinstance(X, list | tuple):
        try:
            return np.array(X, dtype=object).ndim in (1, 2)
        except ValueError:  # ragged rows, which are refused when they are read
            return False
    return np.iterable(X) or column_names(X) is not None


def _remarks(
    found: Mapping[int, Mapping[Hashable, int]], levels: Mapping[int, Levels], columns: Columns
) -> Iterator[str]:
    for index, counts in found.items():
        name = f"Column {columns.key(index)!r}"
        if index not in levels:
            yield f"{name} is left out: {objection(counts) or 'other factors take all the room'}."
        elif pooled := len(counts) + len(SPARES) - len(levels[index]):
            yield (
                f"{name} is a factor with {len(counts):,} labels. The rarest {pooled:,} are fitted "
                f"as {Spare.OTHER}. Those, and any unseen label, are predicted as {Spare.NEW}."
            )
        else:
            yield f"{name} is a factor. Any unseen label is predicted as {Spare.NEW}."


def terms_for(basis: Basis, X: Any, rows: Any = slice(None)) -> Terms:
    """`Constant() + Auto()`, with a factor for each column of labels. Other bases are kept.

    The levels are chosen from some `rows`.
    """
    constant, auto = basis.terms[0], basis.terms[-1]
    is_default = len(basis.terms) == 2 and isinstance(constant, Constant)
    if not (is_default and isinstance(auto, Auto) and _may_hold_labels(X)):
        return Terms(basis)
    if not (raw := split(X, names := column_names(X), "X")):
        return Terms(basis)
    columns = Columns(len(raw), names)
    reads = columns.select(auto.columns)
    each = ((k, count_labels(raw[k], column_label("X", columns, k), rows)) for k in reads)
    if not (found := {index: counts for index, counts in each if counts}):
        return Terms(basis)
    levels = commonest({index: counts for index, counts in found.items() if not objection(counts)})
    numeric = tuple(columns.key(index) for index in reads if index not in found)
    remarks = tuple(_remarks(found, levels, columns))
    if not (numeric or levels):
        raise InputError(
            f"X has nothing to predict from. {remarks[0]} Add a column of numbers, or pass "
            "basis=jb.basis.Categorical() to give every label a level."
        )
    factors = [Categorical(own, column=columns.key(index)) for index, own in levels.items()]
    # A basis that gives the name of each column it reads ignores the others, and positions shift.
    sphere = auto.sphere and tuple(map(columns.key, columns.select(auto.sphere)))
    auto = replace(auto, columns=numeric, sphere=sphere)
    basis = side_by_side([constant, *[auto] * bool(numeric), *factors])
    is_named = all(isinstance(key, str) for key in basis.named_columns())
    return Terms(basis, [(k, SPARES) for k in found if not (is_named or k in levels)], remarks)
