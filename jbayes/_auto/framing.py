"""The coordinates that a table's process may have: with skewed columns warped, and with factors."""

from typing import NamedTuple

import numpy as np
from scipy import special

from jbayes._runtime.trees import replace
from jbayes._tables.captions import codes
from jbayes._tables.categories import Spare
from jbayes._tables.columns import Columns
from jbayes.basis import Auto, Basis, Categorical
from jbayes.basis._base import side_by_side
from jbayes.prior._coordinates import OFTEN, Coordinates, often_missing

# A warp is tried if it raises the squared correlation of a column with its normal scores this much.
_STRAIGHTER = 0.1
# That is measured at this many quantiles.
_QUANTILES = 65
# A warp about an end of a column is linear up to one of these quantiles of the distances from it.
_FROM_AN_END = 0.02, 0.1, 0.3, 0.6, 0.9
# One about its median is linear up to this one.
_FROM_THE_MIDDLE = (0.9,)
# At most this many levels of factors get a coordinate.
_MOST_LEVELS = 16


class Framing(NamedTuple):
    """A basis, and the coordinates of its `Auto` term."""

    basis: Basis
    coordinates: Coordinates

    @property
    def reads(self) -> tuple[int, ...]:
        return _auto_of(self.basis).reads


def _auto_of(basis: Basis) -> Auto:
    return next(term for term in basis.terms if isinstance(term, Auto))


def _reading(basis: Basis, reads: tuple[int, ...], columns: Columns) -> Basis:
    """The basis, with its `Auto` term on some columns."""
    if reads == (own := _auto_of(basis)).reads:
        return basis
    other = replace(own, indices=reads, columns=tuple(map(columns.key, reads)), bounds=None)
    return side_by_side([other if term is own else term for term in basis.terms])


def _factors(basis: Basis) -> dict[int, list[float]]:
    """The codes of the levels of each column that the default model has taken for a factor."""
    each = ((t.index, t.levels or ()) for t in basis.terms if isinstance(t, Categorical))
    return {k: list(map(float, codes(levels))) for k, levels in each if Spare.NEW in levels}


def without_factors(basis: Basis, columns: Columns) -> Basis:
    """The basis with any factors left to their own terms, as they are before a fit."""
    reads, factors = _auto_of(basis).reads, _factors(basis)
    return _reading(basis, tuple(k for k in reads if k not in factors), columns)


def as_given(basis: Basis, X: np.ndarray) -> Framing:
    term = _auto_of(basis)
    sphere = tuple(map(term.reads.index, term.on_sphere))
    return Framing(basis, Coordinates(len(term.reads), sphere, often_missing(X[:, term.reads])))


def _warp(column: np.ndarray) -> tuple[float, float] | None:
    """The c and s that make asinh((x - c) / s) most nearly normal, if x is far from that."""
    column = column[~np.isnan(column)]
    if len(np.unique(column)) < _QUANTILES:  # A few values, such as stations', have no tail.
        return None
    scores = np.linspace(1, -1, _QUANTILES) * special.ndtri(0.5 / len(column))
    values = np.quantile(column, special.ndtr(scores), method="inverted_cdf")

    def straightness(own: np.ndarray) -> float:
        joint = np.cov(own / np.ptp(own), scores, aweights=np.exp(-0.5 * scores**2))
        return joint[0, 1] ** 2 / (joint[0, 0] * joint[1, 1])

    if not (enough := straightness(values) + _STRAIGHTER) < 1:
        return None
    warps = []
    for k, shares in (0, _FROM_AN_END), (-1, _FROM_AN_END), (_QUANTILES // 2, _FROM_THE_MIDDLE):
        gaps = abs(column - values[k])
        warps += [(values[k], width) for width in np.quantile(gaps[gaps > 0], shares)]
    found = [straightness(np.arcsinh((values - centre) / width)) for centre, width in warps]
    return warps[np.argmax(found)] if max(found) > enough else None


def with_warps(framing: Framing, X: np.ndarray, columns: Columns) -> Framing | None:
    """With each column that has a long tail warped, if any has. Lines and planes have no warps."""
    plain = framing.coordinates.plain if framing.coordinates.axes > 2 else []
    each = ((k, framing.reads[k]) for k in plain)
    found = {k: _warp(X[:, index]) for k, index in each if not columns.caption(index).is_time}
    if not (warps := {k: warp for k, warp in found.items() if warp}):
        return None
    warped = replace(framing.coordinates, warped=tuple(warps), warps=np.array([*warps.values()]))
    return framing._replace(coordinates=warped)


def with_levels(framing: Framing, X: np.ndarray, columns: Columns) -> Framing | None:
    """With a mark for each common level of any factors, so that f may differ by level in shape."""
    each = ((k, code) for k, own in _factors(framing.basis).items() for code in own)
    counts = {(k, code): np.count_nonzero(X[:, k] == code) for k, code in each}
    commonest = sorted(counts, key=counts.__getitem__, reverse=True)[:_MOST_LEVELS]
    kept = sorted(level for level in commonest if OFTEN <= counts[level] <= len(X) - OFTEN)
    if len(kept) < 2:
        return None
    reads = (*framing.reads, *dict.fromkeys(k for k, _ in kept))
    levels = tuple((reads.index(k), code) for k, code in kept)
    coordinates = replace(framing.coordinates, width=len(reads), levels=levels)
    return Framing(_reading(framing.basis, reads, columns), coordinates)
