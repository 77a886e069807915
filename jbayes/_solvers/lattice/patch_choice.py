"""Choosing patches of rows at every scale, from next-door neighbours to the whole region.

The rows are strung along a curve that fills the region. A patch is a stretch of that string, cut
into equal parts, with one row from each. A row takes up as much of the string as it has weight.
"""

import math

import numpy as np

from jbayes._data.rows import Rows
from jbayes.basis import Lattice

_PATCHES, _SIZE = 512, 48
# With fewer rows than this, the exact evidence costs no more than the patches do.
_FEWEST_ROWS = 2048
# Weights are scaled down where they would make more copies than this at one site.
_MOST_COPIES = 16
# Each scale's patches are this many times sparser than the last one's.
_THINNING = 4


def _along_a_curve(places: np.ndarray) -> np.ndarray:
    """How far along Hilbert's curve each of some whole places (axes, n) lies."""
    if len(places) == 1:
        return places[0]
    (x, y), found = places, np.zeros(places.shape[1], np.int64)
    for bit in reversed(range(int(places.max()).bit_length())):
        right, up = (x >> bit) & 1, (y >> bit) & 1
        found = (found << 2) | ((3 * right) ^ up)
        mirror = -(right & ~up)
        x, y = np.where(up, x, y ^ mirror), np.where(up, y, x ^ mirror)
    return found


def _strung(data: Rows, lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """The rows in an order that owes nothing to their own, and the length that each takes up.

    A heavy row comes in pieces, which are shuffled with the others at its site as copies would be.
    """
    keys = _along_a_curve(np.rint(4 * lattice.position(data.X)).astype(np.int64).clip(0))
    order = np.lexsort((data.y, keys))
    site, weight = np.cumsum(np.diff(keys[order], prepend=0) != 0), data.counts[order]
    most = np.maximum(np.bincount(site), _MOST_COPIES)
    weight = weight * (most / np.maximum(np.bincount(site, weight), most))[site]
    pieces = np.ceil(weight).astype(int)
    which = np.repeat(np.arange(len(order)), pieces)
    which = which[np.lexsort((np.random.default_rng(0).random(len(which)), site[which]))]
    return order[which], weight[which] / pieces[which]


def are_worthwhile(data: Rows) -> bool:
    """Whether there are enough rows for patches."""
    return bool(np.minimum(data.counts, 1).sum() >= _FEWEST_ROWS)


def choose_patches(data: Rows, lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each patch; and how many it stands for, were its scale to cover the region."""
    (order, lengths), rng = _strung(data, lattice), np.random.default_rng(1)
    ends = np.cumsum(lengths)
    longest = ends[-1] / _SIZE
    # The finest scale gets twice the patches of any other.
    slots = math.ceil(math.log(longest, _THINNING)) + 2
    scale = np.maximum(np.arange(_PATCHES) * slots // _PATCHES - 1, 0)
    fellows, rank = np.bincount(scale)[scale], np.arange(_PATCHES) - np.searchsorted(scale, scale)
    stride = np.floor(np.minimum(float(_THINNING) ** scale, longest))
    start = np.floor((ends[-1] - _SIZE * stride) * (rank + rng.random(_PATCHES)) / fellows)
    steps = np.floor(stride[:, None] * (np.arange(_SIZE) + rng.random((_PATCHES, _SIZE))))
    chosen = order[np.searchsorted(ends, start[:, None] + steps + 0.5)]
    return chosen, longest / (stride * fellows)
