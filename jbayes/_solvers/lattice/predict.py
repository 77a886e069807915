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

from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array
from jbayes._solvers.dense import routes, tiling
from jbayes._solvers.dense.routes import Route
from jbayes._solvers.lattice.belief import LatticeBelief
from jbayes._solvers.lattice.local import Design, Local, bubble_variances, chunk_for
from jbayes.basis._sites import Sites
from jbayes.prior import Markov

_CHUNKS_IN_A_BLOCK = 32


class Process(NamedTuple):
    """A function of the unknowns and of independent normals."""

    design: Design
    prior: Markov

    @classmethod
    def of(cls, belief: LatticeBelief) -> "Process":
        return cls(belief.design, belief.terms.prior)

    def lattice_alone(self) -> "Process":
        held = {name: 0 * getattr(self.design, name) for name in ("mixing", "anchor")}
        return self._replace(design=self.design._replace(**held))

    def at(self, X: Array) -> tuple[Local, Array]:
        """The features, with bubbles scaled to unit weights; and each fresh process's amplitude."""
        local, prior = self.design.at(X), self.prior
        lost = jax.lax.cond(
            (local.outside != 0).any(),
            lambda: prior.decorrelation(local.outside),
            lambda: jnp.zeros((len(local.hats), len(X))),
        )
        sizes = jnp.sqrt(bubble_variances(prior, self.design.lattice))
        faded = local._replace(
            hats=local.hats * (1 - lost)[:, None, :],
            bubbles=local.bubbles * sizes[:, None] * (1 - lost[:1]),
        )
        fresh = prior.variance[:, None] * lost * (2 - lost)
        return faded, jnp.where(fresh > 0, jnp.sqrt(jnp.where(fresh > 0, fresh, 1)), 0)

    def route(self, sites: Sites, copies: int = 1) -> Route:
        """Every site is taken as a point: it has only a few features."""
        length = max(chunk_for(self.design.pattern) >> (copies // 16).bit_length(), 16)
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


@kernel("route", shuffles=True)
def _values(
    process: Process, mean: Array, inverse: Array, noise: Array, arrays: Any, *, route: Route
) -> tuple[Array, ...]:
    def at(sites: Sites) -> tuple[Array, Array]:
        found, variance = _moments(*process.at(sites.points()), mean, inverse)
        return found, variance + noise

    return route.assemble(at, arrays, 2)


@kernel("route", "index", shuffles=True)
def _slopes(
    process: Process, mean: Array, inverse: Array, arrays: Any, *, route: Route, index: int
) -> tuple[Array, ...]:
    waves = process.prior.beyond(process.design.lattice)
    roughness = jnp.stack([one.slope_variance(index) for one in waves])

    def at(sites: Sites) -> tuple[Array, Array]:
        X = sites.points()
        step = jnp.zeros_like(X).at[:, index].set(1)
        (local, fresh), (slope, fresh_slope) = jax.jvp(process.at, (X,), (step,))
        slope = slope._replace(pattern=process.design.pattern, cells=local.cells)
        found, variance = _moments(slope, fresh_slope, mean, inverse)
        return found, variance + roughness @ fresh**2

    return route.assemble(at, arrays, 2)


@kernel("route", shuffles=True)
def _mean(process: Process, mean: Array, arrays: Any, *, route: Route) -> tuple[Array, ...]:
    def at(sites: Sites) -> tuple[Array]:
        local, _ = process.at(sites.points())
        return (local.offset + local.value(mean),)

    return route.assemble(at, arrays, 1)


@kernel("route", shuffles=True)
def _parts(
    process: Process, mean: Array, inverse: Array, arrays: Any, *, route: Route
) -> tuple[Array, ...]:
    def at(sites: Sites) -> tuple[Array, Array, Array]:
        local, fresh = process.at(sites.points())
        return local.offset + local.value(mean), local.variance(inverse), _unresolved(local, fresh)

    return route.assemble(at, arrays, 3)


def _resident(belief: LatticeBelief) -> tuple[Array, Array]:
    """The mean and covariance on the device, so that they do not travel with every block."""
    return jnp.asarray(belief.mean, np.float64), jnp.asarray(belief.solution.inverse, np.float64)


def moments_at(
    belief: LatticeBelief, sites: Sites, noise: Array, *, lattice_alone: bool = False
) -> tuple[Array, ...]:
    """The mean of the function at every site, and its variance plus `noise`."""
    process = Process.of(belief).lattice_alone() if lattice_alone else Process.of(belief)
    return process.run(functools.partial(_values, process, *_resident(belief), noise), sites, 2)


def parts_at(belief: LatticeBelief, sites: Sites) -> tuple[Array, ...]:
    """The mean at every site, the variance of φᵀw, and the variance of the rest."""
    process = Process.of(belief)
    return process.run(functools.partial(_parts, process, *_resident(belief)), sites, 3)


def slope_moments(belief: LatticeBelief, sites: Sites, index: int) -> tuple[Array, ...]:
    """The mean and variance of the derivative along a column."""
    process = Process.of(belief)
    at = functools.partial(_slopes, process, *_resident(belief), index=index)
    return process.run(at, sites, 2)


def mean_at(belief: LatticeBelief, sites: Sites) -> Array:
    """The mean of the function at every site."""
    process = Process.of(belief)
    return process.run(functools.partial(_mean, process, _resident(belief)[0]), sites, 1)[0]
