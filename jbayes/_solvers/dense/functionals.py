"""Draws, averages, covariances and derivatives of a field.

With its unresolved part written as waves, a field is a linear function of finitely many normal
coefficients. A draw picks them at random, and an average is that function transposed.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array
from jbayes._solvers.dense import direct, routes
from jbayes._solvers.dense.belief import Belief
from jbayes._solvers.dense.predict import Field, combination, field_moments
from jbayes._solvers.dense.routes import Route
from jbayes._solvers.dense.unresolved import Unresolved
from jbayes.basis._base import Basis
from jbayes.basis._derivative import derivative
from jbayes.basis._sites import Sites

# About how many waves stand for the unresolved part of one term.
_WAVES = 2048
# NumPy may hold each term of so many drawn values at once.
_FEW_VALUES = 1 << 20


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
    width = _WAVES * len(unresolved.parts)
    return routes.choose(basis, sites, copies=copies, width=width)


@kernel("count")
def draw(field: Field, df: Array | None, key: Array, *, count: int) -> Coefficients:
    """Random coefficients. With `df`, each function has a noise level of its own."""
    sizes = [
        len(field.root),
        *(2 * len(waves.weights) for waves, _ in field.unresolved.processes()),
    ]
    scale_key, *keys = jax.random.split(key, 1 + len(sizes))
    standard, *normals = (
        jax.random.normal(k, (count, n)) for k, n in zip(keys, sizes, strict=True)
    )
    if df is not None:
        standard *= jnp.sqrt(df / jax.random.chisquare(scale_key, df, (count, 1)))
    return Coefficients(field.mean[None, :] + standard @ field.root, normals)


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
        is_plain = not self.unresolved.parts and count * sites.shape[0] <= _FEW_VALUES
        if is_plain and direct.suits(self.basis, sites):
            return direct.mean_at(self.basis, self.coefficients.weights, sites, "where")
        route = _route(self.basis, self.unresolved, sites, count)
        (values,) = route.run(functools.partial(_evaluate, *self), sites, 1, (count,))
        routes.require_finite_features(routes.masked(values[0], sites, 0), "where")
        return routes.masked(values, sites)


def draw_functions(belief: Belief, key: Array, count: int) -> Drawn:
    """`count` random functions."""
    field = Field.of(belief)
    return Drawn(field.basis, field.unresolved, draw(field, belief.df, key, count=count))


@kernel("route")
def _weighted_sum(
    field: Field, arrays: tuple[Array, ...], shares: Array, *, route: Route
) -> tuple[Array, Array]:
    def total(coefficients: Coefficients) -> Array:
        (values,) = _evaluate(field.basis, field.unresolved, coefficients, arrays, route=route)
        return jnp.vdot(values, shares)

    normals = [jnp.zeros((1, 2 * len(waves.weights))) for waves, _ in field.unresolved.processes()]
    (by_weight,), by_normal = jax.grad(total)(Coefficients(field.mean[None, :], normals))
    pieces = [field.root @ by_weight, *by_normal]
    return field.mean @ by_weight, sum((piece**2).sum() for piece in pieces)


def weighted_sum(field: Field, sites: Sites, shares: Array) -> tuple[Array, Array]:
    """The mean and variance of Σ shares · f over the sites, in time linear in their number."""
    if not field.unresolved.parts and direct.suits(field.basis, sites):
        return direct.weighted_sum(field.basis, field.mean, field.root, sites, shares)
    route = _route(field.basis, field.unresolved, sites, 1)
    return _weighted_sum(field, sites.arrays, shares, route=route)


@kernel()
def covariance(field: Field, X: Array) -> Array:
    """The joint covariance at the rows of X."""
    X = X.astype(float)
    roots = [field.root @ field.basis.features(X)]
    roots += [
        waves.features(X) * size(Sites((X,)))[None, :]
        for waves, size in field.unresolved.processes()
    ]
    return sum(root.T @ root for root in roots)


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
        unresolved = functools.partial(_unresolved_slope, field.unresolved, index=index)
        variance = variance + routes.choose(field.basis, sites).run(unresolved, sites, 1)[0]
    return mean, variance
