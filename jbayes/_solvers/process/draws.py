"""Functions drawn from a process that is held at its rows, by Matheron's rule.

A function g is drawn from the prior, as a sum of random waves, and errors e are drawn at the rows.
Then g - kᵀK⁻¹(g + e) has the variance prior - |Rk|². The other terms of the posterior's variance
are squares already, so each needs only some normals.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from jbayes._runtime.backend import xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array
from jbayes._solvers.dense.routes import Route
from jbayes._solvers.process.posterior import (
    ProcessPosterior,
    columns_of,
    design_of,
    observed_of,
    points_of,
    process_of,
)
from jbayes._solvers.process.predict import over_sites
from jbayes._solvers.process.waves import PriorFunctions, normals_for
from jbayes.basis._sites import Sites


class Coefficients(NamedTuple):
    """What was drawn, in the unit of the process."""

    weights: Array  # of the covariances with the rows, the other features, and the tangents
    prior: PriorFunctions


@kernel(mode="numpy")
def _coefficients(fit: ProcessPosterior, normals: list[Array]) -> Coefficients:
    process, found = process_of(fit.model), fit.solution
    own, shared, by_weights, by_parameters, *rest = normals
    rows, unit = observed_of(fit.model, fit.rows, fit.outlying), xp.sqrt(process.inflation)
    prior = PriorFunctions.of(process, rest, 0.0)
    errors = own * xp.sqrt(rows.own_variance(process) / rows.counts)[None]
    errors += shared[:, rows.sites] * xp.sqrt(process.error("site", rows.points))[None]
    observed = unit * (prior.at(process, rows.points) + errors)
    beta, by_parameters = unit * by_weights @ found.weight_root, unit * by_parameters
    alpha = -(observed @ found.root.T + beta @ found.seen.T) @ found.root
    mixture = xp.concatenate([xp.ones((len(own), 1)), -by_parameters], axis=1)
    weights = alpha + mixture @ found.alpha.T, beta + mixture @ found.beta.T
    return Coefficients(xp.hstack([*weights, by_parameters @ process.uncertainty.T]), prior)


@kernel("route", mode="numpy")
def _evaluate(
    drawn: Coefficients, fit: ProcessPosterior, arrays: Sequence[Array], *, route: Route
) -> tuple[Array, ...]:
    model, found, process = fit.model, fit.solution, process_of(fit.model)

    def at(sites: Sites) -> tuple[Array, ...]:
        points = points_of(model, X := sites.points())
        cross, tangents = process.covariance(points, found.points)
        features = xp.hstack([cross, design_of(model, X), tangents(found.alpha[None, :, 0])])
        values = drawn.weights[:, : features.shape[1]] @ features.T
        own = drawn.prior.at(process, points)
        if process.frame.may_have_gaps(columns := columns_of(model, X)):
            own += drawn.prior.scatter(points.place, process.doubt(columns))
        values += xp.sqrt(process.inflation) * own
        return (fit.offset + process.scale * values,)

    return route.assemble(at, arrays, 1, (len(drawn.weights),))


class Drawn(NamedTuple):
    """Functions drawn from a posterior."""

    fit: ProcessPosterior
    coefficients: Coefficients

    def at(self, sites: Sites) -> Array:
        """The functions at the sites: (count, *shape)."""
        function = functools.partial(_evaluate, self.coefficients)
        return over_sites(function, self.fit, sites, 1, (len(self.coefficients.weights),))[0]


def draw(fit: ProcessPosterior, key: Array, count: int) -> Drawn:
    """`count` random functions."""
    process, rows = process_of(fit.model), len(fit.rows.y)
    widths = rows, rows, fit.model.basis.size, process.uncertainty.shape[1]
    return Drawn(fit, _coefficients(fit, normals_for(process, key, count, widths)))
