"""Arguments put in the order of the genotypes' people or SNPs, by label where they have labels.

Unlike two arguments of a regression, an argument here may have rows to spare, and may hold as
integers the IDs that PLINK's files hold as text.
"""

import collections
import dataclasses
from typing import Any

import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._tables.table import column_names
from jbayes.gwas._labels import Labels, as_text, index_labels, labels_of, listed, names_ids

_BY_POSITION = "If it is already in the genotypes' order, pass it as a plain array."


def _comparable(own: np.ndarray, other: np.ndarray) -> list[str]:
    """Labels as text. Beside integers "007" is 7, since that is how a CSV reader takes it."""
    text = as_text(own)
    if other.dtype.kind in "iu":
        text = np.where(np.strings.isdigit(text), np.strings.lstrip(text, "0"), text)
    elif own.dtype.kind in "iu":
        text = np.strings.lstrip(text, "0")
    else:
        return list(text.tolist())
    return [cell or "0" for cell in text.tolist()]


def _keys(own: Labels, other: Labels) -> list[Any]:
    """What to compare with `other`: (FID, IID) if both have families, and otherwise the ID."""
    ids = _comparable(own.ids, other.ids)
    if own.families is None or other.families is None:
        return ids
    return list(zip(_comparable(own.families, other.families), ids, strict=True))


def _require_once(keys: list[Any], needed: list[Any], name: str, where: str) -> None:
    counts = collections.Counter(keys)
    if len(counts) < len(keys) and (repeated := next((k for k in needed if counts[k] > 1), None)):
        raise InputError(
            f"{name} cannot be matched by label, since {repeated!r} repeats in {where}. Keep one "
            f"row for each; if IIDs repeat across families, give both FID and IID. {_BY_POSITION}"
        )


def _find(wanted: list[Any], among: list[Any]) -> np.ndarray:
    """The place of each wanted label, or -1."""
    places = dict(zip(among, range(len(among)), strict=True))
    return np.array([places.get(key, -1) for key in wanted], int)


def _is_reordering(given: Labels, wanted: Labels) -> bool:
    """Whether two sets of labels are the same, in different orders."""
    own, others = _keys(given, wanted), _keys(wanted, given)
    return own != others and sorted(own) == sorted(others)


def require_no_reordering(given: Labels, own: Labels | None, name: str) -> None:
    """Refuse to relabel an array with its own labels in another order."""
    if own and not own.default and _is_reordering(given, own):
        raise InputError(
            f"{name} lists the labels of the genotypes in another order. Put the genotypes in that "
            f"order, or leave {name} out."
        )


@dataclasses.dataclass
class Roster:
    """The people, or the SNPs, that arguments must follow.

    Genotypes with no labels are taken to be in the order of the first argument that has some.
    """

    labels: Labels | None
    count: int
    things: str  # "people" or "SNPs"
    owner: str = "the genotypes"
    # The first argument on a default index that went by position, and the first that IDs reordered
    _in_place: str | None = None
    _moved: str | None = None

    def rows(self, table: Any, length: int, name: str) -> np.ndarray:
        """The row of `table`, which has `length` rows, for each of the people or SNPs."""
        given = labels_of(table)
        rows = self.match(given, length, name)
        if (index := index_labels(table)) and index.default:
            if given and given.default:
                self._in_place = self._in_place or name
            elif not np.array_equal(rows, np.arange(length)):
                self._moved = self._moved or name
        if self._in_place and self._moved:
            raise InputError(
                f"The IDs in {self._moved} are not in the genotypes' order, and {self._in_place} "
                f"has the same row numbers but no IDs. Give it FID and IID too. {_BY_POSITION}"
            )
        return rows

    def match(self, given: Labels | None, length: int, name: str) -> np.ndarray:
        """`rows`, for labels that are already read."""
        if given and self.labels and not self._by_position(given, self.labels, name):
            return self._by_label(given, self.labels, name)
        if length != self.count:
            raise InputError(
                f"{name} has {length} rows but the genotypes have {self.count} {self.things}; "
                "pass one row for each, in the same order."
            )
        if given and (self.labels is None or self.labels.default):
            self.labels, self.owner = given, name
        return np.arange(length)

    def _by_position(self, given: Labels, wanted: Labels, name: str) -> bool:
        """Whether one side has IDs, and the other only pandas's default index."""
        if given.numbered == wanted.numbered:
            return False
        numbers = given if given.numbered else wanted
        # Row numbers start at 0, and can include every ID by chance when there are more of them.
        spare = len(given.ids) > len(wanted.ids) and 0 in numbers.ids
        if spare or (numbers.default and _is_reordering(given, wanted)):
            raise InputError(
                f"{name} has {len(given.ids)} rows for {self.count} {self.things}, and the unnamed "
                f"index of {name if given.numbered else self.owner} could be IDs or row numbers. "
                'If they are IDs, name it with .rename_axis("IID"). Otherwise pass '
                f"{name} as a plain array, a row for each in the genotypes' order."
            )
        return numbers.default

    def _by_label(self, given: Labels, wanted: Labels, name: str) -> np.ndarray:
        own, needed = _keys(given, wanted), _keys(wanted, given)
        # Siblings numbered 1, 2, 1, 2 look the same in any order of their families.
        if own == needed and (given.families is None) == (wanted.families is None):
            return np.arange(self.count)
        rows = _find(needed, own)
        if (absent := np.flatnonzero(rows < 0)).size:
            kind = "genotyped samples" if self.things == "people" else self.things
            raise InputError(
                f"{name} lacks {len(absent)} of the {kind}, first {needed[absent[0]]!r}; its own "
                f"labels start with {own[:1]}. Reindex it to the labels of {self.owner}, where NaN "
                f"leaves a person out. {_BY_POSITION}"
            )
        _require_once(own, needed, name, name)
        _require_once(needed, needed, name, self.owner)
        return rows

    def pick(self, chosen: Any, name: str) -> np.ndarray:
        """The positions that `chosen` gives as a slice, a mask, positions or labels."""
        if isinstance(chosen, slice):
            return np.arange(*chosen.indices(self.count))
        if column_names(chosen) is not None or names_ids(chosen):
            return self._pick_labels(listed(chosen, name), name)
        values = np.asarray(chosen)
        if not values.size:
            return np.arange(0)
        if values.dtype.kind == "b":
            return np.flatnonzero(values.ravel()[self.rows(chosen, values.size, name)])
        pairs = values.shape[1:] == (2,) and self.labels and self.labels.families is not None
        if pairs or values.dtype.kind in "OSUT":
            return self._pick_labels(listed(chosen, name), name)
        if hasattr(chosen, "is_unique"):  # a series or an index of pandas
            self._require_not_ids(values, name)
        if values.dtype.kind == "f" or not -self.count <= values.min() <= values.max() < self.count:
            raise InputError(
                f"{name} must pick among {self.count} {self.things} by whole positions from 0 to "
                f"{self.count - 1}, by a mask, or by labels as text."
            )
        return values.ravel().astype(int) % self.count

    def _require_not_ids(self, values: np.ndarray, name: str) -> None:
        if self.labels is not None:
            given = listed(values, name)
            places = _find(_keys(given, self.labels), _keys(self.labels, given))
            if ((places >= 0) & (places != values)).any():
                raise InputError(
                    f"{name} holds integers that could be labels or positions. Pass labels as "
                    f"text, like {str(self.labels.ids[0])!r}, or positions with .to_numpy()."
                )

    def _pick_labels(self, given: Labels, name: str) -> np.ndarray:
        known = self.labels or Labels(as_text([]))
        wanted, own = _keys(given, known), _keys(known, given)
        places = _find(wanted, own)
        if (places < 0).any():
            raise InputError(
                f"{name} has {wanted[places.argmin()]!r}, which is not among the labels of the "
                f"genotypes' {self.things}; leave it out, or pick by position or by a mask."
            )
        _require_once(own, wanted, name, self.owner)
        return places
