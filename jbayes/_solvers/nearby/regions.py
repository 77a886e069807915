"""Boxes that tile the space. All the places in one box are predicted from the same clusters.

Boxes are small where sites are dense. Each overlaps the next a little, so that maps have no seams.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array

# A box fades out over this share of its side, on either side of each edge.
_MARGIN = 0.08
# A box is halved if too many sites are within this many times the distance of its corners.
_REACH = 1.25
# No box is smaller than this share of the whole, where rounding takes over.
_SMALLEST = 1e-12


class Regions(NamedTuple):
    """A tree of boxes, each of which is halved along its longest side. The first is the whole."""

    low: Array  # (boxes, d)
    high: Array
    halves: Array  # the number of the first of the two halves, or 0 if it has none

    def within(self, points: Array) -> Array:
        """Each point, or else the nearest that is in the whole box."""
        return xp.clip(points, self.low[:1], self.high[:1])

    def weight(self, boxes: Array | int, points: Array) -> Array:
        """That of each of (...) boxes at some (..., count, d) points, which are `within`."""
        low, high = self.low[boxes][..., None, :], self.high[boxes][..., None, :]
        depth = xp.minimum(points - low, high - points) / (high - low)
        rise = (0.5 + depth / (2 * _MARGIN)).clip(0, 1)
        return (rise**2 * (3 - 2 * rise)).prod(axis=-1)

    def members(self, points: Array) -> Iterator[tuple[int, np.ndarray]]:
        """The undivided boxes that reach any of the points, each with the numbers of those."""
        waiting, columns = [(0, np.arange(len(points)))], points.T.copy()
        while waiting:
            box, own = waiting.pop()
            if not len(own):
                continue
            if not (first := int(self.halves[box])):
                yield box, own
                continue
            axis = np.argmax(self.high[first] < self.high[box])
            cut, along = self.high[first, axis], columns[axis].take(own)
            margin = _MARGIN * (cut - self.low[box, axis])
            waiting += [(first + 1, own[along > cut - margin]), (first, own[along < cut + margin])]


def divide(sites: KDTree, most: int) -> Regions:
    """Boxes that each have fewer than `most` sites in reach. The whole extends far beyond them."""
    middle, side = (sites.mins + sites.maxes)[None] / 2, (sites.maxes - sites.mins).max() or 1.0
    low, high, levels, count = middle - 2 * side, middle + 2 * side, [], 1
    while len(low):
        reach = _REACH * np.linalg.norm(high - low, axis=1) / 2
        is_halved = sites.query((low + high) / 2, [most])[0][:, 0] < reach * (
            reach > _SMALLEST * side
        )
        levels.append((low, high, is_halved * (count + 2 * np.cumsum(is_halved) - 2)))
        low, high = (corner[is_halved].repeat(2, axis=0) for corner in (low, high))
        first, axis = np.arange(0, len(low), 2), ((high - low)[::2] / side).round(14).argmax(axis=1)
        high[first, axis] = low[first + 1, axis] = (low + high)[first, axis] / 2
        count += len(low)
    return Regions(*map(np.concatenate, zip(*levels, strict=True)))
