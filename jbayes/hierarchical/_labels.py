"""Group labels of any kind, as positions."""

import contextlib
import functools
from collections.abc import Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import fetch
from jbayes._runtime.placement import stays
from jbayes._runtime.trees import Array, namespace
from jbayes._tables.dates import is_missing

# The position of a group that was not in the training data.
UNSEEN = -1


def read_labels(groups: Any) -> np.ndarray:
    """Labels as an array with at most one axis, none of them missing."""
    labels = np.asarray(fetch(groups))
    if labels.ndim > 1:
        raise InputError(
            f"groups has shape {labels.shape}, but must have one label for each row. To group by "
            "several columns, join them into one label."
        )
    if labels.dtype.kind in "US" and isinstance(groups, list | tuple):
        labels = np.array(groups, dtype=object)  # NumPy would turn numbers and NaN into text
    if labels.dtype.kind == "O":
        gaps = any(map(is_missing, set(labels.flat)))
        missing = np.array([is_missing(label) for label in labels.flat] if gaps else [])
    else:
        missing = (labels != labels) | np.ma.getmask(groups)
    if missing.any():
        raise InputError(
            f"groups has no label in row {np.flatnonzero(missing)[0]}; give that row a group, or "
            "drop it."
        )
    return labels.astype("datetime64[us]") if labels.dtype.kind == "M" else labels


def _unique_on_device(labels: Array) -> tuple[np.ndarray, Array]:
    """`jnp.unique` would fetch a mask as long as the labels."""
    ordered = jnp.sort(labels)
    distinct = ordered[jnp.flatnonzero(jnp.append(True, ordered[1:] != ordered[:-1]))]
    return np.asarray(distinct), jnp.searchsorted(distinct, labels)


class Labels:
    """The distinct labels, sorted if they can be, and the position among them of each row's.

    Many whole numbers on an accelerator are sorted there, and so their positions are there too.
    """

    given: Array | None
    codes: Array

    def __init__(self, groups: Any, rows: int) -> None:
        in_place = stays(groups) and groups.ndim == 1 and groups.dtype.kind in "iu"
        self.given = groups if groups is None or in_place else read_labels(groups)
        if self.given is None:
            self.distinct = self.codes = np.arange(rows)
        elif self.given.shape != (rows,):
            raise InputError(
                f"groups has {self.given.size} labels but there are {rows} rows; pass one for each."
            )
        elif in_place:
            self.distinct, self.codes = _unique_on_device(self.given)
        elif self.given.dtype.kind != "O":
            self.distinct, self.codes = np.unique(self.given, return_inverse=True)
        else:
            distinct = list(dict.fromkeys(self.given))
            with contextlib.suppress(TypeError):
                distinct = sorted(distinct)
            self.distinct = np.fromiter(distinct, dtype=object)
            self.codes = np.fromiter(map(self._positions.__getitem__, self.given), dtype=int)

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
            spelled = {str(label): label for label in self._positions}
            for label in (label for label in unseen if str(label) in spelled):
                raise InputError(
                    f"groups has {label!r}, but the model knows {spelled[str(label)]!r}; give "
                    "labels in the type that they had in training."
                )
        return codes.reshape(labels.shape)

    def followed_by(self, groups: Any, rows: int) -> Array | None:
        """The labels of these rows and of `rows` more. Unlabelled rows are groups of their own."""
        if groups is None and self.given is None:
            return None
        if groups is None:
            raise InputError("The model has labelled groups, so pass groups= for the new rows.")
        old, more = self.codes if self.given is None else self.given, Labels(groups, rows)
        assert more.given is not None
        self.find(more.distinct)
        alike = (old.dtype.kind in "biuf") == (more.given.dtype.kind in "biuf")
        xp = namespace(old, more.given) if old.dtype == more.given.dtype else np
        return xp.concatenate([old, more.given], dtype=None if alike else object)

    def total(self, values: Array) -> np.ndarray:
        """The sum of `values` over the rows of each group, on the host."""
        return np.asarray(by_group(self.codes, values, len(self)))


def by_group(codes: Array, values: Array, groups: int) -> Array:
    """The sum of `values` over the rows with each code, computed where they lie."""
    return namespace(codes, values).bincount(codes, values.astype(float, copy=False), groups)
