"""The mean and variance of the fitted function at points and on grids.

The variance has two routes. The folded one is fast but can cancel, so it estimates its own error
at every site. The sum of squares cannot cancel, and takes over any block where that is too large.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jbayes._foundation.kernel import kernel
from jbayes._foundation.precision import EPSILON, TOLERANCE
from jbayes._foundation.trees import Array, unless
from jbayes._gaussian import routes
from jbayes._gaussian.belief import Belief
from jbayes._gaussian.pairs import folds_on_grids, is_structured, pairs_of, slack
from jbayes._gaussian.routes import Route, linear_forms
from jbayes._gaussian.triangles import squared_norms
from jbayes._gaussian.unresolved import Unresolved
from jbayes.basis._base import Basis, shape_of, spans
from jbayes.basis._sites import Form, Sites

# How many rounding errors the folded sum is allowed to collect.
_SAFETY = 32
# Variances below this are at the mercy of underflow on either route.
_NEGLIGIBLE = 1e-290
# Folding costs about as much as this many points by the sum of squares.
_FOLDING_COST = 256


class Field(NamedTuple):
    """A Gaussian function: φᵀw, plus whatever its prior has that the basis cannot express."""

    basis: Basis
    mean: Array
    root: Array
    covariance: Array
    unresolved: Unresolved

    @classmethod
    def of(cls, belief: Belief) -> "Field":
        return cls(
            belief.model.basis, belief.mean, belief.root, belief.covariance, Unresolved.of(belief)
        )


@kernel("route", shuffles=True)
def _fold(basis: Basis, covariance: Array, *, route: Route) -> tuple[list[Array], list[Array]]:
    """The coefficients of φᵀSφ, and of the estimate of its rounding error."""
    blocks, variances = route.blocks(basis), jnp.diag(covariance)
    errors = [
        _SAFETY * EPSILON * slack(block) * variances[place].reshape(shape_of(block))
        for block, place in spans(blocks)
    ]
    return [pair.fold(covariance) for pair in pairs_of(blocks)], errors


def _guarded(variance: Array, blocks: list[Basis], sites: Sites, errors: list[Array]) -> Array:
    """`variance`, with -1 wherever rounding may have spoilt it.

    Σᵢ Sᵢᵢ φᵢ² bounds the root sum of squares of the terms Sᵢⱼ φᵢ φⱼ, and their errors add in
    squares. Most tiles pass on a cruder bound that costs nothing for each site.
    """

    def site_by_site() -> Array:
        forms = []
        for block, tensor in zip(blocks, errors, strict=True):
            factors = [sites.evaluate(f, f.envelope) for f in block.factors]
            shared = tuple(k for k, factor in enumerate(factors) if factor.band.size == 1)
            forms.append(Form(tensor.sum(axis=shared, keepdims=True), factors))
        error = jax.lax.stop_gradient(sites.total(forms))
        return jnp.where(error <= TOLERANCE * variance + _NEGLIGIBLE, variance, -1)

    crude = sum(
        tensor.sum() * math.prod(sites.apply(f, f.highest_envelope) for f in block.factors)
        for block, tensor in zip(blocks, errors, strict=True)
    )
    return jax.lax.cond(crude <= TOLERANCE * variance.min(), lambda: variance, site_by_site)


@kernel("route")
def _folded(
    field: Field,
    folded: tuple[list[Array], list[Array]],
    noise: Array,
    arrays: tuple[Array, ...],
    *,
    route: Route,
) -> tuple[Array, Array, Array]:
    blocks, everywhere = route.blocks(field.basis), noise + field.unresolved.remainder()

    def at(sites: Sites) -> tuple[Array, Array]:
        pairs = zip(folded[0], pairs_of(blocks), strict=True)
        forms = [Form(tensor, pair.factors(sites)) for tensor, pair in pairs]
        variance = field.unresolved.restore(
            sites.total([*forms, sites.constant(everywhere)]), sites
        )
        mean = sites.total(linear_forms(blocks, sites, field.mean))
        return mean, _guarded(variance, blocks, sites, folded[1])

    mean, variance = route.assemble(at, arrays, 2)
    return mean, variance, variance.min() >= 0


def _squares_by_line(root: Array, blocks: list[Basis], sites: Sites) -> Array:
    """‖Wφ‖² on a grid. Along a line φ has few distinct factors, so QR shrinks W to their number."""
    roots, functions = sites.along_lines(linear_forms(blocks, sites, root))
    roots = jnp.moveaxis(roots, 0, -2)
    if min(roots.shape[-2], sites.shape[-1]) > 2 * roots.shape[-1]:
        roots = jnp.linalg.qr(roots, mode="r")
    return ((roots @ functions) ** 2).sum(axis=-2)


@kernel("route", "triangular")
def _squares(
    field: Field, noise: Array, arrays: tuple[Array, ...], *, route: Route, triangular: bool
) -> tuple[Array, ...]:
    blocks, everywhere = route.blocks(field.basis), noise + field.unresolved.remainder()

    def at(sites: Sites) -> tuple[Array, Array]:
        if route.separable:
            mean = sites.total(linear_forms(blocks, sites, field.mean))
            variance = _squares_by_line(field.root, blocks, sites)
        else:
            features = sites.factor(field.basis).band.dense()
            mean, variance = (
                field.mean @ features,
                squared_norms(field.root, features, triangular=triangular),
            )
        return mean, field.unresolved.restore(variance + everywhere, sites)

    return route.assemble(at, arrays, 2)


def combination(basis: Basis, weights: Array, sites: Sites) -> Array:
    """weights · φ, inside a kernel."""
    blocks = (
        basis.terms if sites.layout is None else [p for t in basis.terms for p in t.by_column()]
    )
    return sites.total(linear_forms(blocks, sites, weights))


@kernel("route")
def _mean(
    basis: Basis, weights: Array, arrays: tuple[Array, ...], *, route: Route
) -> tuple[Array, ...]:
    return route.assemble(lambda sites: (combination(basis, weights, sites),), arrays, 1)


def mean_at(basis: Basis, weights: Array, sites: Sites, name: str = "where") -> Array:
    """weights · φ at every site."""
    route = routes.choose(basis, sites)
    (mean,) = route.run(functools.partial(_mean.sized(small=route.small), basis, weights), sites, 1)
    routes.require_finite_features(routes.masked(mean, sites, 0), name)
    return routes.masked(mean, sites)


def _worth_folding(basis: Basis, sites: Sites, route: Route) -> bool:
    return folds_on_grids(basis) if route.separable else any(map(is_structured, basis.terms))


def field_moments(
    field: Field, sites: Sites, noise: Array, *, triangular: bool = False, exact: bool = False
) -> tuple[Array, ...]:
    """The mean of a field at every site, and its variance plus `noise`.

    `triangular` says that the root is; `exact` rules out the folded route.
    """
    slow, squared = routes.choose(field.basis, sites, squares=True), []

    def squares(arrays: tuple[Array, ...], route: Route) -> tuple[Array, ...]:
        squared.append(True)
        return _squares.sized(small=slow.small)(
            field, noise, arrays, route=slow, triangular=triangular
        )

    def guarded(arrays: tuple[Array, ...], route: Route) -> tuple[Array, ...]:
        mean, variance, trusted = _folded(field, folded, noise, arrays, route=route)
        return unless(trusted, (mean, variance), lambda: squares(arrays, route))

    many = not exact and math.prod(sites.shape) > _FOLDING_COST
    if many and _worth_folding(field.basis, sites, fast := routes.choose(field.basis, sites)):
        folded = _fold(field.basis, field.covariance, route=fast._replace(chunk=(), block=()))
        results = fast.run(guarded, sites, 2)
    else:
        results = slow.run(squares, sites, 2)
    if squared:  # the guard trusts nothing that is not finite
        routes.require_finite_features(routes.masked(results[0], sites, 0), "where")
    return tuple(routes.masked(result, sites) for result in results)


def moments_at(belief: Belief, sites: Sites, noise: Array) -> tuple[Array, ...]:
    """The mean of the fitted function at every site, and its variance plus `noise`."""
    return field_moments(Field.of(belief), sites, noise, triangular=not belief.model.is_rotated)
