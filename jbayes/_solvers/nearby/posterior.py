"""One pass over the sites, which gives the evidence, the other terms' weights and the residuals.

The sites are taken in groups, in the order of their tree. Each group has a neighbourhood. Given the
earlier part of that, it has a density, and the product of those stands for the evidence. Given all
of it, each site has its residual.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._runtime.trees import Array
from jbayes._solvers.nearby import scale
from jbayes._solvers.nearby.clusters import Clusters, cluster
from jbayes._solvers.nearby.kriging import InTurn, Neighbours, in_batches, in_turn, pace
from jbayes._solvers.nearby.regions import Regions, divide
from jbayes._solvers.nearby.sites import BySite, by_site
from jbayes._solvers.process.posterior import AtRows, evidence_of, process_of, weight_precisions
from jbayes.prior._process import Process

# A neighbourhood has this many clusters; with a season, enough to span some cycles.
_SIZE, _SIZE_WITH_SEASON = 128, 768
# A box has at most this share of them within its reach.
_IN_REACH = 0.85
# A group has at most this share of them.
_IN_GROUP = 0.45


class Nearby(NamedTuple):
    """What conditioning finds, in the unit of the process."""

    tree: Clusters
    values: Array  # that each cluster observes: of y less the other terms, then of their features
    regions: Regions
    scale: scale.LocalScale
    beta: Array  # the weights of the other terms, as one column
    weight_root: Array  # W, where WᵀW is their covariance
    log_evidence: Array
    at_rows: AtRows

    @property
    def finest(self) -> float:
        """About the highest frequency that the rows resolve, in radians for a unit of the frame."""
        return max(float(self.at_rows.leverage.sum()), 1) ** (1 / len(self.scale.frame)) / 2

    def with_other_terms(self, fitted: Array, design: Array) -> tuple[Array, Array]:
        """The mean, and its error's loadings on the weights, from the kriging of `values`."""
        mean = fitted[:, 0] + design @ self.beta[:, 0]
        return mean, (design - fitted[:, 1:]) @ self.weight_root.T


def size_of(process: Process, sites: int) -> int:
    """The number of clusters in a neighbourhood."""
    return min(_SIZE_WITH_SEASON if "season" in process.parts else _SIZE, sites)


def _groups(tree: Clusters, size: int) -> tuple[Array, Array]:
    """The neighbourhood of each group, in the order of the sites; and which of it is the group."""
    groups: Array = np.array([tree.whole])
    while size < tree.sites and np.ptp(tree.span[groups], axis=1).max() > _IN_GROUP * size:
        groups = tree.halves[groups].ravel()
    chosen = tree.around(tree.low[groups], tree.high[groups], size, span := tree.span[groups])
    chosen = chosen[np.arange(len(chosen))[:, None], tree.span[chosen, 0].argsort(axis=1)]
    return chosen, (chosen >= span[:, :1]) & (chosen < span[:, 1:])


def _in_turn(
    process: Process, tree: Clusters, values: Array, chosen: Array, is_own: Array
) -> InTurn:
    """The results for each site, from the neighbourhood of its group."""
    mode, batch = pace(len(chosen), chosen.shape[1] ** 2)

    def run(groups: np.ndarray) -> InTurn:
        near = chosen[groups]
        return in_turn.using(mode)(process, Neighbours.among(tree, near, values[near]))

    batches = in_batches(run, len(chosen), batch, "conditioning")
    each = ([part[is_own[groups]] for part in found] for groups, found in batches)
    return InTurn(*map(np.concatenate, zip(*each, strict=True)))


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
    process, sites = process_of(model), by_site(model, rows, outlying, offset)
    tree = cluster(process, sites.frame, sites.place, sites.error)
    values, groups = tree.means(sites.means), _groups(tree, size := size_of(process, tree.sites))
    found = _in_turn(process, tree, values, *groups)
    contrast, weight_root, squares = _least_squares(model, sites, found)
    of_rows = found.log_root.sum() + sites.log_constant - 0.5 * squares
    points = KDTree(sites.place @ sites.frame, balanced_tree=False)
    local, at_sites = scale.learn(tree, points, sites.frame, found.innovation @ contrast, *groups)
    return Nearby(
        tree=tree,
        values=np.c_[values @ contrast, values[:, :-1]],
        regions=divide(points, int(_IN_REACH * size) if size < tree.sites else size + 1),
        scale=local,
        beta=-contrast[:-1, None],
        weight_root=weight_root,
        log_evidence=evidence_of(model, rows, weight_root, of_rows),
        at_rows=_at_rows(sites, found, contrast, weight_root, at_sites),
    )
