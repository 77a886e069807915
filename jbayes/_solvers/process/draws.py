"""Functions drawn from a process that is held at its rows, by Matheron's rule.

A function g is drawn from the prior, as a sum of random waves, and errors e are drawn at the rows.
Then g - kᵀK⁻¹(g + e) has the variance prior - |Rk|². The other terms of the posterior's variance
are squares already, so each needs only some normals.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jbayes._runtime.backend import map_each, special, xp
from jbayes._runtime.device import require_memory
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, add_up
from jbayes._solvers.dense.routes import Route
from jbayes._solvers.process.posterior import (
    ProcessPosterior,
    design_of,
    observed_of,
    points_of,
    process_of,
)
from jbayes._solvers.process.predict import over_sites
from jbayes.basis._sites import Sites
from jbayes.prior._components import SCALED, SMOOTHNESS, metric_root
from jbayes.prior._process import Points, Process

# The Matérn smoothness of each component that is a sum of waves. The season's is that of its drift.
_SMOOTHNESS = SMOOTHNESS | {"season": 1.5}
# Each such component has this many frequencies.
_FREQUENCIES = 512
# At most this many functions share their frequencies, so that the error from those averages out.
_GROUP = 64
# Log frequencies are spread as a logistic of this centre and scale, in radians per lengthscale.
_LOG_CENTRE, _LOG_SPREAD = 1.8, 1.3


class Waves(NamedTuple):
    """One component of the prior functions, in groups that share their frequencies."""

    frequencies: Array  # (groups, frequencies, d)
    heights: Array  # of the cosines and then the sines: (groups, functions, 2 frequencies)


class Coefficients(NamedTuple):
    """What was drawn, in the unit of the process."""

    weights: Array  # of the covariances with the rows, the other features, and the tangents
    slopes: Array  # of the prior's trend: (count, d)
    waves: dict[str, Waves]


def _spectrum(nu: float, normals: Array) -> tuple[Array, Array]:
    """Stratified frequencies of a unit Matérn process, with the share of its variance at each."""
    directions, columns = normals[..., 1:], normals.shape[-1] - 1
    level = (xp.arange(float(_FREQUENCIES))[None] + special.ndtr(normals[..., 0])) / _FREQUENCIES
    radius = xp.exp(_LOG_CENTRE + _LOG_SPREAD * special.logit(level))
    # The squared radius over 2ν has a beta prime distribution.
    ratio, half = radius**2 / (2 * nu), columns / 2
    constant = math.lgamma(nu + half) - math.lgamma(nu) - math.lgamma(half)
    density = 2 * xp.exp(constant + half * xp.log(ratio) - (nu + half) * xp.log1p(ratio))
    shares = density * _LOG_SPREAD / (_FREQUENCIES * level * (1 - level))
    return directions * (radius / xp.linalg.norm(directions, axis=-1))[..., None], shares


def _waves(name: str, parameters: Array, normals: Waves) -> Waves:
    frequencies, shares = _spectrum(_SMOOTHNESS[name], normals.frequencies[..., 1:])
    if name == "season":
        # Harmonics fall off as √ρ, more slowly than their variances. Golden steps spread them out.
        _, period, odds, memory = xp.exp(parameters)
        root = xp.sqrt(odds / (1 + odds))
        steps = (np.sqrt(5) - 1) / 2 * np.arange(_FREQUENCIES)[None]
        level = (steps + special.ndtr(normals.frequencies[:, :1, 0])) % 1
        above = xp.floor(xp.log1p(-level) / xp.log(root))
        frequencies = frequencies / memory + 2 * np.pi / period * (1 + above[..., None])
        shares = shares * (1 + root) * root**above
    else:
        frequencies = frequencies @ metric_root(parameters[1:], frequencies.shape[-1])
    heights = xp.sqrt(xp.exp(parameters[0]) * xp.concatenate([shares, shares], axis=1))
    return Waves(frequencies, normals.heights * heights[:, None])


def _prior(process: Process, slopes: Array, waves: dict[str, Waves], points: Points) -> Array:
    """The prior functions at some points: (count, points)."""

    def group(own: Waves) -> Array:
        phase = own.frequencies @ points.place.T
        return own.heights @ xp.concatenate([xp.cos(phase), xp.sin(phase)])

    def component(name: str) -> Array:
        values = xp.concatenate(map_each(group, waves[name]))[: len(slopes)]
        return values * process.field("amplitude", points)[None] if name in SCALED else values

    return add_up([slopes @ points.place.T, *map(component, waves)])


@kernel("shapes", mode="quick")
def _normals(key: Array, *, shapes: tuple[tuple[int, ...], ...]) -> list[Array]:
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = xp.split(jax.random.normal(key, (ends[-1],), float), ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


@kernel(mode="numpy")
def _coefficients(fit: ProcessPosterior, normals: list[Array]) -> Coefficients:
    process, found = process_of(fit.model), fit.solution
    own, shared, by_weights, by_parameters, slopes, *rest = normals
    rows, unit = observed_of(fit.model, fit.rows, fit.outlying), xp.sqrt(process.inflation)
    names = [name for name in _SMOOTHNESS if name in process.parts]
    pairs = zip(names, map(Waves, rest[::2], (unit * each for each in rest[1::2])), strict=True)
    waves = {name: _waves(name, process.parts[name], pair) for name, pair in pairs}
    trend = xp.exp(process.parts["trend"][0]) if "trend" in process.parts else 0.0
    slopes = unit * xp.sqrt(trend / slopes.shape[1]) * slopes
    errors = own * xp.sqrt(rows.own_variance(process) / rows.counts)[None]
    errors += shared[:, rows.sites] * xp.sqrt(process.error("site", rows.points))[None]
    observed = _prior(process, slopes, waves, rows.points) + unit * errors
    beta, by_parameters = unit * by_weights @ found.weight_root, unit * by_parameters
    alpha = -(observed @ found.root.T + beta @ found.seen.T) @ found.root
    mixture = xp.concatenate([xp.ones((len(own), 1)), -by_parameters], axis=1)
    weights = alpha + mixture @ found.alpha.T, beta + mixture @ found.beta.T
    return Coefficients(xp.hstack([*weights, by_parameters @ process.uncertainty.T]), slopes, waves)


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
        values += _prior(process, drawn.slopes, drawn.waves, points)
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
    process, rows, groups = process_of(fit.model), len(fit.rows.y), -(-count // _GROUP)
    columns, components = len(process.centre), len(_SMOOTHNESS.keys() & process.parts.keys())
    widths = rows, rows, fit.model.basis.size, process.uncertainty.shape[1], columns
    waves = (groups, _FREQUENCIES, 2 + columns), (groups, -(-count // groups), 2 * _FREQUENCIES)
    shapes = *((count, width) for width in widths), *waves * components
    floats = 5 * sum(map(math.prod, shapes))
    require_memory(floats, f"Drawing {count:,} functions", "draw fewer at a time")
    return Drawn(fit, _coefficients(fit, _normals(key, shapes=shapes)))
