"""The rows at each place as one observation: their mean, weighted by precision."""

from typing import NamedTuple

import numpy as np
import scipy  # which loads `scipy.sparse` on first use

from jbayes._data.order import numbered, one_of_each
from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._runtime.trees import Array
from jbayes._solvers.process.joint import of_copies
from jbayes._solvers.process.posterior import columns_of, design_of, observed_of, process_of

# The fields are evaluated at this many rows at a time.
_CHUNK = 8192
# Places that agree to this many decimals are one site, as the longitudes of a pole are.
_DIGITS = 12


class BySite(NamedTuple):
    """The sites, and how the rows make them up."""

    given: Array  # the columns that the process reads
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

    @property
    def columns(self) -> int:
        return self.means.shape[1]

    def in_order(self, order: Array) -> "BySite":
        given, place, error, means = (array[order] for array in self[:4])
        return BySite(given, place, error, means, one_of_each(order)[self.site], *self[5:])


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
    place = process.frame.placed(columns)
    first = one_of_each(site := numbered(place.round(_DIGITS).T))
    (own, shared, noise), copies = _errors(model, rows, outlying)
    total = np.bincount(site, precision := rows.counts / own)
    error, share = 1 / total + shared[first], precision / total[site]
    values = np.c_[design_of(model, rows.X), (rows.y - offset) / process.scale]
    means = scipy.sparse.csr_array((share, (site, np.arange(len(site))))) @ values
    constant = copies + 0.5 * (np.log(precision).sum() - np.log(total).sum())
    of_rows = site, values - means[site], precision, share, own, noise
    return BySite(columns[first], place[first], error, means, *of_rows, constant)
