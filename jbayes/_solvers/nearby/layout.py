"""Which observations each place is kriged from. It is fixed when the model is fitted.

On a line or in a plane, a neighbourhood has near sites singly and all the rest in clusters. Beyond
that, clusters would be too wide. It has single sites, and all may share a dense part.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from jbayes._runtime.trees import Array
from jbayes._solvers.nearby import leaves
from jbayes._solvers.nearby.clusters import Clusters, cluster, tree_order
from jbayes._solvers.nearby.kriging import Neighbours, in_turn
from jbayes._solvers.nearby.regions import Regions, divide
from jbayes._solvers.nearby.shared import Shared
from jbayes._solvers.nearby.sites import BySite
from jbayes._solvers.process.neighbours import common_root
from jbayes.prior._components import SMOOTHNESS, correlation_of, metric_root
from jbayes.prior._process import Process

# A neighbourhood has this many clusters; with a season, enough to span some cycles.
_CLUSTERS, _CLUSTERS_WITH_SEASON = 128, 768
# A box has at most this share of them within its reach.
_IN_REACH = 0.85
# A group has at most this share of them.
_IN_GROUP = 0.45
# Beyond a plane it has this many sites; or, beside a shared part, this many.
_SITES, _SITES_IF_SHARED = 256, 160
# That part is always taken over more axes than this, where few rows are truly near.
_FEW_AXES = 4
# Over few, it must leave at most this share of the variance of f, in this many groups.
_CLEARLY_LESS, _TRIALS = 0.9, 6


class Groups(NamedTuple):
    """The sites in groups, each of which is conditioned on a neighbourhood of its own."""

    chosen: Array  # (groups, size): the clusters, in the order of their sites
    is_own: Array  # which of them are the group's sites

    @classmethod
    def of(cls, tree: Clusters, chosen: Array, spans: Array) -> "Groups":
        chosen = chosen[np.arange(len(chosen))[:, None], tree.span[chosen, 0].argsort(axis=1)]
        return cls(chosen, (chosen >= spans[:, :1]) & (chosen < spans[:, 1:]))


class Layout(NamedTuple):
    tree: Clusters
    root: Array  # from places to the unit of distance
    regions: Regions
    near: Array  # (boxes, size): the neighbourhoods; or no rows, if the tree gives them at need

    @property
    def size(self) -> int:
        return self.near.shape[1]

    def around(self, boxes: Array) -> Array:
        """The clusters of the neighbourhood of each of some undivided boxes."""
        if len(self.near):
            return self.near[boxes]
        return self.tree.around(self.regions.low[boxes], self.regions.high[boxes], self.size)


Arranged = tuple[BySite, Layout, Groups, Shared]


def _finest_root(process: Process, count: int) -> Array:
    """The metric of the component that varies most from one of so many sites to the next."""
    axes = process.frame.axes
    roots = {k: metric_root(v[1:], axes) for k, v in process.parts.items() if k in SMOOTHNESS}

    def variation(name: str) -> float:
        square = 12 * (np.linalg.det(roots[name]) / count) ** (2 / axes)
        correlation, _ = correlation_of(square, SMOOTHNESS[name])
        return float(np.exp(process.parts[name][0]) * (1 - correlation))

    root = roots[max(roots, key=variation)] if roots else np.eye(axes)
    return root / np.linalg.det(root) ** (1 / axes)


def _in_clusters(process: Process, sites: BySite) -> Arranged:
    root = _finest_root(process, count := len(sites.place))
    sites = sites.in_order(tree_order(sites.place @ root))
    tree = cluster(process, root, sites.place, sites.error)
    size = min(_CLUSTERS_WITH_SEASON if "season" in process.parts else _CLUSTERS, count)
    groups: Array = np.array([tree.whole])
    while size < count and np.ptp(tree.span[groups], axis=1).max() > _IN_GROUP * size:
        groups = tree.halves[groups].ravel()
    chosen = tree.around(tree.low[groups], tree.high[groups], size, spans := tree.span[groups])
    points = KDTree(sites.place @ root, balanced_tree=False)
    regions = divide(points, int(_IN_REACH * size) if size < count else size + 1)
    layout = Layout(tree, root, regions, np.zeros((0, size), int))
    return sites, layout, Groups.of(tree, chosen, spans), Shared.none(len(root), sites.columns)


def _leverage(process: Process, tree: Clusters, groups: Groups, shared: Shared) -> float:
    """About the mean posterior variance of f over that of the errors, from a few groups."""
    sites = tree.place[: tree.sites], tree.error[: tree.sites]
    some = np.linspace(0, len(groups.chosen) - 1, _TRIALS + 2).astype(int)[1:-1]
    chosen, is_own = groups.chosen[some], groups.is_own[some]
    near = Neighbours.among(tree, chosen, np.zeros((*chosen.shape, shared.weights.shape[1])))
    error, precision = near.error[is_own], np.asarray(in_turn(process, shared, near).precision)
    return float(np.mean(1 - error * precision[is_own])) + shared.leverage(process, *sites)


def _in_leaves(process: Process, sites: BySite) -> Arranged:
    root, count = common_root(process, sites.place), len(sites.place)
    # A sphere with no further column is a surface, and needs no more neighbours than a plane.
    is_surface = len(process.frame.sphere) == process.frame.coordinates.width
    most = _CLUSTERS if is_surface else _SITES
    found = leaves.among(process, sites.given, sites.place, root, min(most, count))
    sites, boxes = sites.in_order(found.order), found.regions.in_order()
    tree, boxes = (
        Clusters.singly(root, sites.place, sites.error),
        boxes[np.ptp(found.spans[boxes], axis=1) > 0],
    )

    def arranged(size: int, shared: Shared) -> Arranged:
        layout = Layout(tree, root, found.regions, found.near[:, :size])
        return sites, layout, Groups.of(tree, layout.near[boxes], found.spans[boxes]), shared

    alone = arranged(most, Shared.none(len(root), sites.columns))
    if count <= most:
        return alone
    shared = Shared.among(process, sites.place, sites.error, sites.columns)
    both = arranged(min(_SITES_IF_SHARED, most), shared)
    if process.frame.axes > _FEW_AXES:
        return both
    without, within = (_leverage(process, tree, *one[2:]) for one in (alone, both))
    return both if within < _CLEARLY_LESS * without else alone


def arrange(process: Process, sites: BySite) -> Arranged:
    """The sites in the order of their groups, their neighbourhoods, and any shared part's prior."""
    return (_in_clusters if process.frame.axes <= 2 else _in_leaves)(process, sites)
