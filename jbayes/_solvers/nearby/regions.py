"""Boxes that tile the space. All the places in one box are predicted from the same clusters.

Boxes are small where sites are dense. Each overlaps the next a little, so maps are continuous.
"""

import itertools
from collections.abc import Iterator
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
# No box is smaller than this share of the whole, where rounding takes over.
_SMALLEST = 1e-12


class Regions(NamedTuple):
    """A tree of boxes, each of which is halved along its longest side. The first is the whole."""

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
    for (*_, outer, halves), (*_, inner, _) in reversed(list(itertools.pairwise(levels))):
        outer[halves > 0] = np.maximum(inner[::2], inner[1::2])
    return Regions(*map(np.concatenate, zip(*levels, strict=True)))
