"""One pass over the sites, which gives the evidence, the other terms' weights and the residuals.

The sites are taken in groups, in the order of their tree. Each group has a neighbourhood. Given the
earlier part of that, it has a density, and the product of those stands for the evidence. Given all
of it, each site has its residual.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array
from jbayes._solvers.nearby import scale
from jbayes._solvers.nearby.clusters import Clusters
from jbayes._solvers.nearby.kriging import InTurn, Neighbours, in_batches, in_turn, pace
from jbayes._solvers.nearby.layout import Groups, Layout, arrange
from jbayes._solvers.nearby.shared import Sequential, Shared
from jbayes._solvers.nearby.sites import BySite, by_site
from jbayes._solvers.process.posterior import AtRows, evidence_of, process_of, weight_precisions
from jbayes.prior._process import Process

# The shared weights learn from this many batches of groups at a time.
_TOGETHER = 4


class Nearby(NamedTuple):
    """What conditioning finds, in the unit of the process."""

    layout: Layout
    values: Array  # that each cluster observes: of y less the other terms, then of their features
    shared: Shared
    scale: scale.LocalScale
    beta: Array  # the weights of the other terms, as one column
    weight_root: Array  # W, where WᵀW is their covariance
    log_evidence: Array
    at_rows: AtRows

    @property
    def finest(self) -> float:
        """About the highest frequency that the rows resolve, in radians for a unit of the frame."""
        return max(float(self.at_rows.leverage.sum()), 1) ** (1 / len(self.layout.root)) / 2

    def with_columns(self, values: Array, weights: Array) -> "Nearby":
        """With more columns to krige: their values at the clusters, and their shared weights."""
        shared = self.shared._replace(weights=xp.hstack([self.shared.weights, weights]))
        return self._replace(values=xp.hstack([self.values, values]), shared=shared)

    def with_other_terms(self, fitted: Array, design: Array) -> tuple[Array, Array]:
        """The mean, and its error's loadings on the weights, from the kriging of `values`."""
        mean = fitted[:, 0] + design @ self.beta[:, 0]
        return mean, (design - fitted[:, 1:]) @ self.weight_root.T


def _in_turn(
    process: Process, shared: Shared, tree: Clusters, values: Array, groups: Groups
) -> Iterator[InTurn]:
    """The results for the sites, a few groups at a time, each from its group's neighbourhood."""
    chosen, size = groups.chosen, groups.chosen.shape[1]
    mode, batch = pace(len(chosen), size * (size + len(shared.place)))

    def run(some: np.ndarray) -> InTurn:
        near = Neighbours.among(tree, chosen[some], values[chosen[some]])
        return in_turn.using(mode)(process, shared, near)

    for some, found in in_batches(run, len(chosen), batch, "conditioning"):
        yield InTurn(*(part[groups.is_own[some]] for part in found))


def _joined(batches: Iterable[tuple[Array, ...]]) -> list[Array]:
    return list(map(np.concatenate, zip(*batches, strict=True)))


def _conditioned(
    process: Process, shared: Shared, tree: Clusters, values: Array, groups: Groups
) -> tuple[Shared, InTurn]:
    """The posterior of any shared part, and the sites' results with its weights integrated out."""

    batches = _in_turn(process, shared, tree, values, groups)
    if not len(shared.place):
        return shared, InTurn(*_joined(batches))
    count, learner = values.shape[1], Sequential(shared)
    several = iter(lambda: _joined(one[:2] for one in itertools.islice(batches, _TOGETHER)), [])
    in_order = _joined(learner.take(*own) for own in several)
    shared = learner.posterior()

    def left_out(found: InTurn) -> tuple[Array, Array]:
        taken = ((found.alpha[:, count:] @ shared.weight_root.T) ** 2).sum(axis=1)
        return found.alpha[:, :count].copy(), found.precision - taken

    again = _in_turn(process, shared, tree, values, groups)
    return shared, InTurn(*in_order, *_joined(map(left_out, again)))


def _least_squares(model: Model, sites: BySite, found: InTurn) -> tuple[Array, Array, Array]:
    """The vector that takes the other terms from y; W; and the sum of squares that is left."""
    prior = np.diag(np.sqrt(np.r_[weight_precisions(model), 0]))
    within = np.sqrt(sites.precision)[:, None] * sites.within
    upper = np.asarray(np.linalg.qr(np.r_[within, found.innovation, prior], mode="r"))
    weight_root = np.linalg.inv(upper[:-1, :-1]).T
    return np.r_[-weight_root.T @ upper[:-1, -1], 1], weight_root, upper[-1, -1] ** 2


def _at_rows(
    sites: BySite, found: InTurn, contrast: Array, weight_root: Array, local: Array
) -> AtRows:
    """Each row's results are those of its site, and of its departure from the site's mean."""
    site, share, error = sites.site, sites.share, sites.error[sites.site]
    alpha = sites.precision[:, None] * sites.within + share[:, None] * found.alpha[site]
    residual, left = (
        sites.within + error[:, None] * found.alpha[site],
        1 - error * found.precision[site],
    )
    by_alpha, by_residual = (part[:, :-1] @ weight_root.T for part in (alpha, residual))
    precision = sites.precision * (1 - share) + share**2 * found.precision[site]
    return AtRows(
        residual=residual @ contrast,
        leverage=share * left + (by_alpha * by_residual).sum(axis=1),
        variance=error * left + (by_residual**2).sum(axis=1),
        alpha=alpha @ contrast,
        precision=precision - (by_alpha**2).sum(axis=1),
        own=sites.own,
        noise=sites.noise,
        scale=local[site],
    )


def solve(model: Model, rows: Rows, outlying: Array, offset: Array) -> Nearby:
    """Condition on some rows, in a time that grows as their number."""
    process = process_of(model)
    sites, layout, groups, shared = arrange(process, by_site(model, rows, outlying, offset))
    values = layout.tree.means(sites.means)
    shared, found = _conditioned(process, shared, layout.tree, values, groups)
    contrast, weight_root, squares = _least_squares(model, sites, found)
    of_rows = found.log_root.sum() + sites.log_constant - 0.5 * squares
    local, at_sites = scale.learn(layout.tree, layout.root, found.innovation @ contrast, *groups)
    values, weights = (np.c_[own @ contrast, own[:, :-1]] for own in (values, shared.weights))
    return Nearby(
        layout=layout,
        values=values,
        shared=shared._replace(weights=weights),
        scale=local,
        beta=-contrast[:-1, None],
        weight_root=weight_root,
        log_evidence=evidence_of(model, rows, weight_root, of_rows),
        at_rows=_at_rows(sites, found, contrast, weight_root, at_sites),
    )
