"""Covariances and weighted sums of a process that is held at its rows."""

import jax

from jbayes._runtime.backend import xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array
from jbayes._solvers.process.posterior import (
    ProcessPosterior,
    design_of,
    loadings_at,
    points_of,
    process_of,
)
from jbayes._solvers.process.predict import in_units
from jbayes.basis._sites import Sites


@kernel(mode="numpy")
def covariance(fit: ProcessPosterior, X: Array) -> Array:
    """Of f at the rows of X."""
    process, points = process_of(fit.model), points_of(fit.model, X := X.astype(float))
    _, explained, added = loadings_at(fit, points, design_of(fit.model, X))
    joint = process.covariance(points, points).values - explained @ explained.T + added @ added.T
    return process.inflation * process.scale**2 * joint


@kernel(mode="numpy")
def _weighted_sum(fit: ProcessPosterior, X: Array, shares: Array) -> tuple[Array, Array]:
    points = points_of(fit.model, X)
    found = jax.tree.map(
        lambda part: shares @ part, loadings_at(fit, points, design_of(fit.model, X))
    )
    prior = shares @ process_of(fit.model).covariance(points, points).values @ shares
    mean, variance = in_units(fit, found, prior)
    return xp.asarray(mean + fit.offset * shares.sum()), xp.asarray(variance)


def weighted_sum(fit: ProcessPosterior, sites: Sites, shares: Array) -> tuple[Array, Array]:
    """The mean and variance of Σ shares · f over the sites."""
    return _weighted_sum(fit, sites.points().astype(float), shares.ravel())
