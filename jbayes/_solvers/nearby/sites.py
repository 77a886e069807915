"""The rows at each place as one observation: their mean, weighted by precision."""

from typing import NamedTuple

import numpy as np
import scipy  # which loads `scipy.sparse` on first use

from jbayes._data.order import numbered, one_of_each
from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._runtime.trees import Array
from jbayes._solvers.nearby.clusters import tree_order
from jbayes._solvers.process.joint import of_copies
from jbayes._solvers.process.posterior import columns_of, design_of, observed_of, process_of
from jbayes.prior._components import SMOOTHNESS, correlation_of, metric_root
from jbayes.prior._process import Process

# The fields are evaluated at this many rows at a time.
_CHUNK = 8192


class BySite(NamedTuple):
    """The sites, in the order of their tree, and how the rows make them up."""

    frame: Array  # from places to the unit of distance
    place: Array
    error: Array  # the variance of the error of each mean
    means: Array  # of the other terms' features, and then of y
    site: Array  # of each row, as are the rest
    within: Array  # its features and y, less their means
    precision: Array  # of all its copies
    share: Array  # its weight in the mean
    own: Array  # the variance of the error of one copy
    noise: Array  # that of a new observation there
    log_constant: Array  # the log density of the rows given the means, apart from `within`


def _frame(process: Process, count: int) -> Array:
    """The metric of the component that varies most from one of so many sites to the next."""
    columns = len(process.centre)
    roots = {k: metric_root(v[1:], columns) for k, v in process.parts.items() if k in SMOOTHNESS}

    def variation(name: str) -> float:
        square = 12 * (np.linalg.det(roots[name]) / count) ** (2 / columns)
        correlation, _ = correlation_of(square, SMOOTHNESS[name])
        return float(np.exp(process.parts[name][0]) * (1 - correlation))

    root = roots[max(roots, key=variation)] if roots else np.eye(columns)
    return root / np.linalg.det(root) ** (1 / columns)


def _errors(model: Model, rows: Rows, outlying: Array) -> tuple[Array, float]:
    """The variances of each row's own error, its site's and a new row's; and `of_copies`."""
    process, errors, copies = process_of(model), [], 0.0
    for some in np.array_split(np.arange(len(outlying)), 1 + len(outlying) // _CHUNK):
        seen = observed_of(model, rows.take(some), outlying[some])
        shared, noise = process.error("site", seen.points), process.noise(seen.points)
        errors.append([seen.own_variance(process), shared, noise])
        copies += float(of_copies(process, seen))
    return np.hstack(errors), copies


def by_site(model: Model, rows: Rows, outlying: Array, offset: Array) -> BySite:
    """Some observed rows, in the frame and the unit of the model's process."""
    process, columns = process_of(model), columns_of(model, rows.X)
    numbers = numbered(columns.T)
    place = process.placed(columns[one_of_each(numbers)])
    order = tree_order(place @ (frame := _frame(process, len(place))))
    site = one_of_each(order)[numbers]
    (own, shared, noise), copies = _errors(model, rows, outlying)
    total = np.bincount(site, precision := rows.counts / own)
    error, share = 1 / total + shared[one_of_each(site)], precision / total[site]
    values = np.c_[design_of(model, rows.X), (rows.y - offset) / process.scale]
    means = scipy.sparse.csr_array((share, (site, np.arange(len(site))))) @ values
    constant = copies + 0.5 * (np.log(precision).sum() - np.log(total).sum())
    of_rows = site, values - means[site], precision, share, own, noise
    return BySite(frame, place[order], error, means, *of_rows, constant)
