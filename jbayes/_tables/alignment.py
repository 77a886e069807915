"""Rows of pandas and xarray objects, matched by their labels. Other arrays go by position."""

import sys
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._tables.captions import is_data_array


@jax.tree_util.register_static
class RowLabels:
    """The labels of some rows. Each set of them is a `pandas.Index`."""

    def __init__(self, index: Any, coordinates: Mapping[Hashable, Any]) -> None:
        self.index, self.coordinates = index, coordinates

    def _each(self) -> dict[Hashable, Any]:
        return {**self.coordinates, **({} if self.index is None else {None: self.index})}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RowLabels):
            return NotImplemented
        own, others = self._each(), other._each()
        return own.keys() == others.keys() and all(own[k].equals(others[k]) for k in own)

    def __hash__(self) -> int:
        return hash(frozenset(self._each()))

    def beside(self, other: "RowLabels") -> tuple[Any, Any] | None:
        """The two indexes to compare: the rows' own, or else those of the shared coordinates."""
        if self.index is not None and other.index is not None:
            return self.index, other.index
        if not (shared := [name for name in self.coordinates if name in other.coordinates]):
            return None
        combine = sys.modules["pandas"].MultiIndex.from_arrays
        own, others = (combine([side.coordinates[k] for k in shared]) for side in (self, other))
        return own, others


def is_pandas(value: Any) -> bool:
    """Whether `value` is a series or a frame of pandas, without importing pandas."""
    return hasattr(type(value), "iloc") and hasattr(value.index, "get_indexer")


def _is_dask_frame(value: Any) -> bool:
    return type(value).__module__.startswith("dask") and hasattr(type(value), "index")


def row_labels(value: Any) -> RowLabels | None:
    """The labels along the first axis of a value, if it has any."""
    if is_pandas(value):
        return RowLabels(value.index, {})
    if _is_dask_frame(value):
        return RowLabels(value.index.compute(), {})
    if isinstance(value, Mapping):
        return next(filter(None, map(row_labels, value.values())), None)
    if not is_data_array(value) or not value.ndim:
        return None
    along = value.dims[:1]
    if along[0] in value.indexes:
        return RowLabels(value.indexes[along[0]], {})
    others = {name: one.to_index() for name, one in value.coords.items() if one.dims == along}
    return RowLabels(None, others) if others else None


def positions_of(wanted: Any, given: Any, name: str, other: str) -> np.ndarray | None:
    """Where each label of one index is in another; or None if they are already in one order."""
    if wanted.nlevels > 1 and wanted.names != given.names and set(wanted.names) == set(given.names):
        given = given.reorder_levels(wanted.names)
    if wanted.equals(given):
        return None
    if len(given) != len(wanted):
        fault = f"{name} has {len(given)} rows but {other} has {len(wanted)}"
    elif not (given.is_unique and wanted.is_unique):
        repeats = wanted if given.is_unique else given
        label = repeats[repeats.duplicated()].tolist()[0]
        fault = f"{name} and {other} are labelled differently, and the label {label!r} repeats"
    else:
        alike = given.nlevels == wanted.nlevels
        positions = given.get_indexer(wanted) if alike else np.full(len(wanted), -1)
        if (positions >= 0).all():
            return positions
        fault = f"{name} has nothing labelled {wanted[positions < 0].tolist()[0]!r}, as {other} has"
    raise InputError(
        f"{fault}. Give both the same labels, or pass {name}.to_numpy() to match by position."
    )


def in_order_of(labels: RowLabels | None, value: Any, name: str, other: str) -> Any:
    """`value` with its rows in the order of `labels`, which are those of `other`."""
    if labels is None:
        return value
    if isinstance(value, Mapping):
        return {k: in_order_of(labels, v, f"{name}[{k!r}]", other) for k, v in value.items()}
    if is_data_array(value) and labels.index is not None and labels.index.name in value.dims[1:]:
        value = value.transpose(labels.index.name, ...)
    own = row_labels(value)
    if own is None or (indexes := labels.beside(own)) is None:
        return value
    if (positions := positions_of(*indexes, name, other)) is None:
        return value
    value = value.compute() if _is_dask_frame(value) else value
    return value.iloc[positions] if is_pandas(value) else value[positions]


def _as_labels(index: Any, others: Iterable[Any]) -> RowLabels | None:
    """A pandas index as the labels of its own rows, if a series is indexed by its values."""
    other = next((value.index for value in others if is_pandas(value)), None)
    if other is None or not hasattr(index, "get_indexer") or index.equals(other):
        return None
    is_numbered = other.dtype.kind in "iu" and other.isin(range(len(other))).all()
    return None if is_numbered or not index.isin(other).all() else RowLabels(index, {})


def aligned(**named: Any) -> tuple[Any, ...]:
    """The values, with the rows of each labelled one in the order of the first that has labels."""
    for first, value in named.items():
        if labels := row_labels(value) or _as_labels(value, named.values()):
            if isinstance(value, Mapping):
                first = f"{first}[{next(k for k, v in value.items() if row_labels(v))!r}]"
            return tuple(in_order_of(labels, value, name, first) for name, value in named.items())
    return tuple(named.values())


def output_names(value: Any) -> tuple[Hashable, ...] | None:
    """The columns of a frame, or the labels of the dimension "output" of an array."""
    if is_data_array(value):
        return tuple(value["output"].values.tolist()) if "output" in value.indexes else None
    return tuple(value.columns) if hasattr(value, "columns") else None


def in_output_order(value: Any, outputs: tuple[Hashable, ...] | None, name: str) -> Any:
    """`value` with its outputs last, and in the order of those names if it has names too."""
    if is_data_array(value) and "output" in value.dims:
        value = value.transpose(..., "output")
    if not outputs or (names := output_names(value)) in (None, outputs):
        return value
    for missing in (output for output in outputs if output not in (names or ())):
        raise InputError(
            f"{name} has no column {missing!r}: the outputs are {list(outputs)}, and {name} has "
            f"{list(names or ())}. Rename them, or pass {name}.to_numpy() to match by position."
        )
    return value.sel(output=list(outputs)) if is_data_array(value) else value[list(outputs)]
