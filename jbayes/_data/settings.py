"""The numbers in a basis or a prior, checked against the columns that they describe."""

import functools
from typing import Any

import jax

from jbayes._data.rows import Cells
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import notes_on
from jbayes._runtime.trees import Array, is_traced
from jbayes._tables.columns import Columns
from jbayes.basis import Basis
from jbayes.basis._names import own_names
from jbayes.basis._times import check_times, settings, spacing_in

# The settings that have an entry for each column that their term reads.
_FOR_EACH_COLUMN = ("scale", "low", "high", "bounds", "lengthscale")
# The settings of a prior that have an entry for each feature.
_FOR_EACH_FEATURE = ("mean", "covariance", "precision")


def _check_column_labels(basis: Basis, prior: Any, columns: Columns) -> None:
    for name, value, reads in settings(basis, prior, _FOR_EACH_COLUMN):
        labels, wanted = notes_on(value).get("labels"), [columns.key(index) for index in reads]
        if labels and list(labels) != wanted:
            raise InputError(
                f"{name} is labelled {list(labels)}, but its term reads {wanted}; pass "
                f"{name}.loc[{wanted}]."
            )


def _check_feature_labels(basis: Basis, prior: Any, columns: Columns) -> None:
    """Refuse a label that names one feature and stands at another. Others, like "const", pass."""
    for name in _FOR_EACH_FEATURE:
        if not (labels := notes_on(getattr(prior, name, None)).get("labels")):
            continue
        wanted = [k for term in basis.terms for k in own_names(term, columns) or [""] * term.size]
        if any(k != own and k in wanted for k, own in zip(labels, wanted, strict=False)):
            raise InputError(
                f"The prior's {name} is labelled {list(labels)}, but its features are {wanted}; "
                "put it in that order with .loc."
            )


def check_labels(basis: Basis, prior: Any, columns: Columns) -> None:
    """Refuse settings whose labels are not in the order of the columns or the features."""
    if not any("labels" in notes_on(leaf) for leaf in jax.tree.leaves((basis, prior))):
        return
    basis = basis.bind(columns)
    if columns.names:
        _check_column_labels(basis, prior, columns)
    if not isinstance(prior, list | tuple):
        _check_feature_labels(basis, prior, columns)
        return
    for own, term in zip(prior, basis.terms, strict=False):
        _check_feature_labels(term, own, columns)


def _spacing(X: Array | Cells, index: int) -> float:
    if isinstance(X, Cells):
        return spacing_in(X.axes[X.order.index(index)][:, None], 0)
    return spacing_in(X, index)


def check_settings(basis: Basis, prior: Any, X: Array | Cells, columns: Columns) -> None:
    """Refuse settings that would be misread: by their labels, or along the dates of X."""
    check_labels(basis, prior, columns)
    if columns.has_times and not is_traced(X):
        check_times(basis.bind(columns), prior, columns, functools.partial(_spacing, X))
