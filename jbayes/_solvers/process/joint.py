"""The covariance of observations under a `Process`: that of f, plus their errors."""

from typing import NamedTuple

import jax
import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array
from jbayes.prior._components import Covariance, row_sums
from jbayes.prior._process import LEAST_NOISE, UNRESOLVED, Points, Process


class Observed(NamedTuple):
    """Distinct rows, in the frame and the unit of a process. Any leading axes are blocks."""

    points: Points
    counts: Array
    known: Array  # the variance of each row's known error, and of an outlier's
    sites: Array  # a number that the rows at one place share
    scatter: Array  # where a row is the mean of several, their sum of squares about it

    def take(self, index: np.ndarray) -> "Observed":
        return jax.tree.map(lambda array: array[index], self)

    def own_variance(self, process: Process) -> Array:
        """The variance of the error of one copy of each row."""
        return process.error("noise", self.points) + self.known + LEAST_NOISE


def of_observations(process: Process, rows: Observed) -> Covariance:
    """The covariance of the rows, with its derivatives by all the parts of the process."""
    function, points = process.covariance(rows.points, rows.points), rows.points
    identity = xp.eye(rows.counts.shape[-1]).reshape(
        (1,) * (rows.counts.ndim - 1) + function.values.shape[-2:]
    )
    raised = 1 + UNRESOLVED * identity
    values = (
        raised * function.values + identity * (rows.own_variance(process) / rows.counts)[..., None]
    )
    if has_sites := "site" in process.parts:
        together = rows.sites[..., :, None] == rows.sites[..., None, :]
        shared = xp.where(together, process.error("site", points)[..., None], 0)
        values = values + shared

    def tangents(weights: Array) -> Array:
        on_diagonal = xp.diagonal(xp.broadcast_to(weights, values.shape), 0, -2, -1)
        errors = [(on_diagonal * process.error("noise", points) / rows.counts)[..., None]]
        errors += [row_sums(weights, shared)] if has_sites else []
        field = (
            [2 * sum(errors) * process.field_slopes("noise_field", points)]
            if "noise_field" in process.parts
            else []
        )
        return xp.concatenate([function.tangents(raised * weights), *errors, *field], axis=-1)

    return Covariance(values, tangents)


def of_copies(process: Process, rows: Observed) -> Array:
    """The log density of every copy of the rows, given the mean of the copies of each."""
    own = rows.own_variance(process)
    further = (rows.counts - 1) * xp.log(2 * np.pi * own) + rows.scatter / own
    return -0.5 * (further + xp.log(rows.counts)).sum()
