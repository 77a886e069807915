"""Boxes that tile the space. All the places in one box are predicted from the same clusters.

Boxes are small where sites are dense. Each overlaps the next a little, so maps are continuous.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array

# A box fades out over this share of its side, on either side of each edge: if it has many sites,
# and if it has few. Far from the sites, the answers of two boxes differ most.
_MARGIN, _WIDE_MARGIN = 0.08, 0.45
# It is halved if too many sites are within this many times the distance of its corners.
_REACH, _WIDE_REACH = 1.25, 2.0
# For its margin, a side counts as at most this many standard deviations of the points in the box.
_SPREADS = 5.0
# No box is smaller than this share of the whole, where rounding takes over.
_SMALLEST = 1e-12


class Regions(NamedTuple):
    """A tree of boxes, each of which is cut in two along one axis. The first is the whole."""

    low: Array  # (boxes, d)
    high: Array
    margin: Array  # of an undivided box, and otherwise the widest of those within it
    halves: Array  # the number of the first of the two halves, or 0 if it has none

    def within(self, points: Array) -> Array:
        """Each point, or else the nearest that is in the whole box."""
        return xp.clip(points, self.low[:1], self.high[:1])

    def weight(self, boxes: Array | int, points: Array) -> Array:
        """That of each of (...) boxes at some (..., count, d) points, which are `within`."""
        low, high = self.low[boxes][..., None, :], self.high[boxes][..., None, :]
        depth = xp.minimum(points - low, high - points) / self.margin[boxes][..., None, :]
        rise = (0.5 + depth / 2).clip(0, 1)
        return (rise**2 * (3 - 2 * rise)).prod(axis=-1)

    def in_order(self) -> np.ndarray:
        """The undivided boxes, with all those of a first half before those of the second."""
        boxes = np.zeros(1, int)
        while (first := np.asarray(self.halves)[boxes]).any():
            pairs = np.c_[np.where(first > 0, first, boxes), first + 1]
            boxes = pairs[np.c_[first >= 0, first > 0]]
        return boxes

    def members(self, points: Array) -> Iterator[tuple[int, Array, Array]]:
        """Undivided boxes near the points, with the numbers of those reached, and their weights."""
        waiting, columns = [(0, np.arange(len(points)))], points.T.copy()
        while waiting:
            box, own = waiting.pop()
            if not len(own):
                continue
            if not (first := int(self.halves[box])):
                weight = self.weight(box, points[own])
                yield box, own[weight > 0], weight[weight > 0]
                continue
            axis = np.argmax(self.high[first] < self.high[box])
            cut, along = self.high[first, axis], columns[axis].take(own)
            below, above = self.margin[first : first + 2, axis]
            waiting += [(first + 1, own[along > cut - above]), (first, own[along < cut + below])]


def _joined(levels: Sequence[tuple[Array, ...]]) -> Regions:
    """The tree from the fields of each of its levels."""
    for (*_, outer, halves), (*_, inner, _) in reversed(list(itertools.pairwise(levels))):
        outer[halves > 0] = np.maximum(inner[::2], inner[1::2])
    return Regions(*map(np.concatenate, zip(*levels, strict=True)))


def divide(sites: KDTree, most: int) -> Regions:
    """Boxes that each have fewer than `most` sites in reach. The whole extends far beyond them."""
    middle, side = (sites.mins + sites.maxes)[None] / 2, (sites.maxes - sites.mins).max() or 1.0
    low, high, levels, count = middle - 2 * side, middle + 2 * side, [], 1
    while len(low):
        radius = np.linalg.norm(high - low, axis=1) / 2
        some, last = sites.query((low + high) / 2, [1 + most // 6, most])[0].T
        is_sparse = some > radius
        reach = np.where(is_sparse, _WIDE_REACH, _REACH) * radius
        is_halved = (last < reach) & (radius > _SMALLEST * side)
        margin = (np.where(is_sparse, _WIDE_MARGIN, _MARGIN) * ~is_halved)[:, None] * (high - low)
        levels.append((low, high, margin, is_halved * (count + 2 * np.cumsum(is_halved) - 2)))
        low, high = (corner[is_halved].repeat(2, axis=0) for corner in (low, high))
        first, axis = np.arange(0, len(low), 2), ((high - low)[::2] / side).round(14).argmax(axis=1)
        high[first, axis] = low[first + 1, axis] = (low + high)[first, axis] / 2
        count += len(low)
    return _joined(levels)


def _cuts(points: Array, box: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each box: the axis along which its points vary most, how much, and a cut by their mean.

    The cut is halfway between two of their values, so that the lines of a grid are not on it.
    """
    means = np.array([np.bincount(box, column, len(sizes)) for column in points]) / sizes
    squares = [np.bincount(box, (c - m[box]) ** 2) for c, m in zip(points, means, strict=True)]
    axis, spread = np.argmax(squares, axis=0), np.sqrt(np.max(squares, axis=0) / sizes)
    along, level = points[axis[box], np.arange(len(box))], means[axis, np.arange(len(sizes))]
    is_above, ends = along > (level + 1e-6 * spread)[box], np.full((2, len(sizes)), np.inf)
    np.minimum.at(ends.ravel(), box + len(sizes) * is_above, np.where(is_above, along, -along))
    return axis, spread, (ends[1] - ends[0]) / 2


def split(points: Array, most: int) -> tuple[Regions, np.ndarray]:
    """Boxes that each hold at most `most` of some points, and the box of each point."""
    reach, found, count = np.ptp(points, axis=0).max() or 1.0, np.zeros(len(points), int), 1
    levels: list[tuple[Array, ...]] = []
    low, high = points.min(axis=0)[None] - reach, points.max(axis=0)[None] + reach
    own, box, points = np.arange(len(points)), found.copy(), points.T
    while len(low):
        found[own] = count - len(low) + box
        axis, spread, cut = _cuts(points, box, sizes := np.bincount(box))
        is_halved, widest = (sizes > most) & np.isfinite(cut), _SPREADS * spread[:, None]
        margin = (
            _MARGIN * np.minimum(high - low, widest).clip(_SMALLEST * reach) * ~is_halved[:, None]
        )
        levels.append((low, high, margin, is_halved * (count + 2 * np.cumsum(is_halved) - 2)))
        low, high = (corner[is_halved].repeat(2, axis=0) for corner in (low, high))
        first = np.arange(0, len(low), 2)
        high[first, axis[is_halved]] = low[first + 1, axis[is_halved]] = cut[is_halved]
        own, points, box = own[kept := is_halved[box]], points[:, kept], box[kept]
        is_above = points[axis[box], np.arange(len(box))] > cut[box]
        box, count = 2 * np.cumsum(is_halved)[box] - 2 + is_above, count + len(low)
    return _joined(levels), found
