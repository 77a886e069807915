"""Group labels of any kind, as positions."""

import contextlib
import functools
from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jbayes._runtime.decoding import decoded, pandas_array
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import fetch
from jbayes._runtime.numbers import as_float
from jbayes._runtime.placement import stays
from jbayes._runtime.trees import Array, namespace
from jbayes._tables.alignment import RowLabels, row_labels
from jbayes._tables.captions import caption_of, require_alike
from jbayes._tables.categories import declared_order
from jbayes._tables.dates import DATE, DURATION, is_missing

# The position of a group that was not in the training data.
UNSEEN = -1


def read_labels(groups: Any) -> np.ndarray:
    """Labels as an array with at most one axis, none of them missing."""
    # Decoding turns fill values into gaps. It would also strip pandas's dates of their zone.
    groups = groups if pandas_array(groups) is not None else decoded(groups)
    labels = np.asarray(fetch(groups))
    if labels.ndim > 1:
        raise InputError(
            f"groups has shape {labels.shape}, but must have one label for each row. To group by "
            "several columns, join them into one label."
        )
    if isinstance(groups, list | tuple) and (
        labels.dtype.kind in "US" or (labels.dtype.kind == "f" and int in map(type, groups))
    ):
        labels = np.array(groups, dtype=object)  # NumPy would turn numbers to text, or round them
    _require_distinct(labels, np.ma.getmask(groups) if np.ma.isMA(groups) else False)
    return labels.astype({"M": DATE, "m": DURATION}.get(labels.dtype.kind, labels.dtype))


def _require_distinct(labels: np.ndarray, masked: Any) -> None:
    """Refuse labels that are missing, or that rounding may have merged."""
    if labels.dtype.kind != "O":
        missing = (labels != labels) | masked
    elif any(map(is_missing, set(labels.flat))):
        missing = np.array([is_missing(label) for label in labels.flat]) | masked
    else:
        missing = np.asarray(masked)
    if missing.any():
        raise InputError(
            f"groups has no label in row {np.flatnonzero(missing)[0]}; give that row a group, or "
            "drop it."
        )
    if labels.dtype.kind == "f" and (np.spacing(abs(labels)) > 1).any():
        raise InputError(
            f"groups holds numbers as large as {abs(labels).max():g} in {labels.dtype}, which "
            "rounds neighbours together; read them again as integers or as text."
        )


def first_labels(*values: Any) -> RowLabels | None:
    """The labels of the rows of the first value that has any."""
    return next(filter(None, map(row_labels, values)), None)


def _spellings(label: Any) -> set[Any]:
    """What the same label may look like in another type."""
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    if isinstance(label, str | int) or not caption_of(label).is_time:
        return {text}
    return {text, text.partition(" 00:00:00")[0], as_float(label, "groups").item()}


def _unique_on_device(labels: Array) -> tuple[np.ndarray, Array]:
    """`jnp.unique` would fetch a mask as long as the labels."""
    ordered = jnp.sort(labels)
    distinct = ordered[jnp.flatnonzero(jnp.append(True, ordered[1:] != ordered[:-1]))]
    return np.asarray(distinct), jnp.searchsorted(distinct, labels)


class Labels:
    """The distinct labels, and the position among them of each row's.

    They keep the order that a category declares, and are otherwise sorted if they can be. Many
    whole numbers on an accelerator are sorted there, and so their positions are there too.
    """

    given: Array | None
    codes: Array

    def __init__(
        self, groups: Any, count: int, rows: RowLabels | None = None, order: Any = None
    ) -> None:
        in_place = stays(groups) and groups.ndim == 1 and groups.dtype.kind in "iu"
        self.given = groups if groups is None or in_place else read_labels(groups)
        self.rows = rows if groups is None else None  # of rows that are groups of their own
        self.order = order or declared_order(groups)
        if self.given is None:
            self.distinct = self.codes = np.arange(count)
        elif self.given.shape != (count,):
            raise InputError(
                f"groups has {self.given.size} labels but there are {count} rows; pass one for "
                "each."
            )
        elif in_place:
            self.distinct, self.codes = _unique_on_device(self.given)
        elif self.given.dtype.kind != "O":
            self.distinct, self.codes = np.unique(self.given, return_inverse=True)
        else:
            distinct = list(dict.fromkeys(self.given))
            with contextlib.suppress(TypeError):
                distinct = sorted(distinct)
            place = {label: k for k, label in enumerate(distinct)}
            self.distinct = np.fromiter(distinct, dtype=object)
            self.codes = np.fromiter(map(place.__getitem__, self.given), dtype=int)
        if self.order:
            rank = {label: k for k, label in enumerate(self.order)}
            moved = np.argsort(
                [rank.get(x, len(rank)) for x in self.distinct.tolist()], stable=True
            )
            self.distinct, self.codes = self.distinct[moved], np.argsort(moved)[self.codes]

    def __len__(self) -> int:
        return len(self.distinct)

    @functools.cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {label: k for k, label in enumerate(self.distinct.tolist())}

    def find(self, groups: Any) -> np.ndarray:
        """The position of each label, or `UNSEEN`."""
        labels = read_labels(groups)
        codes = np.array([self._positions.get(x, UNSEEN) for x in labels.ravel().tolist()], int)
        if unseen := set(labels.ravel()[codes == UNSEEN].tolist()):
            self._require_new(unseen)
        return codes.reshape(labels.shape)

    def _require_new(self, labels: set[Any]) -> None:
        """Refuse labels that would pass for new groups only because their type is another."""
        own, known = caption_of(list(labels)), caption_of(self.distinct)
        if own.is_time and known.is_time:
            require_alike(own, known, "groups", "the model")
        spelled = {spelling: one for one in self._positions for spelling in _spellings(one)}
        for label in labels:
            for spelling in _spellings(label) & spelled.keys():
                raise InputError(
                    f"groups has {label!r}, but the model knows {spelled[spelling]!r}; give "
                    "labels in the type that they had in training."
                )

    def followed_by(self, more: "Labels") -> "Labels":
        """The labels of these rows and of some more. Unlabelled rows are groups of their own."""
        count = len(self.codes) + len(more.codes)
        if more.given is None and self.given is None:
            first, second = (one.rows.index if one.rows else None for one in (self, more))
            rows = None if first is None or second is None else RowLabels(first.append(second), {})
            return Labels(None, count, rows)
        if more.given is None:
            raise InputError("The model has labelled groups, so pass groups= for the new rows.")
        self.find(more.distinct)
        old = self.codes if self.given is None else self.given
        xp = namespace(old, more.given) if old.dtype == more.given.dtype else np
        # NumPy would join numbers of two kinds as floats, which can round them together.
        dtype = None if old.dtype.kind == more.given.dtype.kind else object
        return Labels(xp.concatenate([old, more.given], dtype=dtype), count, order=self.order)

    def total(self, values: Array) -> np.ndarray:
        """The sum of `values` over the rows of each group, on the host."""
        return np.asarray(by_group(self.codes, values, len(self)))


def by_group(codes: Array, values: Array, groups: int) -> Array:
    """The sum of `values` over the rows with each code, computed where they lie."""
    return namespace(codes, values).bincount(codes, values.astype(float, copy=False), groups)
