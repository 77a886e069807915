"""One pass over the sites, which gives the evidence, the other terms' weights and the residuals.

The sites are taken in groups, in the order of their tree. Each group has a neighbourhood. Given the
earlier part of that, it has a density, and the product of those stands for the evidence. Given all
of it, each site has its residual.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy  # which loads `scipy.sparse` on first use
from scipy.spatial import KDTree

from jbayes._data.order import numbered, one_of_each
from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._runtime.progress import progress_bar
from jbayes._runtime.trees import Array, to_numpy
from jbayes._solvers.nearby import kriging, scale
from jbayes._solvers.nearby.clusters import Clusters, cluster, tree_order
from jbayes._solvers.nearby.regions import Regions, divide
from jbayes._solvers.process.joint import of_copies
from jbayes._solvers.process.posterior import (
    AtRows,
    columns_of,
    design_of,
    evidence_of,
    observed_of,
    process_of,
    weight_precisions,
)
from jbayes.prior._components import SMOOTHNESS, correlation_of, metric_root
from jbayes.prior._process import Process

# A neighbourhood has this many clusters; with a season, enough to span some cycles.
_SIZE, _SIZE_WITH_SEASON = 128, 768
# A box has at most this share of them within its reach.
_IN_REACH = 0.85
# A group has at most this share of them.
_IN_GROUP = 0.45
# Rows meet the fields this many at a time, and boxes choose their neighbours this many at a time.
_ROWS, BOXES = 8192, 128


class Nearby(NamedTuple):
    """What conditioning finds, in the unit of the process."""

    tree: Clusters
    values: (
        Array  # that each cluster observes: of y less the other terms, and then of their features
    )
    regions: Regions
    scale: scale.LocalScale
    beta: Array  # the weights of the other terms, as one column
    weight_root: Array  # W, where WᵀW is their covariance
    log_evidence: Array
    at_rows: AtRows

    @property
    def finest(self) -> float:
        """About the highest frequency that the rows resolve, in radians for a unit of the frame."""
        return max(self.at_rows.leverage.sum(), 1) ** (1 / len(self.scale.frame)) / 2

    def with_other_terms(self, fitted: Array, design: Array) -> tuple[Array, Array]:
        """The mean, and its error's loadings on the weights, from the kriging of `values`."""
        return fitted[:, 0] + design @ self.beta[:, 0], (
            design - fitted[:, 1:]
        ) @ self.weight_root.T


def size_of(process: Process, sites: int) -> int:
    """The number of clusters in a neighbourhood."""
    return min(_SIZE_WITH_SEASON if "season" in process.parts else _SIZE, sites)


def _frame(process: Process, count: int) -> np.ndarray:
    """The metric of the component that varies most from one of so many sites to the next."""
    columns = len(process.centre)
    roots = {k: metric_root(v[1:], columns) for k, v in process.parts.items() if k in SMOOTHNESS}

    def variation(name: str) -> float:
        square = 12 * (np.linalg.det(roots[name]) / count) ** (2 / columns)
        return np.exp(process.parts[name][0]) * (1 - correlation_of(square, SMOOTHNESS[name])[0])

    root = roots[max(roots, key=variation)] if roots else np.eye(columns)
    return root / np.linalg.det(root) ** (1 / columns)


def _errors(model: Model, rows: Rows, outlying: np.ndarray) -> tuple[np.ndarray, float]:
    """The variances of each row's own error, its site's and a new row's; and `of_copies`."""
    process, errors, copies = process_of(model), [], 0.0
    for some in np.array_split(np.arange(len(outlying)), 1 + len(outlying) // _ROWS):
        seen = observed_of(model, rows.take(some), outlying[some])
        errors.append(
            [
                seen.own_variance(process),
                process.error("site", seen.points),
                process.noise(seen.points),
            ]
        )
        copies += of_copies(process, seen)
    return np.hstack(errors), copies


def _groups(tree: Clusters, size: int) -> np.ndarray:
    """Clusters that share the sites out between them."""
    most, groups = (
        size if size == tree.sites else _IN_GROUP * size,
        np.array([tree.sites % (len(tree.error) - 1)]),
    )
    while np.ptp(tree.span[groups], axis=1).max() > most:
        groups = tree.halves[groups].ravel()
    return groups


def _neighbourhoods(tree: Clusters, groups: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Those of some groups, in the order of the sites."""
    for some in np.array_split(groups, 1 + len(groups) // BOXES):
        chosen = tree.around(tree.low[some], tree.high[some], size, tree.span[some])
        yield np.take_along_axis(chosen, tree.span[chosen, 0].argsort(axis=1), axis=1)


def _pass(
    process: Process, tree: Clusters, values: np.ndarray, chosen: np.ndarray, is_own: np.ndarray
) -> kriging.InTurn:
    """The results for each site, from the neighbourhood of its group."""
    (mode, batch), found = kriging.pace(len(chosen), chosen.shape[1] ** 2), []
    for start in progress_bar("conditioning", iterable=range(0, len(chosen), batch)):
        some = np.arange(start, start + batch)
        near = chosen.take(some, axis=0, mode="clip")
        whole = kriging.in_turn.using(mode)(
            process, kriging.Neighbours.among(tree, near, values[near])
        )
        kept = is_own.take(some, axis=0, mode="clip") & (some < len(chosen))[:, None]
        found.append([part[kept] for part in to_numpy(whole)])
    return kriging.InTurn(*map(np.concatenate, zip(*found, strict=True)))


def _sites(model: Model, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The frame for distances; the sites in the order of their tree; and the site of each row."""
    process, columns = process_of(model), columns_of(model, rows.X)
    numbers = numbered(columns.T)
    place = process.placed(columns[one_of_each(numbers)])
    order = tree_order(place @ (frame := _frame(process, len(place))))
    return frame, place[order], one_of_each(order)[numbers]


def solve(model: Model, rows: Rows, outlying: np.ndarray, offset: Array) -> Nearby:
    """Condition on some rows, in a time that grows as their number."""
    process, (frame, place, site) = process_of(model), _sites(model, rows)
    (own, shared, noise), copies = _errors(model, rows, outlying)
    total = np.bincount(site, precision := rows.counts / own)
    error, share = 1 / total + shared[one_of_each(site)], precision / total[site]
    given = np.c_[design_of(model, rows.X), (rows.y - offset) / process.scale]
    means = scipy.sparse.csr_array((share, (site, np.arange(len(site))))) @ given
    tree, within = cluster(process, frame, place, error), given - means[site]

    groups = _groups(tree, size := size_of(process, len(place)))
    chosen = np.concatenate(list(_neighbourhoods(tree, groups, size)))
    is_own = (chosen >= tree.span[groups, :1]) & (chosen < tree.span[groups, 1:])
    found = _pass(process, tree, values := tree.means(means), chosen, is_own)

    count, prior = given.shape[1] - 1, np.diag(np.sqrt(np.r_[weight_precisions(model), 0]))
    upper = np.linalg.qr(
        np.r_[np.sqrt(precision)[:, None] * within, found.innovation, prior], mode="r"
    )
    weight_root = np.linalg.inv(upper[:count, :count]).T
    contrast = np.r_[-weight_root.T @ upper[:count, count], 1]  # takes the other terms from y
    log_roots = found.log_root.sum() + 0.5 * (np.log(precision).sum() - np.log(total).sum())
    log_evidence = evidence_of(
        model, rows, weight_root, log_roots + copies - 0.5 * upper[-1, -1] ** 2
    )

    points = KDTree(place @ frame, balanced_tree=False)
    local, at_sites = scale.learn(tree, points, frame, found.innovation @ contrast, chosen, is_own)
    # As at few rows, P takes y to α, and E is the covariance of the errors.
    alpha = precision[:, None] * within + share[:, None] * found.alpha[site]
    residual, kept = within + (error[:, None] * found.alpha)[site], (error * found.precision)[site]
    by_alpha, by_residual = (part[:, :count] @ weight_root.T for part in (alpha, residual))
    at_rows = AtRows(
        residual=residual @ contrast,
        leverage=share * (1 - kept) + (by_alpha * by_residual).sum(axis=1),
        variance=error[site] * (1 - kept) + (by_residual**2).sum(axis=1),
        alpha=alpha @ contrast,
        precision=precision * (1 - share)
        + share**2 * found.precision[site]
        - (by_alpha**2).sum(axis=1),
        own=own,
        noise=noise,
        scale=at_sites[site],
    )
    regions = divide(points, int(_IN_REACH * size) if size < len(place) else size + 1)
    values = np.c_[values @ contrast, values[:, :count]]
    return Nearby(
        tree, values, regions, local, -contrast[:count, None], weight_root, log_evidence, at_rows
    )
