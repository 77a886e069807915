"""Columns of labels, as numbers."""

import enum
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


class Spare(enum.Enum):
    """The levels that the default model gives a factor, beside its labels."""

    MISSING = "missing"
    OTHER = "other"  # of training rows whose label has no level
    NEW = "new"  # of predictions at such a label. It has no rows, so its effect keeps its prior.

    def __repr__(self) -> str:
        return f"({self.value})"

    __str__ = __repr__


SPARES = (Spare.OTHER, Spare.NEW)


def has_spares(levels: Levels | None) -> bool:
    """Whether some levels end with `SPARES`, and so take any label."""
    return levels is not None and len(levels) > 1 and levels[-1] is Spare.NEW


def _native(labels: Any) -> Any:
    """The Arrow or Polars column behind one of pandas or narwhals. Others are kept."""
    if hasattr(getattr(labels, "dtype", None), "pyarrow_dtype"):
        return pandas_array(labels).__arrow_array__()
    return labels.to_native() if hasattr(labels, "to_native") else labels


def declared_order(labels: Any) -> list[Any] | None:
    """The levels of a pandas category, a Polars enum or an ordered Arrow dictionary."""
    dtype = getattr(labels, "dtype", None)
    if type(dtype).__name__ in ("CategoricalDtype", "Enum"):
        return list(getattr(dtype, "categories", ()))
    arrow = _native(labels)
    is_ordered = getattr(getattr(arrow, "type", None), "ordered", False)
    return arrow.unique().dictionary.to_pylist() if is_ordered else None


def ranked(seen: Any, order: list[Any] | None) -> Levels:
    """Labels in their declared order, or else sorted."""
    if order is not None and set(seen) <= set(order):
        return tuple(sorted(seen, key={label: k for k, label in enumerate(order)}.__getitem__))
    return tuple(sorted(seen, key=lambda label: (isinstance(label, str), label)))


def as_cells(labels: Any) -> np.ndarray:
    """Labels in a NumPy array. Masked ones are listed as None."""
    if hasattr(getattr(arrow := _native(labels), "type", None), "index_type") and arrow.null_count:
        # NumPy would turn the nulls of a chunked dictionary into one of its labels.
        return np.array(arrow.to_pylist(), object)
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


def places_among(cells: list[Any], levels: Levels, name: str) -> np.ndarray:
    """The place of each label among levels that have spares. One with no level is new."""
    place, new = {level: k for k, level in enumerate(levels)}, len(levels) - 1
    are_text = {isinstance(level, str) for level in levels if not isinstance(level, Spare)}
    for label in dict.fromkeys(cells):
        if is_missing(label):
            place[label] = place.get(Spare.MISSING, new)
        elif are_text == {not isinstance(label, str)}:
            raise InputError(
                f"{name} has {label!r}, but the model was fitted to labels such as {levels[0]!r}; "
                "give the labels in that form."
            )
    return np.array([place.get(cell, new) for cell in cells], float)


def encode(labels: Any, levels: Levels | None, name: str) -> tuple[Array, Levels]:
    """A categorical column as its `codes`, and its levels: those given, or else those that it has.

    Levels keep the order that the column declares, and are otherwise sorted.
    """
    if levels and has_spares(levels):
        if is_traced(labels):
            raise InputError(
                f"{name} is traced, but the default model looks its labels up; make them a "
                "constant of the traced function."
            )
        cells = as_cells(labels)
        return places_among(cells.ravel().tolist(), levels, name).reshape(cells.shape), levels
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
        own = ranked(distinct, order) if levels is None else levels
        if all(is_exact(k) and k == k for k in own) and set(own).issuperset(distinct):
            return cells.astype(float), own
    listed = cells.ravel().tolist()
    seen = dict.fromkeys(listed)
    _require_levels(listed, seen, levels, name)
    levels = ranked(seen, order) if levels is None else levels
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
    levels = ranked(seen, declared_order(values))
    place = {label: k for k, label in enumerate(levels)}
    numbers = np.array([place.get(cell, np.nan) for cell in listed], float).reshape(cells.shape)
    return numbers, caption._replace(dtype="", levels=levels)
