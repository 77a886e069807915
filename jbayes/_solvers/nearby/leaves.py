"""Neighbourhoods beyond a plane: each leaf of a k-d tree gets the sites that are nearest to it.

The tree is built over the sites, and over stand-ins for the places in their gaps. So a gap has
leaves of its own, whose neighbours lie on all its sides.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from jbayes._runtime.limits import cores
from jbayes._runtime.progress import progress_bar
from jbayes._runtime.trees import Array
from jbayes._solvers.nearby.regions import Regions, split
from jbayes._solvers.process.neighbours import Search, distances, first_distinct
from jbayes.prior._process import Process

# A leaf has at most this many sites and stand-ins.
_LEAF = 56
# So many of them look for neighbours, each for this many under each component.
_PROBES, _DEPTH = 24, 20
# Over more columns than this, nearly all of the space is gaps, and none gets stand-ins.
_MOST_COLUMNS = 4
# A place is in a gap if its nearest site is farther than a typical site's neighbour of this rank.
_RANK = 6
# Leaves look for neighbours this many at a time.
_CHUNK = 256


class Leaves(NamedTuple):
    order: np.ndarray  # of the sites, leaf by leaf. The rest refer to them in that order
    regions: Regions
    near: np.ndarray  # (boxes, size): the sites for each undivided box, best first, then padding
    spans: np.ndarray  # (boxes, 2): its own first site, and one more than its last


def _in_gaps(process: Process, columns: Array, root: Array, sites: KDTree) -> Array:
    """Places in the ranges of the columns that are far from every site."""
    coordinates = process.frame.coordinates
    if coordinates.width > _MOST_COLUMNS or coordinates.levels or coordinates.warped:
        return np.zeros((0, len(root)))
    low, high = np.nanmin(columns, axis=0), np.nanmax(columns, axis=0)
    shares = np.random.default_rng(0).random((len(columns), len(low)))
    place = process.frame.placed(low + (high - low) * shares)
    usual = np.median(distances(sites, sites.data[:: 1 + sites.n // 1024], _RANK + 1))
    gaps = sites.query(place @ root, distance_upper_bound=usual / 2, workers=cores())[0]
    return place[np.isinf(gaps)]


def among(process: Process, columns: Array, place: Array, root: Array, size: int) -> Leaves:
    """The leaves over some sites, under the metric of `root`, with `size` neighbours for each."""
    count = len(place)
    if size >= count:
        every = np.arange(count)
        return Leaves(every, split(place @ root, count)[0], every[None], np.array([[0, count]]))
    sites = KDTree(place @ root, balanced_tree=False, compact_nodes=False)
    members = np.r_[place, _in_gaps(process, columns, root, sites)]
    regions, box = split(members @ root, _LEAF)
    leaves, starts = regions.in_order(), np.zeros((2, len(regions.halves)), int)
    sizes = np.array([np.bincount(own, minlength=starts.shape[1]) for own in (box, box[:count])])
    starts[:, leaves] = np.cumsum(sizes[:, leaves], axis=1) - sizes[:, leaves]
    listed = np.argsort(starts[0, box], kind="stable")
    order = listed[listed < count]
    search, near = Search(process, place[order]), np.full((starts.shape[1], size), count, np.int32)
    for some in progress_bar(
        "searching", iterable=np.array_split(leaves, 1 + len(leaves) // _CHUNK)
    ):
        picks = starts[0, some, None] + sizes[0, some, None] * np.arange(_PROBES) // _PROBES
        probes, own = members[listed[picks]], starts[1, some, None] + np.arange(_LEAF)
        own[np.arange(_LEAF) >= sizes[1, some, None]] = count
        further = search.in_turn(probes.mean(axis=1, keepdims=True), size)
        near[some] = first_distinct(
            np.c_[own, search.in_turn(probes, _DEPTH), further], size, count
        )
    return Leaves(order, regions, near, np.c_[starts[1], starts[1] + sizes[1]])
