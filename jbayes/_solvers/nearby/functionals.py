"""Covariances and weighted sums, with the correlations between neighbourhoods.

The error of kriging is f at a place less a weighted sum of clusters. So any sum of errors is a
weighted sum of f at some places and clusters, and of the clusters' own errors.
"""

import numpy as np
import scipy  # which loads `scipy.sparse` on first use

from jbayes._runtime.trees import Array
from jbayes._solvers.nearby.clusters import Clusters
from jbayes._solvers.nearby.posterior import Nearby
from jbayes._solvers.nearby.predict import tiles
from jbayes._solvers.process import waves
from jbayes.prior._process import UNRESOLVED, Process

# Over more places and clusters than this, covariances come from waves, and are good to about 5%.
_MOST_EXACT = 8192
# Places are taken this many at a time.
_CHUNK = 64


def _of_function(process: Process, place: np.ndarray, weights: Array, finest: float) -> np.ndarray:
    """The prior covariance of some sums of f. `weights` is sparse, with a column for each place."""
    chunks = [slice(start, start + _CHUNK) for start in range(0, len(place), _CHUNK)]
    if len(place) > _MOST_EXACT:
        chunks = [slice(chunk.start, chunk.start + 8 * _CHUNK) for chunk in chunks[::8]]
        each = (
            weights[:, k] @ waves.features(process, process.at_places(place[k]), finest).T
            for k in chunks
        )
        return (sums := sum(each)) @ np.transpose(sums)
    every = process.at_places(place)
    each = (weights @ process.covariance(every, process.at_places(place[k])).values for k in chunks)
    unresolved = (weights * (UNRESOLVED * process.variance(every))[None]) @ weights.T
    return weights @ np.hstack(list(each)).T + unresolved


def _of_errors(tree: Clusters, used: np.ndarray, weights: Array) -> np.ndarray:
    """The same for the errors of some clusters. Each has a share of those of the clusters in it."""
    whole, share = np.full(len(tree.error), empty := len(tree.error) - 1), np.zeros(len(tree.error))
    whole[tree.halves], share[tree.halves] = (
        np.arange(len(whole))[:, None],
        np.c_[tree.share, 1 - tree.share],
    )
    whole[empty], share[empty] = empty, 0
    outer, covariance, found = used, tree.error[used] * (used < empty) / 2, 0
    while covariance.any():
        at = np.searchsorted(used, outer).clip(max=len(used) - 1)
        found += (weights[:, at] * (covariance * (used[at] == outer))[None]) @ weights.T
        outer, covariance = whole[outer], covariance * share[outer] * np.where(outer == used, 2, 1)
    return (found + found.T).toarray()


def error_covariance(
    process: Process,
    found: Nearby,
    place: np.ndarray,
    design: np.ndarray,
    shares: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The means and covariance of f at some places; or of its one sum under some shares."""
    count, tree = len(place) if shares is None else 1, found.tree
    target, shares = (
        (np.arange(count), np.ones(count))
        if shares is None
        else (np.zeros(len(place), int), shares)
    )
    fitted, spread, entries = np.zeros((count, found.values.shape[1])), np.zeros(len(place)), []
    for own, weight, near, answers in tiles(process, found, place, _identities):
        spread[own] += (root := weight * np.sqrt(answers.scale)) * shares[own]
        plain, scaled = (answers.fitted * (w * shares[own])[:, None] for w in (weight, root))
        rows = target[own] if count > 1 else target[:1]
        plain, scaled = (
            part.reshape(len(rows), -1, len(near)).sum(axis=1) for part in (plain, scaled)
        )
        fitted[rows] += plain @ found.values[near]
        entries.append((scaled.ravel(), rows.repeat(len(near)), np.tile(near, len(rows))))
    values, rows, clusters = map(np.concatenate, zip(*entries, strict=True))
    used, columns = np.unique(clusters, return_inverse=True)
    on_clusters = scipy.sparse.csc_array((values, (rows, columns)))
    on_places, summed = (
        scipy.sparse.csc_array((w, (target, np.arange(len(place))))) for w in (spread, shares)
    )
    weights = scipy.sparse.hstack([on_places, -on_clusters], format="csc")
    joint = _of_function(process, np.r_[place, tree.place[used]], weights, found.finest)
    mean, added = found.with_other_terms(fitted, summed @ design)
    return mean, joint + _of_errors(tree, used, on_clusters) + added @ added.T


def _identities(near: np.ndarray) -> np.ndarray:
    """Values whose kriging gives the weight of each cluster."""
    return np.broadcast_to(np.eye(near.shape[1]), (*near.shape, near.shape[1]))
