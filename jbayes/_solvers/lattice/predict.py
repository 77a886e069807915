"""The mean and variance of a lattice model's function, and of its slope.

The function is φᵀw plus two parts that the data says nothing about. Between the nodes there is
what interpolation misses. Beyond the lattice each mesh's process keeps the share ρ of its value at
the nearest edge, where ρ is its correlation over that distance, and a fresh process makes up the
rest of its variance.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.device import on_cpu
from jbayes._runtime.kernel import kernel
from jbayes._runtime.padding import padded
from jbayes._runtime.trees import Array, in_trace, is_traced, replace
from jbayes._solvers.dense import routes, tiling
from jbayes._solvers.dense.routes import Route
from jbayes._solvers.lattice.capacity import repadded
from jbayes._solvers.lattice.local import Features, Local, bubble_variances
from jbayes._solvers.lattice.posterior import LatticePosterior
from jbayes.basis._sites import Sites
from jbayes.prior import Markov
from jbayes.prior._waves import Waves

# A block is the points that one thread takes at a time.
_CHUNKS_IN_A_BLOCK = 32

# From a process, the rows of X and other arrays, to some values at each row.
_AtPoints = Callable[..., tuple[Array, ...]]


class Process(NamedTuple):
    """A function of the unknowns and of independent normals."""

    features: Features
    prior: Markov
    bubble_variances: Array

    @classmethod
    def of(cls, fit: LatticePosterior) -> "Process":
        design, prior = fit.design, fit.terms.prior
        given = (prior, design.lattice)
        bubbles = bubble_variances(*(given if is_traced(given) else jax.device_get(given)))
        return cls(design.features, prior, bubbles)

    def lattice_alone(self) -> "Process":
        held = {name: 0 * getattr(self.features, name) for name in ("mixing", "anchor")}
        return self._replace(features=replace(self.features, **held))

    def beyond(self) -> list[Waves]:
        """Each mesh's fresh process, of unit variance."""
        return self.prior.beyond(self.features.reads, self.features.low)

    def at(self, X: Array) -> tuple[Local, Array]:
        """The features, with bubbles scaled to unit weights; and each fresh process's amplitude."""
        local, prior = self.features.at(X), self.prior
        lost = jax.lax.cond(
            (local.outside != 0).any(),
            lambda: prior.decorrelation(local.outside),
            lambda: jnp.zeros((len(local.hats), len(X))),
        )
        sizes = jnp.sqrt(self.bubble_variances)
        faded = local._replace(
            hats=local.hats * (1 - lost)[:, None, :],
            bubbles=local.bubbles * sizes[:, None] * (1 - lost[:1]),
        )
        fresh = prior.variance[:, None] * lost * (2 - lost)
        return faded, jnp.where(fresh > 0, jnp.sqrt(jnp.where(fresh > 0, fresh, 1)), 0)

    def route(self, sites: Sites, copies: int = 1) -> Route:
        """Every site is taken as a point: it has only a few features."""
        length = max(self.features.chunk >> (copies // 16).bit_length(), 16)
        chunk, block = (
            tiling.spread(n, sites.shape, 1) if sites.layout else (n,)
            for n in (length, _CHUNKS_IN_A_BLOCK * length)
        )
        return Route(sites.layout, False, chunk, block)

    def run(
        self, at: Callable[..., Any], sites: Sites, outputs: int, lead: tuple[int, ...] = ()
    ) -> tuple[Array, ...]:
        """A kernel's results at every site, checked and masked."""
        results = self.route(sites, *lead).run(at, sites, outputs, lead)
        first = results[0][0] if lead else results[0]
        routes.require_finite_features(routes.masked(first, sites, 0), "where")
        return tuple(routes.masked(result, sites) for result in results)


def _unresolved(local: Local, fresh: Array) -> Array:
    return (local.bubbles**2).sum(axis=0) + (fresh**2).sum(axis=0)


def _moments(local: Local, fresh: Array, mean: Array, inverse: Array) -> tuple[Array, Array]:
    return local.offset + local.value(mean), local.variance(inverse) + _unresolved(local, fresh)


def _mean(process: Process, X: Array, mean: Array) -> tuple[Array]:
    local, _ = process.at(X)
    return (local.offset + local.value(mean),)


def _values(
    process: Process, X: Array, mean: Array, inverse: Array, noise: Array
) -> tuple[Array, Array]:
    found, variance = _moments(*process.at(X), mean, inverse)
    return found, variance + noise


def _parts(process: Process, X: Array, mean: Array, inverse: Array) -> tuple[Array, Array, Array]:
    local, fresh = process.at(X)
    return local.offset + local.value(mean), local.variance(inverse), _unresolved(local, fresh)


def _slopes(
    process: Process, X: Array, mean: Array, inverse: Array, step: Array
) -> tuple[Array, Array]:
    """Along a `step`, which is a unit vector on one column."""
    each = [[one.slope_variance(k) for k in range(len(step))] for one in process.beyond()]
    steps = jnp.broadcast_to(step, X.shape)
    (local, fresh), (slope, fresh_slope) = jax.jvp(process.at, (X,), (steps,))
    slope = slope._replace(features=process.features, cells=local.cells)
    found, variance = _moments(slope, fresh_slope, mean, inverse)
    return found, variance + (jnp.array(each) @ step) @ fresh**2


@kernel("route", "function", "outputs", shuffles=True)
def _answer(
    process: Process,
    given: tuple[Array, ...],
    arrays: tuple[Array, ...],
    *,
    route: Route,
    function: _AtPoints,
    outputs: int,
) -> tuple[Array, ...]:
    return route.assemble(lambda sites: function(process, sites.points(), *given), arrays, outputs)


def _in_chunks(
    process: Process,
    given: tuple[Array, ...],
    arrays: tuple[Array, ...],
    *,
    route: Route,
    function: _AtPoints,
    outputs: int,
) -> tuple[Array, ...]:
    """`_answer`. On a CPU, one program for a chunk of points serves any points and any grid."""
    answer = functools.partial(_answer, function=function, outputs=outputs)
    if in_trace() or not on_cpu():
        return answer(process, given, arrays, route=route)
    sites, chunk = Sites(arrays, route.layout), process.features.chunk
    X, plain = sites.points(), route._replace(layout=None, chunk=(chunk,), block=(chunk,))
    process, given = jax.device_put((process, given))
    parts = [
        answer(process, given, (padded(X, start, chunk),), route=plain)
        for start in range(0, len(X), chunk)
    ]
    joined = (np.concatenate(output)[: len(X)] for output in zip(*parts, strict=True))
    return tuple(output.reshape(sites.shape) for output in joined)


def _ask(
    process: Process, function: _AtPoints, outputs: int, sites: Sites, *given: Array
) -> tuple[Array, ...]:
    """`function(process, X, *given)` at every site."""
    at = functools.partial(_in_chunks, process, given, function=function, outputs=outputs)
    return process.run(at, sites, outputs)


def _posterior(fit: LatticePosterior) -> tuple[Array, Array]:
    """The mean and covariance, padded and on the device."""
    pattern, (mean, inverse, _) = fit.design.pattern, fit.solution
    return repadded(mean, pattern.padded_size), repadded(inverse, pattern.padded_values)


def moments_at(
    fit: LatticePosterior, sites: Sites, noise: Array, *, lattice_alone: bool = False
) -> tuple[Array, ...]:
    """The mean of the function at every site, and its variance plus `noise`."""
    process = Process.of(fit).lattice_alone() if lattice_alone else Process.of(fit)
    return _ask(process, _values, 2, sites, *_posterior(fit), noise)


def parts_at(fit: LatticePosterior, sites: Sites) -> tuple[Array, ...]:
    """The mean at every site, the variance of φᵀw, and the variance of the rest."""
    return _ask(Process.of(fit), _parts, 3, sites, *_posterior(fit))


def slope_moments(fit: LatticePosterior, sites: Sites, index: int) -> tuple[Array, ...]:
    """The mean and variance of the derivative along a column."""
    step = np.eye(sites.width)[index]
    return _ask(Process.of(fit), _slopes, 2, sites, *_posterior(fit), step)


def mean_at(fit: LatticePosterior, sites: Sites) -> Array:
    """The mean of the function at every site."""
    mean = repadded(fit.mean, fit.design.pattern.padded_size)
    return _ask(Process.of(fit), _mean, 1, sites, mean)[0]
