"""Covariances and weighted sums, with the correlations between neighbourhoods.

The error of kriging is f at a place less a weighted sum of clusters. So any sum of errors is a
weighted sum of f at some places and clusters, and of the clusters' own errors. With a shared
part it is that of the rest of f, which is a further sum over the inducing points.
"""

from typing import Any

import numpy as np
import scipy  # which loads `scipy.sparse` on first use

from jbayes._runtime.threads import in_threads
from jbayes._runtime.trees import Array, add_up
from jbayes._solvers.nearby.blending import answered
from jbayes._solvers.nearby.clusters import Clusters
from jbayes._solvers.nearby.posterior import Nearby
from jbayes._solvers.nearby.shared import Shared
from jbayes._solvers.process import waves
from jbayes.prior._process import UNRESOLVED, Points, Process

Sparse = Any  # a `scipy.sparse.csc_array`

# Over more places and clusters than this, covariances come from waves, and are good to about 5%.
_MOST_EXACT = 8192
# Places are taken this many at a time.
_CHUNK = 64


def _chunks(count: int, length: int) -> list[slice]:
    return [slice(start, start + length) for start in range(0, count, length)]


def _of_function(process: Process, place: Array, weights: Sparse, finest: float) -> Array:
    """The prior covariance of some sums of f, whose weights have a column for each place."""
    if len(place) > _MOST_EXACT:
        sums = sum(
            weights[:, k] @ waves.features(process, process.at_places(place[k]), finest).T
            for k in _chunks(len(place), 8 * _CHUNK)
        )
        return np.inner(sums, sums)
    every = process.at_places(place)

    def with_later(k: slice) -> Array:
        """Against some places, from those and the later ones. Symmetry gives the rest."""
        later, own = (Points(*(array[some] for array in every)) for some in (np.s_[k.start :], k))
        values = process.covariance(later, own).values
        values[:_CHUNK] /= 2
        return weights[:, k.start :] @ values

    each = in_threads(with_later, _chunks(len(place), _CHUNK), "adding up")
    half = weights @ np.hstack(list(each)).T
    return half + half.T + (weights * (UNRESOLVED * process.variance(every))[None]) @ weights.T


def _of_errors(tree: Clusters, used: Array, weights: Sparse) -> Array:
    """The same for the errors of some clusters. Each has a share of those of the clusters in it."""
    empty = len(tree.error) - 1
    whole, share = np.full(empty + 1, empty), np.zeros(empty + 1)
    whole[tree.halves] = np.arange(empty + 1)[:, None]
    share[tree.halves] = np.c_[tree.share, 1 - tree.share]
    whole[empty], share[empty] = empty, 0
    # Each cluster is paired with itself, and then with each of those around it.
    outer, covariance = used, tree.error[used] * (used < empty)
    found = ((weights * covariance[None]) @ weights.T).toarray() / 2
    while (covariance := covariance * share[outer]).any():
        at = np.searchsorted(used, outer := whole[outer]).clip(max=len(used) - 1)
        found += (weights[:, at] * (covariance * (used[at] == outer))[None]) @ weights.T
    return found + found.T


def _identities(near: Array) -> Array:
    """Values whose kriging gives the weight of each cluster."""
    return np.broadcast_to(np.eye(near.shape[1]), (*near.shape, near.shape[1]))


def _sparse(values: Array, rows: Array, columns: Array) -> Sparse:
    return scipy.sparse.csc_array((values, (rows, columns)))


def _beside(left: Sparse, right: Sparse | Array) -> Sparse:
    return scipy.sparse.hstack([left, scipy.sparse.csc_array(right)], format="csc")


def _of_features(
    process: Process, shared: Shared, place: Array, weights: tuple[Sparse, ...]
) -> Array:
    """Some sets of weighted sums of the shared features."""
    parts = _chunks(len(place), 8 * _CHUNK) if len(shared.place) else [slice(None)]
    each = ((k, shared.features(process, process.at_places(place[k]))) for k in parts)
    return add_up(np.array([own[:, k] @ features for own in weights]) for k, features in each)


def of_sums(
    process: Process, found: Nearby, place: Array, design: Array, shares: Array, sums: Array
) -> tuple[Array, Array]:
    """The means and covariance of sums of shares · f. `sums` gives the sum of each place."""
    tree, shared, every = found.layout.tree, found.shared, np.arange(len(place))
    size, spread, entries = found.layout.size, np.zeros(len(place)), []
    blank = found._replace(shared=shared._replace(weights=np.zeros((len(shared.place), size))))
    for (own, weight, near), answers in answered(process, blank, place, _identities):
        rows, within = np.unique(sums[own], return_inverse=True)
        plain = (within == np.arange(len(rows))[:, None]) * (weight * shares[own])
        spread[own] += (scaled := plain * np.sqrt(answers.scale)).sum(axis=0)
        both = (np.stack([plain, scaled]) @ answers.fitted).reshape(2, -1)
        entries.append((*both, rows.repeat(len(near)), np.tile(near, len(rows))))
    *values, rows, clusters = map(np.concatenate, zip(*entries, strict=True))
    used, columns = np.unique(clusters, return_inverse=True)
    kriging, on_clusters = (_sparse(own, rows, columns) for own in values)
    wanted, places = _sparse(shares, sums, every), np.r_[place, tree.place[used]]
    errors = _beside(wanted, -kriging), _beside(_sparse(spread, sums, every), -on_clusters)
    for_mean, on_shared = _of_features(process, shared, places, errors)
    weights = _beside(errors[1], -on_shared @ shared.root)
    joint = _of_function(process, np.r_[places, shared.place], weights, found.finest)
    fitted = kriging @ found.values[used] + for_mean @ shared.weights
    mean, added = found.with_other_terms(fitted, wanted @ design)
    added = np.c_[added, on_shared @ shared.weight_root.T]
    return mean, joint + _of_errors(tree, used, on_clusters) + added @ added.T
