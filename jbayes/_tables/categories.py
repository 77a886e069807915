"""Columns of labels, as numbers."""

from numbers import Integral
from typing import Any, NoReturn

import jax
import numpy as np

from jbayes._runtime.decoding import decoded, pandas_array
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import fetch
from jbayes._runtime.numbers import as_float, as_numeric, is_exact
from jbayes._runtime.trees import Array, is_traced
from jbayes._tables.captions import Caption, Levels, caption_of, codes, require_alike
from jbayes._tables.dates import first_of, is_missing, time_type


def declared_order(labels: Any) -> list[Any] | None:
    """The levels of a pandas category, a Polars enum or an ordered Arrow dictionary."""
    dtype = getattr(labels, "dtype", None)
    if type(dtype).__name__ in ("CategoricalDtype", "Enum"):
        return list(getattr(dtype, "categories", ()))
    if hasattr(dtype, "pyarrow_dtype"):
        labels = pandas_array(labels).__arrow_array__()
    arrow = labels.to_native() if hasattr(labels, "to_native") else labels
    is_ordered = getattr(getattr(arrow, "type", None), "ordered", False)
    return arrow.unique().dictionary.to_pylist() if is_ordered else None


def _ranked(seen: Any, order: list[Any] | None) -> Levels:
    if order is not None and set(seen) <= set(order):
        return tuple(sorted(seen, key={label: k for k, label in enumerate(order)}.__getitem__))
    return tuple(sorted(seen, key=lambda label: (isinstance(label, str), label)))


def as_cells(labels: Any) -> np.ndarray:
    """Labels in a NumPy array. Masked ones are listed as None."""
    if (cells := pandas_array(labels)) is not None:
        return np.asarray(cells)  # periods and zoned times stay as they are
    labels = fetch(labels) if isinstance(labels, jax.Array) else decoded(labels)
    if isinstance(labels, np.ma.MaskedArray):
        return labels
    return np.asarray(labels, dtype=None if hasattr(labels, "dtype") else object)


def holds_labels(values: Any) -> bool:
    """Whether some values are text, or whole numbers that float64 would merge."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind not in "OUT":
        is_wide = dtype.kind in "iu" and dtype.itemsize == 8 and not isinstance(values, jax.Array)
        cells = np.asarray(values) if is_wide else np.zeros(0)
        return not all(is_exact(int(end)) for end in (cells.min(initial=0), cells.max(initial=0)))
    first = first_of(values)
    return isinstance(first, str) or (isinstance(first, Integral) and not is_exact(int(first)))


def encode(labels: Any, levels: Levels | None, name: str) -> tuple[Array, Levels]:
    """A categorical column as its `codes`, and its levels: those given, or else those that it has.

    Levels keep the order that the column declares, and are otherwise sorted.
    """
    if is_traced(labels):
        if levels is None:
            raise InputError("Under jit, vmap or grad, Categorical needs its levels= given.")
        return labels, levels
    if levels and time_type(labels)[0]:
        return time_codes(as_numeric(labels, name), caption_of(labels), levels, name), levels
    order, cells = declared_order(labels), as_cells(labels)
    if cells.dtype.kind in "mM":
        cells = np.asarray(as_numeric(cells, name))
    # Valid numbers need no look-up in Python, which takes 0.1 s for 10⁶ rows.
    if cells.dtype.kind in "iuf" and not isinstance(cells, np.ma.MaskedArray):
        distinct = np.unique(cells).tolist()
        own = _ranked(distinct, order) if levels is None else levels
        if all(is_exact(k) and k == k for k in own) and set(own).issuperset(distinct):
            return cells.astype(float), own
    listed = cells.ravel().tolist()
    seen = dict.fromkeys(listed)
    _require_levels(listed, seen, levels, name)
    levels = _ranked(seen, order) if levels is None else levels
    number = dict(zip(levels, codes(levels), strict=True))
    return np.array([number[cell] for cell in listed]).reshape(cells.shape), levels


def time_codes(seconds: Array, caption: Caption, levels: Levels, name: str) -> np.ndarray:
    """The `codes` of dates or durations, which meet levels of any type in seconds."""
    if (told := caption_of(levels)).is_time:
        require_alike(caption, told, name, "the list of levels")
    known, seconds = np.asarray(as_float(levels, "levels")), np.asarray(seconds)
    order = np.argsort(known)
    places = order[np.searchsorted(known[order], seconds).clip(max=len(known) - 1)]
    for row in np.flatnonzero(known[places] != seconds)[:1]:
        value = seconds.ravel()[row : row + 1]
        _refuse_label(None if np.isnan(value[0]) else str(caption.restore(value)[0]), row, name)
    return np.array(codes(levels))[places]


def _refuse_label(label: Any, row: Any, name: str) -> NoReturn:
    listed = "list it in Categorical(levels=...)"
    remedy = "fill in or drop that row" if is_missing(label) else listed
    raise InputError(f"{name} has {label!r} in row {row}, which is not a level; {remedy}.")


def _require_levels(cells: list[Any], seen: Any, levels: Levels | None, name: str) -> None:
    known = None if levels is None else set(levels)
    for label in seen:
        if is_missing(label) or (known is not None and label not in known):
            _refuse_label(label, next(k for k, cell in enumerate(cells) if cell is label), name)


def read_values(values: Any, name: str) -> tuple[Array, Caption]:
    """Numbers, dates or labels as numbers, with their caption. A missing label becomes NaN."""
    caption = caption_of(values)
    if not holds_labels(values):
        return as_numeric(values, name), caption
    cells = as_cells(values)
    listed = cells.ravel().tolist()
    seen = [label for label in dict.fromkeys(listed) if not is_missing(label)]
    levels = _ranked(seen, declared_order(values))
    place = {label: k for k, label in enumerate(levels)}
    numbers = np.array([place.get(cell, np.nan) for cell in listed], float).reshape(cells.shape)
    return numbers, caption._replace(dtype="", levels=levels)
