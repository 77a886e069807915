"""A factor on every variance that follows the size of the nearby residuals.

The fields of a process are too coarse for the edges of an image, or the slopes of a terrain. A
factor that multiplies both f and the noise changes no mean, so it can be learned afterwards.

Each site has an innovation: its standardised residual given the sites before it. Those are
independent if the process is right. The factor is a power of a weighted mean of their squares.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from jbayes._runtime.trees import Array
from jbayes._solvers.nearby.clusters import Clusters
from jbayes._solvers.process.neighbours import distances
from jbayes.prior._components import squared_distances

# Weights level off within one of these multiples of the distance to a site's fourth neighbour.
_BLURS, _NEIGHBOUR = (0.7, 1.4, 3.0, 8.0), 4
# The powers that are considered. At 0 the factor is the same everywhere.
_POWERS = np.linspace(0, 1, 6)
# Those two are chosen on the sites of at most this many groups.
_GROUPS = 128
# They are scored by a Student-t on this many degrees of freedom, and must gain this much.
_DF, _CLEAR = 5, 4.0
# A squared innovation counts towards the overall level as at most this many times that level.
_LARGEST = 64.0
# It counts towards a local mean as at least this, so that a flat stretch is never called certain.
_LEAST = 1e-4


class LocalScale(NamedTuple):
    """Its first arrays have an entry for each cluster: of the tree, or of some neighbourhoods."""

    centre: Array  # in the unit of distance
    blur: Array  # the square of the distance within which the cluster's weight levels off
    sums: Array  # (..., 2): of the squared innovations, and of the sites
    root: Array  # from places to the unit of distance
    power: Array
    level: Array

    def among(self, chosen: Array) -> "LocalScale":
        return LocalScale(self.centre[chosen], self.blur[chosen], self.sums[chosen], *self[3:])

    def weights(self, points: Array) -> Array:
        """They fall as the fourth power of the distance."""
        square = squared_distances(points, self.centre) + self.blur[:, None, :]
        return 1 / (square * square)

    def at(self, place: Array) -> Array:
        """The factor at (batch, count, d) places, each in its neighbourhood."""
        sums = self.weights(place @ self.root) @ self.sums
        return self.level * (sums[..., 0] / sums[..., 1]) ** self.power


def _of_others(scale: LocalScale, chosen: Array, is_own: Array) -> Array:
    """The weighted mean square at each of the groups' own sites, without its own innovation."""
    found = []
    for some in np.array_split(np.arange(len(chosen)), 1 + chosen.size // 2048):
        near, counts = scale.among(chosen[some]), is_own[some].sum(axis=1, keepdims=True)
        rows, turns = np.arange(len(some))[:, None], np.arange(int(counts.max()))
        own = is_own[some].argmax(axis=1)[:, None] + np.minimum(turns, counts - 1)
        weights = near.weights(near.centre[rows, own])
        weights[rows, turns, own] = 0
        found.append((weights @ near.sums)[turns < counts])
    return np.nan_to_num(np.divide(*np.concatenate(found).T), nan=1.0)


def _score(squares: Array, factors: Array) -> float:
    """The log density of some innovations under factors on their variance, at the best level."""
    level = (ratios := squares / factors).mean()
    for _ in range(8):
        level = np.mean((_DF + 1) * ratios / (_DF + ratios / level))
    return -0.5 * (np.log(level * factors) + (_DF + 1) * np.log1p(ratios / (_DF * level))).sum()


def learn(
    tree: Clusters, root: Array, innovations: Array, chosen: Array, is_own: Array
) -> tuple[LocalScale, Array]:
    """The local scale, and its value at each site from the other sites.

    `chosen` has the neighbourhood of each group, and `is_own` marks the group's sites in that.
    """
    sites = KDTree(tree.low[: tree.sites], balanced_tree=False, compact_nodes=False)
    squares, gaps = innovations**2 + _LEAST, distances(sites, sites.data, _NEIGHBOUR + 1)
    totals = tree.totals(np.c_[squares, np.ones(sites.n), gaps**2])
    spacing = np.where(totals[:, 2] > 0, totals[:, 2], 1) / totals[:, 1].clip(1)
    middle, spread = (tree.low + tree.high) / 2, ((tree.high - tree.low) ** 2).sum(axis=1) / 12

    def blurred(blur: float, power: float = 0.0) -> LocalScale:
        return LocalScale(
            middle, blur**2 * spacing + spread, totals[:, :2], root, np.array(power), np.ones(())
        )

    some = np.unique(np.linspace(0, len(chosen) - 1, _GROUPS).astype(int))
    seen, scores = squares[chosen[some][is_own[some]]], dict[tuple[float, float], float]()
    for blur in _BLURS:
        means = _of_others(blurred(blur), chosen[some], is_own[some])
        scores |= {(blur, k): _score(seen, means**k) - _CLEAR * (k > 0) for k in _POWERS}
    best = blurred(*max(scores, key=scores.__getitem__))
    factors = _of_others(best, chosen, is_own) ** best.power if best.power else np.ones(sites.n)
    level = np.mean(ratios := squares / factors)
    for _ in range(8):
        level = np.minimum(ratios, _LARGEST * level).mean()
    level += 1 / sites.n  # for the one innovation that a flat constant takes up
    return best._replace(level=np.array(level)), level * factors
