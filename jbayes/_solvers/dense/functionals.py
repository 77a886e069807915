"""Draws, averages, covariances and derivatives of a field.

With its unresolved part written as waves, a field is a linear function of finitely many normal
coefficients. A draw picks them at random, and an average is that function transposed.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, add_up
from jbayes._solvers.dense import routes
from jbayes._solvers.dense.predict import Field, combination, field_moments
from jbayes._solvers.dense.routes import Route
from jbayes._solvers.dense.unresolved import Unresolved
from jbayes.basis._base import Basis
from jbayes.basis._derivative import derivative
from jbayes.basis._sites import Sites

# About how many waves stand for the unresolved part of one term.
_WAVES = 2048


class Coefficients(NamedTuple):
    """One function or, with a leading axis, many."""

    weights: Array
    normals: list[Array]  # for each unresolved process


def _values(
    basis: Basis, unresolved: Unresolved, coefficients: Coefficients, sites: Sites
) -> Array:
    """Many functions at the sites: (count, *shape)."""
    values = jax.vmap(lambda weights: combination(basis, weights, sites.afresh()))(
        coefficients.weights
    )
    for (waves, amplitude), normals in zip(
        unresolved.processes(), coefficients.normals, strict=True
    ):
        size = amplitude(sites.afresh())
        at_sites = jax.vmap(functools.partial(waves.at, sites))
        values = jax.lax.cond(
            (size > 0).any(),
            lambda v, s=size, f=at_sites, z=normals: v + s[None] * f(z),
            lambda v: v,
            values,
        )
    return values


def _route(basis: Basis, unresolved: Unresolved, sites: Sites, copies: int) -> Route:
    """For kernels that are always compiled, since they map over draws or are transposed."""
    width = _WAVES * len(unresolved.parts)
    return routes.choose(basis, sites, copies=copies, width=width)._replace(mode="optimised")


def _features(basis: Basis, unresolved: Unresolved, X: Array) -> list[Array]:
    """What multiplies the weights, and then the normals of each process, at the rows of X."""
    X = X.astype(float)
    waves = [one.features(X) * size(Sites((X,)))[None, :] for one, size in unresolved.processes()]
    return [basis.features(X), *waves]


def _fits_numpy(basis: Basis, unresolved: Unresolved, sites: Sites, copies: int = 1) -> bool:
    """Whether the sites are so few that all the features can be held, and nothing compiled."""
    width = _WAVES * len(unresolved.parts)
    return routes.choose(basis, sites, copies=copies, width=width, by_axes=False).mode == "numpy"


@kernel("count", "sizes", mode="quick")
def _random(
    key: Array, df: Array | None, *, count: int, sizes: tuple[int, ...]
) -> tuple[Array, ...]:
    """Rows of standard normals of each size. With `df`, the first are multivariate Student-t."""
    scale_key, *keys = jax.random.split(key, 1 + len(sizes))
    first, *rest = (jax.random.normal(k, (count, n)) for k, n in zip(keys, sizes, strict=True))
    if df is not None:
        first *= jnp.sqrt(df / jax.random.chisquare(scale_key, df, (count, 1)))
    return first, *rest


@kernel(mode="numpy")
def _coloured(field: Field, standard: Array) -> Array:
    return field.mean[None, :] + standard @ field.root


@kernel(mode="numpy")
def _at_few(basis: Basis, unresolved: Unresolved, coefficients: Coefficients, X: Array) -> Array:
    pairs = zip(jax.tree.leaves(coefficients), _features(basis, unresolved, X), strict=True)
    return add_up(drawn @ features for drawn, features in pairs)


@kernel("route")
def _evaluate(
    basis: Basis,
    unresolved: Unresolved,
    coefficients: Coefficients,
    arrays: tuple[Array, ...],
    *,
    route: Route,
) -> tuple[Array, ...]:
    lead = (len(coefficients.weights),)
    return route.assemble(
        lambda sites: (_values(basis, unresolved, coefficients, sites),), arrays, 1, lead
    )


class Drawn(NamedTuple):
    """Functions drawn from a posterior."""

    basis: Basis
    unresolved: Unresolved
    coefficients: Coefficients

    def at(self, sites: Sites) -> Array:
        """The functions at the sites: (count, *shape)."""
        count = len(self.coefficients.weights)
        if _fits_numpy(self.basis, self.unresolved, sites, count):
            values = _at_few(*self, sites.points()).reshape(count, *sites.shape)
        else:
            route = _route(self.basis, self.unresolved, sites, count)
            (values,) = route.run(functools.partial(_evaluate, *self), sites, 1, (count,))
        routes.require_finite_features(routes.masked(values[0], sites, 0), "where")
        return routes.masked(values, sites)


def draw(field: Field, df: Array | None, key: Array, count: int) -> Drawn:
    """`count` random functions. With `df`, each has a noise level of its own."""
    processes = jax.eval_shape(lambda u: [w.weights for w, _ in u.processes()], field.unresolved)
    sizes = len(field.root), *(2 * len(weights) for weights in processes)
    standard, *normals = _random(key, df, count=count, sizes=sizes)
    return Drawn(field.basis, field.unresolved, Coefficients(_coloured(field, standard), normals))


@kernel(mode="numpy")
def _sum_over_few(field: Field, X: Array, shares: Array) -> tuple[Array, Array]:
    by_weight, *by_normal = (one @ shares for one in _features(field.basis, field.unresolved, X))
    return _moments_of_sum(field, by_weight, by_normal)


def _moments_of_sum(field: Field, by_weight: Array, by_normal: list[Array]) -> tuple[Array, Array]:
    """The mean and variance of a linear function of the coefficients."""
    pieces = field.root @ by_weight, *by_normal
    return field.mean @ by_weight, add_up(piece @ piece for piece in map(xp.ravel, pieces))


@kernel("route")
def _weighted_sum(
    field: Field, arrays: tuple[Array, ...], shares: Array, *, route: Route
) -> tuple[Array, Array]:
    def total(coefficients: Coefficients) -> Array:
        (values,) = _evaluate(field.basis, field.unresolved, coefficients, arrays, route=route)
        return jnp.vdot(values, shares)

    normals: list[Array] = [
        jnp.zeros((1, 2 * len(waves.weights))) for waves, _ in field.unresolved.processes()
    ]
    (by_weight,), by_normal = jax.grad(total)(Coefficients(field.mean[None, :], normals))
    return _moments_of_sum(field, by_weight, by_normal)


def weighted_sum(field: Field, sites: Sites, shares: Array) -> tuple[Array, Array]:
    """The mean and variance of Σ shares · f over the sites, in time linear in their number."""
    if _fits_numpy(field.basis, field.unresolved, sites):
        return _sum_over_few(field, sites.points(), shares.ravel())
    route = _route(field.basis, field.unresolved, sites, 1)
    return _weighted_sum(field, sites.arrays, shares, route=route)


@kernel()
def _covariance(field: Field, X: Array) -> Array:
    features, *waves = _features(field.basis, field.unresolved, X)
    return add_up(root.T @ root for root in (field.root @ features, *waves))


def covariance(field: Field, X: Array) -> Array:
    """The joint covariance at the rows of X."""
    is_small = _fits_numpy(field.basis, field.unresolved, Sites((X,)))
    return _covariance.using("numpy" if is_small else "optimised")(field, X)


@kernel("route", "index")
def _unresolved_slope(
    unresolved: Unresolved, arrays: tuple[Array, ...], *, route: Route, index: int
) -> tuple[Array, ...]:
    return route.assemble(lambda sites: (unresolved.slope_variance(sites, index),), arrays, 1)


def slope_moments(field: Field, sites: Sites, index: int) -> tuple[Array, Array]:
    """The mean and variance of the derivative along a column."""
    resolved = field._replace(
        basis=derivative(field.basis, index), unresolved=field.unresolved._replace(parts=())
    )
    mean, variance = field_moments(resolved, sites, np.zeros(()))
    if field.unresolved.parts:
        route = routes.choose(field.basis, sites)._replace(mode="optimised")
        unresolved = functools.partial(_unresolved_slope, field.unresolved, index=index)
        variance = variance + route.run(unresolved, sites, 1)[0]
    return mean, variance
