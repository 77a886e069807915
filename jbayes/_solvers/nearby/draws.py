"""Functions drawn from a process that is held through neighbours, by Matheron's rule.

A function g is drawn from the prior, and is observed with errors at the clusters. The error of
kriging g from those observations is then added to the posterior mean.
"""

from typing import NamedTuple

import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, in_trace, to_numpy
from jbayes._solvers.nearby.clusters import Clusters
from jbayes._solvers.nearby.predict import Answers, Question, over_places
from jbayes._solvers.process.posterior import ProcessPosterior, process_of
from jbayes._solvers.process.waves import PriorFunctions, normals_for
from jbayes.basis._sites import Sites
from jbayes.prior._process import Process

# The prior functions are evaluated at this many places at a time.
_CHUNK = 512


class Coefficients(NamedTuple):
    """What was drawn, in the unit of the process."""

    weights: Array  # standard normals for the weights of the other terms: (count, size)
    prior: PriorFunctions
    observed: Array  # (clusters, count)
    shared: Array  # what each function, with its posterior error, gives the shared features


@kernel(mode="numpy")
def _at_chunk(process: Process, prior: PriorFunctions, place: Array) -> Array:
    return prior.at(process, process.at_places(place)).T


def _prior_at(process: Process, prior: PriorFunctions, place: Array) -> Array:
    starts = range(0, max(len(place), 1), _CHUNK)
    return xp.concatenate([_at_chunk(process, prior, place[k : k + _CHUNK]) for k in starts])


def _observed(process: Process, prior: PriorFunctions, tree: Clusters, normals: Array) -> Array:
    """What each cluster sees of each function. Its error includes a share of its halves' errors."""
    first, second = tree.share, (1 - tree.share) * (np.arange(len(tree.share)) >= tree.sites)
    inherited = (np.c_[first, second] ** 2 * tree.error[tree.halves]).sum(axis=1)
    errors = normals.T * np.sqrt((tree.error - inherited).clip(0))[:, None]
    is_mean = (np.arange(len(first)) < tree.sites) | ((first > 0) & (first < 1))
    values = np.zeros(errors.shape)
    values[is_mean] = _prior_at(process, prior, tree.place[is_mean])
    for level in reversed(list(tree.levels())):
        (a, b), weights = tree.halves[level].T, (first[level, None], second[level, None])
        errors[level] += weights[0] * errors[a] + weights[1] * errors[b]
        values[level] += ~is_mean[level, None] * (weights[0] * values[a] + weights[1] * values[b])
    return values + errors


class Drawn(NamedTuple):
    """Functions drawn from a posterior."""

    fit: ProcessPosterior
    coefficients: Coefficients

    def at(self, sites: Sites) -> Array:
        """The functions at the sites: (count, *shape)."""
        process, (weights, prior, *columns) = process_of(self.fit.model), self.coefficients
        fit = self.fit._replace(solution=self.fit.solution.with_columns(*columns))

        def functions(found: Answers) -> Array:
            error = _prior_at(process, prior, found.place) - found.further
            error = xp.sqrt(found.scale)[:, None] * error + found.added @ weights.T
            if in_trace() or found.doubt.any():
                error += prior.scatter(found.place, found.doubt).T
            values = found.mean[:, None] + xp.sqrt(process.inflation) * error
            return (self.fit.offset + process.scale * values).T

        return over_places(fit, sites, functions, Question())


def draw(fit: ProcessPosterior, key: Array, count: int) -> Drawn:
    """`count` random functions."""
    process, found = to_numpy((process_of(fit.model), fit.solution))
    tree, shared = found.layout.tree, found.shared
    widths = len(found.beta), len(tree.error), len(shared.place)
    weights, errors, normals, *rest = to_numpy(normals_for(process, key, count, widths))
    prior = PriorFunctions.of(process, rest, found.finest)
    known = shared.root @ _prior_at(process, prior, shared.place) + (normals @ shared.weight_root).T
    return Drawn(fit, Coefficients(weights, prior, _observed(process, prior, tree, errors), known))
