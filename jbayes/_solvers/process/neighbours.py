"""Which rows are near, when each component of a process has a metric of its own.

Over space and time, one component may be a station's own level and another the day's. The first
needs the same station on other days, and the second other stations on the same day.
"""

import numpy as np
from scipy.spatial import KDTree

from jbayes._runtime.limits import cores
from jbayes._runtime.trees import Array
from jbayes.prior._components import SEASONS, SMOOTHNESS, correlation_of, lengths_of, metric_root
from jbayes.prior._process import Process

# A search heeds this many axes at most: those along which a component varies fastest.
_MOST_AXES = 8
# Over more axes than this it is approximate, and a neighbour may be this much too far.
_FEW_AXES, _SLACK = 4, 1.0
# The spacing of the places is the distance to the neighbour of this rank.
_RANK = 8
# It is measured among about this many places, from every so many of those.
_MEASURED, _EVERY = 4096, 8
# A season's phase is a circle of this radius, in lengthscales.
_PHASE = 1.5
_GOLDEN = (np.sqrt(5) - 1) / 2


def _root(process: Process, name: str, place: Array) -> np.ndarray:
    root = np.asarray(metric_root(lengths_of(name, process.parts[name]), place.shape[1]))
    spreads = (place[:: 1 + len(place) // _MEASURED] @ root).std(axis=0)
    return root[:, np.sort(np.argsort(-spreads)[:_MOST_AXES])]


def _slack(points: Array) -> float:
    return _SLACK * (points.shape[-1] > _FEW_AXES)


def distances(tree: KDTree, points: Array, rank: int) -> np.ndarray:
    """From each point to its neighbour of some rank, or else to the farthest."""
    return tree.query(points, [min(rank, tree.n)], eps=_slack(points), workers=cores())[0][:, 0]


def common_root(process: Process, place: Array) -> np.ndarray:
    """A root of one metric for all. Each component counts by its variance between neighbours."""
    some, metric = place[:: 1 + len(place) // _MEASURED], 1e-300 * np.eye(place.shape[1])
    for name in (name for name in SMOOTHNESS if name in process.parts):
        points = some @ _root(process, name, some)
        square = distances(KDTree(points), points[::_EVERY], _RANK) ** 2 + 1e-30
        share = np.median(1 - correlation_of(square, SMOOTHNESS[name])[0]) / np.median(square)
        root = metric_root(process.parts[name][1:], place.shape[1])
        metric = metric + (np.exp(process.parts[name][0]) * share + 1e-30) * root @ root.T
    root = np.linalg.cholesky(metric / metric.trace() + 1e-14 * np.eye(len(metric)))
    return root / (some @ root).std(axis=0).max().clip(1e-300)


class Search:
    """A k-d tree of some places for each component."""

    def __init__(self, process: Process, place: Array) -> None:
        names = [name for name in (*reversed(SMOOTHNESS), *SEASONS) if name in process.parts]
        self._process, self._roots = process, {name: _root(process, name, place) for name in names}
        self._trees = {
            name: KDTree(self._points(name, place, 0), balanced_tree=False, compact_nodes=False)
            for name in names
        }

    def _points(self, name: str, place: Array, turns: Array | float) -> Array:
        points = place @ self._roots[name]
        if name not in SEASONS:
            return points
        turns = turns + place[..., self._process.clock] / np.exp(self._process.parts[name][1])
        angles = 2 * np.pi * (turns[..., None] + np.array([0, 0.25]))
        return np.concatenate([points, _PHASE * np.sin(angles)], axis=-1)

    def in_turn(self, probes: np.ndarray, depth: int) -> np.ndarray:
        """For each of some (groups, count, d) probes: their nearest, their second nearest, and on.

        A season's probes are given every phase, so that a group has what a forecast needs.
        """
        found, turns = [], _GOLDEN * np.arange(probes.shape[1])
        for name, tree in self._trees.items():
            points, ranks = self._points(name, probes, turns), np.arange(min(depth, tree.n)) + 1
            workers = cores() if len(probes) > 1 else 1
            found.append(tree.query(points, ranks, eps=_slack(points), workers=workers)[1])
        return np.transpose(found, (1, 3, 0, 2)).reshape(len(probes), -1)


def first_distinct(lists: np.ndarray, size: int, empty: int) -> np.ndarray:
    """The first `size` different entries of each row that are not `empty`, padded with that."""
    length = lists.shape[1]
    entries, places = np.divmod(np.sort(lists * length + np.arange(length), axis=1), length)
    is_first = (np.diff(entries, axis=1, prepend=-2) > 0) & (entries != empty)
    firsts = np.sort(np.where(is_first, places, length), axis=1)[:, :size]
    chosen = np.take_along_axis(np.pad(lists, ((0, 0), (0, 1)), constant_values=empty), firsts, 1)
    return np.pad(chosen, ((0, 0), (0, size - chosen.shape[1])), constant_values=empty)
