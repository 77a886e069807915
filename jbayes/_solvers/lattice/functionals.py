"""Draws, averages and covariances, which need the whole factor of the precision.

The function is linear in finitely many normal coefficients. A draw picks them at random, and the
covariance of a weighted sum with anything else comes from that map transposed.
"""

import functools
import math
import weakref
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.device import require_memory
from jbayes._runtime.errors import InputError
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, is_traced
from jbayes._solvers.dense.routes import Route
from jbayes._solvers.lattice import frontal
from jbayes._solvers.lattice.evidence import factorise
from jbayes._solvers.lattice.frontal import Plan
from jbayes._solvers.lattice.pattern import Pattern, layout, number, window
from jbayes._solvers.lattice.posterior import LatticePosterior
from jbayes._solvers.lattice.predict import Process
from jbayes._solvers.lattice.stencils import coefficients_of
from jbayes.basis._sites import Sites

# The factor that was made last, by the identity of the array whose life it shares.
_LAST: dict[int, frontal.Factor] = {}


class Coefficients(NamedTuple):
    """Several functions, along the first axis of each array."""

    weights: Array
    bubbles: Array  # for a mesh of half the finest spacing
    waves: Array  # (count, scales, waves)


def _factor(fit: LatticePosterior) -> tuple[Plan, frontal.Factor]:
    pattern, gram = fit.design.pattern, fit.sums.gram
    if is_traced(fit):
        raise InputError(
            "A Lattice's draws, averages and covariances need a posterior that is not itself an "
            "argument of jit, vmap or grad; close over it, or ask outside."
        )
    if (factor := _LAST.get(id(gram))) is None:
        _LAST.clear()
        with jax.ensure_compile_time_eval():
            given = coefficients_of(fit.model)
            factor = _LAST[id(gram)] = factorise(pattern, given.precision, fit.sums)[0]
        weakref.finalize(gram, _LAST.pop, id(gram), None)
    return layout(pattern).plan, factor


def _halved(pattern: Pattern) -> tuple[int, ...]:
    """The nodes of a mesh of half the finest spacing."""
    return tuple(2 * nodes - 1 for nodes in pattern.meshes.shape)


def _zeros(process: Process, pattern: Pattern, count: int) -> Coefficients:
    waves = process.beyond()
    shapes = [pattern.size], [math.prod(_halved(pattern))], [len(waves), 2 * len(waves[0].weights)]
    return Coefficients(*(jnp.zeros((count, *shape)) for shape in shapes))


@kernel("route", shuffles=True)
def _evaluate(
    process: Process, found: Coefficients, offset: Array, arrays: Any, *, route: Route
) -> tuple[Array, ...]:
    axes, waves = len(process.features.reads), process.beyond()

    def at(sites: Sites) -> tuple[Array]:
        X = sites.points()
        local, fresh = process.at(X)
        places = 2 * local.cells[0][:, None] + window(axes, 0, 2)[:, :, None]
        near = number(places, tuple(2 * process.features.shapes[0] - 1))
        values = local.value(found.weights) + offset * local.offset[None, :]
        values += jnp.einsum("ckn,kn->cn", found.bubbles[:, near], local.bubbles)

        def with_fresh() -> Array:
            features = [one.features(X) * fresh[k][None, :] for k, one in enumerate(waves)]
            return values + sum(found.waves[:, k] @ one for k, one in enumerate(features))

        return (jax.lax.cond((fresh > 0).any(), with_fresh, lambda: values),)

    return route.assemble(at, arrays, 1, (len(found.weights),))


class Drawn(NamedTuple):
    """Functions drawn from a posterior."""

    process: Process
    coefficients: Coefficients

    def at(self, sites: Sites) -> Array:
        """The functions at the sites: (count, *shape)."""
        at = functools.partial(_evaluate, self.process, self.coefficients, np.ones(()))
        return self.process.run(at, sites, 1, (len(self.coefficients.weights),))[0]


@kernel("pattern", "count")
def _normals(process: Process, key: Array, *, pattern: Pattern, count: int) -> Coefficients:
    pairs = zip(jax.random.split(key, 3), _zeros(process, pattern, count), strict=True)
    return Coefficients(*(jax.random.normal(own, like.shape) for own, like in pairs))


def draw(fit: LatticePosterior, key: Array, count: int) -> Drawn:
    """`count` random functions."""
    process = Process.of(fit)
    subject = f"Drawing {count:,} functions of {len(fit.mean):,} weights"
    require_memory(10 * count * len(fit.mean), subject, "draw fewer at a time")
    found = _normals(process, key, pattern=fit.design.pattern, count=count)
    weights = fit.mean[None, :] + frontal.colour(*_factor(fit), found.weights.T).T
    return Drawn(process, found._replace(weights=weights))


@kernel("pattern", "route", shuffles=True)
def _transposed(
    process: Process, arrays: Any, shares: Array, *, pattern: Pattern, route: Route
) -> tuple[Coefficients, Array]:
    """How each of several weighted sums over the sites depends on coefficients and offset."""

    def total(found: Coefficients, offset: Array) -> Array:
        return jnp.vdot(_evaluate(process, found, offset, arrays, route=route)[0], shares)

    return jax.grad(total, (0, 1))(_zeros(process, pattern, len(shares)), jnp.zeros(()))


def weighted_sum(fit: LatticePosterior, sites: Sites, shares: Array) -> tuple[Array, Array]:
    """The mean and variance of Σ shares · f over the sites, in time linear in their number."""
    process, pattern = Process.of(fit), fit.design.pattern
    route = process.route(sites)
    found, offset = _transposed(process, sites.arrays, shares[None], pattern=pattern, route=route)
    pieces = frontal.whiten(*_factor(fit), found.weights.T), *found[1:]
    variance = sum((jnp.vdot(piece, piece) for piece in pieces), start=jnp.zeros(()))
    return offset + found.weights[0] @ fit.mean, variance


def covariance(fit: LatticePosterior, X: Array) -> Array:
    """The joint covariance at the rows of X. It takes a solve for each of them."""
    process, rows = Process.of(fit), list[Array]()
    route = process.route(Sites((X,)), frontal.BLOCK)
    for start in range(0, len(X), frontal.BLOCK):
        some = X[np.minimum(start + np.arange(frontal.BLOCK), len(X) - 1)]
        found, _ = _transposed(
            process, (some,), np.eye(frontal.BLOCK), pattern=fit.design.pattern, route=route
        )
        found = found._replace(weights=frontal.solve(*_factor(fit), found.weights.T).T)
        rows += _evaluate(process, found, np.zeros(()), (X,), route=route)
    joint = jnp.concatenate(rows)[: len(X)]
    return (joint + joint.T) / 2
