"""Means and variances of a process that is held at its rows. Each costs the rows squared."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jbayes._runtime.backend import put, xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array
from jbayes._solvers.dense import tiling
from jbayes._solvers.dense.routes import Route, masked
from jbayes._solvers.process.posterior import (
    Loadings,
    ProcessPosterior,
    Solution,
    columns_of,
    design_of,
    loadings_at,
    place_of,
    points_of,
    process_of,
)
from jbayes.basis._base import unit_weights
from jbayes.basis._sites import Sites
from jbayes.prior._components import SEASONS, SMOOTHNESS, metric_root
from jbayes.prior._process import Points

# A chunk of points has about this many covariances with the rows.
ENTRIES = 1 << 17
# The slope of a smooth process is a difference over this share of its shortest lengthscale.
_SHORT_STEP = 2e-3
# The bulk of a column spans at most this many of its standard deviations in the frame.
_BULK = 8.0


def over_sites(
    function: Callable[..., tuple[Array, ...]],
    fit: ProcessPosterior,
    sites: Sites,
    outputs: int,
    lead: tuple[int, ...] = (),
) -> tuple[Array, ...]:
    """A kernel of the fit, of the sites' arrays and of a route, over all the sites."""
    width = len(fit.rows.y) if isinstance(fit.solution, Solution) else fit.model.basis.size + 1
    length = 1 << max((ENTRIES // width).bit_length(), 7)
    chunk = tiling.spread(length, sites.shape, 1) if sites.layout else (length,)
    route = Route(sites.layout, False, chunk, chunk)
    results = route.run(functools.partial(function, fit), sites, outputs, lead)
    return tuple(masked(result, sites) for result in results)


def in_units(fit: ProcessPosterior, found: Loadings, prior: Array) -> tuple[Array, Array]:
    """The mean, less the offset, and the variance in the units of y."""
    process = process_of(fit.model)
    taken, added = ((part * part).sum(axis=-1) for part in found[1:])
    return process.scale * found.mean, process.inflation * process.scale**2 * (
        prior - taken + added
    )


def _prior_variance(fit: ProcessPosterior, X: Array, points: Points) -> Array:
    process = process_of(fit.model)
    return process.variance(points) + process.doubt(columns_of(fit.model, X))


def noise_at(fit: ProcessPosterior, points: Points) -> Array:
    process = process_of(fit.model)
    return process.inflation * process.scale**2 * process.noise(points)


@kernel("route", mode="numpy")
def means(fit: ProcessPosterior, arrays: Sequence[Array], *, route: Route) -> tuple[Array, ...]:
    model, found, process = fit.model, fit.solution, process_of(fit.model)

    def at(sites: Sites) -> tuple[Array, ...]:
        cross = process.covariance(points_of(model, X := sites.points()), found.points).values
        mean = cross @ found.alpha[:, 0] + design_of(model, X) @ found.beta[:, 0]
        return (fit.offset + process.scale * mean,)

    return route.assemble(at, arrays, 1)


@kernel("route", mode="numpy")
def noises(fit: ProcessPosterior, arrays: Sequence[Array], *, route: Route) -> tuple[Array, ...]:
    return route.assemble(lambda at: (noise_at(fit, points_of(fit.model, at.points())),), arrays, 1)


@kernel("route", "noisy", mode="numpy")
def moments(
    fit: ProcessPosterior, arrays: Sequence[Array], *, route: Route, noisy: bool
) -> tuple[Array, ...]:
    def at(sites: Sites) -> tuple[Array, ...]:
        points = points_of(fit.model, X := sites.points())
        found = loadings_at(fit, points, design_of(fit.model, X))
        mean, variance = in_units(fit, found, _prior_variance(fit, X, points))
        return fit.offset + mean, variance + noise_at(fit, points) if noisy else variance

    return route.assemble(at, arrays, 2)


@kernel("route", "index", mode="numpy")
def term_moments(
    fit: ProcessPosterior, arrays: Sequence[Array], *, route: Route, index: int
) -> tuple[Array, ...]:
    """Of one term as the user wrote it, with no centring."""
    model, size = fit.model, fit.model.basis.size
    shift, matrix = as_written(fit)

    def at(sites: Sites) -> tuple[Array, ...]:
        X, (_, term, place) = sites.points(), model.parts[index]
        if index == place_of(model):
            found = loadings_at(fit, points := points_of(model, X), xp.zeros((len(X), size)))
            return in_units(fit, found, _prior_variance(fit, X, points))
        features = term.centred(None).features(X).T
        mean, variance = in_units(fit, of_features(fit, features @ matrix[place]), xp.zeros(len(X)))
        return mean + features @ shift[place], variance

    return route.assemble(at, arrays, 2)


def of_features(fit: ProcessPosterior, design: Array) -> Loadings:
    """The loadings of a sum of the weights alone."""
    fitted, by_weights = design @ fit.solution.beta, design @ fit.solution.weight_root.T
    return Loadings(fitted[:, 0], design[:, :0], xp.hstack([by_weights, fitted[:, 1:]]))


def as_written(fit: ProcessPosterior) -> tuple[Array, Array]:
    """(a, B) such that the weights of the basis as written are a + B times the centred ones."""
    basis, used = fit.model.basis, np.logical_or(*fit.model.directions())
    unit, matrix = unit_weights(basis), xp.diag(xp.asarray(used, float))
    for _, term, place in fit.model.parts:
        if (change := term.centred(None).recentring(term)) is not None:
            matrix = put(matrix, (place, place), change[1])
            matrix = put(matrix, (slice(None), place), matrix[:, place] + xp.outer(unit, change[0]))
    return fit.offset * unit, matrix


def slope_step(fit: ProcessPosterior, column: int) -> Array:
    """The length along a column over which a slope is taken.

    A rough process has no derivative. Its slope is that over the spacing of the rows, were they on
    a line or in a plane.
    """
    process, reads = process_of(fit.model), fit.model.basis.terms[place_of(fit.model)].reads
    extent = xp.nanmax(fit.rows.X[:, column]) - xp.nanmin(fit.rows.X[:, column])
    if column not in reads:
        return _SHORT_STEP * extent
    along = process.frame.rates[reads.index(column)]
    if "rough" in process.parts:
        bulk = _BULK / xp.linalg.norm(along)
        extent = xp.where(extent > 0, xp.minimum(extent, bulk), bulk)
        return extent / len(fit.rows.y) ** (1 / min(len(reads), 2))
    roots = (metric_root(v[1:], len(along)) for k, v in process.parts.items() if k in SMOOTHNESS)
    rates = [xp.linalg.norm(along @ root) for root in roots]
    periods = (xp.exp(process.parts[name][1]) for name in SEASONS if name in process.parts)
    rates += [8 * abs(along[process.clock]) / period for period in periods]
    return _SHORT_STEP / xp.max(xp.stack(rates))


@kernel("route", "column", mode="numpy")
def slope_moments(
    fit: ProcessPosterior, arrays: Sequence[Array], *, route: Route, column: int
) -> tuple[Array, ...]:
    model, process, step = fit.model, process_of(fit.model), slope_step(fit, column)

    def at(sites: Sites) -> tuple[Array, ...]:
        half = 0.5 * step * np.eye(sites.width)[None, column]
        ends = sites.points() + half, sites.points() - half
        ahead, behind = (points_of(model, X) for X in ends)
        each = (
            loadings_at(fit, p, design_of(model, X))
            for p, X in zip((ahead, behind), ends, strict=True)
        )
        prior = process.variance_of_difference(ahead, behind)
        mean, variance = in_units(fit, jax.tree.map(xp.subtract, *each), prior)
        return mean / step, variance / step**2

    return route.assemble(at, arrays, 2)
