"""The mean and variance of the fitted function at points and on grids.

The variance has two routes. The folded one is fast but can cancel, so it estimates its own error
at every site. The sum of squares cannot cancel, and takes over any block where that is too large.
Float32 is tried first if it is asked for, under the same kind of guard.
"""

import functools
import math
from typing import NamedTuple

import jax

from jbayes._runtime import linalg
from jbayes._runtime.backend import cond, stop_gradient, xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.precision import EPSILON, TOLERANCE
from jbayes._runtime.trees import Array, in_trace, unless
from jbayes._solvers.dense import routes, single
from jbayes._solvers.dense.deflation import Deflation, as_matrix
from jbayes._solvers.dense.pairs import folds_on_grids, is_structured, pairs_of, slack
from jbayes._solvers.dense.routes import Route, linear_forms
from jbayes._solvers.dense.triangles import squared_norms
from jbayes._solvers.dense.unresolved import Unresolved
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
    root: Array | Deflation
    covariance: Array | None  # None beside a `Deflation`
    unresolved: Unresolved

    def formed(self) -> "Field":
        """The field with its root and covariance as matrices."""
        if not isinstance(self.root, Deflation):
            return self
        return self._replace(root=self.root.dense(), covariance=self.root.squared())


@kernel("route", shuffles=True)
def _fold(
    basis: Basis, covariance: Array | Deflation, *, route: Route
) -> tuple[list[Array], list[Array]]:
    """The coefficients of φᵀSφ, and of the estimate of its rounding error."""
    covariance = covariance.squared() if isinstance(covariance, Deflation) else covariance
    blocks, variances = route.blocks(basis), xp.diag(covariance)
    errors = [
        _SAFETY * EPSILON * slack(block) * variances[place].reshape(shape_of(block))
        for block, place in spans(blocks)
    ]
    return [pair.fold(covariance) for pair in pairs_of(blocks)], errors


def _is_accurate(variance: Array, blocks: list[Basis], sites: Sites, errors: list[Array]) -> Array:
    """Whether rounding has left the variance accurate at every site.

    Σᵢ Sᵢᵢ φᵢ² bounds the root sum of squares of the terms Sᵢⱼ φᵢ φⱼ, and their errors add in
    squares. Most tiles pass on a cruder bound that costs nothing for each site.
    """

    def site_by_site() -> Array:
        forms = []
        for block, tensor in zip(blocks, errors, strict=True):
            factors = [sites.evaluate(f, f.envelope) for f in block.factors]
            shared = tuple(k for k, factor in enumerate(factors) if factor.band.size == 1)
            forms.append(Form(tensor.sum(axis=shared, keepdims=True), factors))
        error = stop_gradient(Sites(sites.arrays, sites.layout).total(forms))
        return xp.all((error <= TOLERANCE * variance.astype(float) + _NEGLIGIBLE) & (variance >= 0))

    crude = sum(
        tensor.sum() * math.prod(sites.apply(f, f.highest_envelope) for f in block.factors)
        for block, tensor in zip(blocks, errors, strict=True)
    )
    passes = crude <= TOLERANCE * variance.min().astype(float)
    return cond(passes, lambda: passes, site_by_site)


@kernel("route")
def _folded(
    field: Field,
    folded: tuple[list[Array], list[Array]],
    noise: Array,
    arrays: tuple[Array, ...],
    *,
    route: Route,
) -> tuple[Array, ...]:
    blocks, everywhere = route.blocks(field.basis), noise + field.unresolved.remainder()

    def at(sites: Sites) -> tuple[Array, ...]:
        pairs = zip(folded[0], pairs_of(blocks), strict=True)
        forms = [Form(tensor, pair.factors(sites)) for tensor, pair in pairs]
        forms.append(sites.constant(everywhere))
        variance = field.unresolved.restore(sites.total(forms), sites)
        accurate = _is_accurate(variance, blocks, sites, folded[1])
        if isinstance(sites, single.SingleGrid):
            accurate &= sites.keeps(variance, forms)
        return sites.total(linear_forms(blocks, sites, field.mean)), variance, accurate

    return route.assemble(at, arrays, 2, checks=1)


def _squares_by_line(root: Array, blocks: list[Basis], sites: Sites) -> Array:
    """‖Wφ‖² on a grid. Along a line φ has few distinct factors, so QR shrinks W to their number."""
    roots, functions = sites.along_lines(linear_forms(blocks, sites, root))
    roots = xp.moveaxis(roots, 0, -2)
    if min(roots.shape[-2], sites.shape[-1]) > 2 * roots.shape[-1]:
        lines, qr = roots.reshape(-1, *roots.shape[-2:]), functools.partial(xp.linalg.qr, mode="r")
        shrunk = linalg.batched(qr, lines) if in_trace() else qr(lines)
        roots = shrunk.reshape(*roots.shape[:-2], *shrunk.shape[1:])
    return ((roots @ functions) ** 2).sum(axis=-2)


@kernel("route", "triangular")
def _squares(
    field: Field, noise: Array, arrays: tuple[Array, ...], *, route: Route, triangular: bool
) -> tuple[Array, ...]:
    blocks, everywhere = route.blocks(field.basis), noise + field.unresolved.remainder()

    def at(sites: Sites) -> tuple[Array, ...]:
        def whole(variance: Array) -> Array:
            return field.unresolved.restore(variance + everywhere, sites)

        if route.separable:
            mean = sites.total(linear_forms(blocks, sites, field.mean))
            return mean, whole(_squares_by_line(as_matrix(field.root), blocks, sites))
        features = sites.factor(field.basis).band.dense()
        mean = field.mean @ features
        if not route.single:
            return mean, whole(squared_norms(field.root, features, triangular=triangular))
        norms, error = single.rounded_norms(as_matrix(field.root), features, triangular=triangular)
        variance = whole(norms)
        return mean, variance, single.tolerates(variance, error)

    return route.assemble(at, arrays, 2, checks=int(route.single))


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


def _in_single(route: Route, sites: Sites, *, squares: bool = False) -> Route:
    """The route in float32, if that is asked for and a matrix product is most of its work."""
    suits = not route.separable if squares else route.on_axes(sites)
    return route._replace(single=True) if suits and sites.dtype == "float32" else route


def mean_at(basis: Basis, weights: Array, sites: Sites, name: str = "where") -> Array:
    """weights · φ at every site."""
    route = routes.choose(basis, sites)
    at = functools.partial(_mean.using(route.mode), basis, weights)
    route = (
        _in_single(route, sites) if sites.dtype == "float32" and single.holds(weights) else route
    )
    (mean,) = route.run(at, sites, 1)
    routes.require_finite_mean(mean, sites, route, name)
    return routes.masked(mean, sites)


def _worth_folding(basis: Basis, route: Route) -> bool:
    return folds_on_grids(basis) if route.separable else any(map(is_structured, basis.terms))


def _moments(
    field: Field,
    folded: tuple[list[Array], list[Array]] | None,
    noise: Array,
    arrays: tuple[Array, ...],
    *,
    route: Route,
    slow: Route,
    triangular: bool,
) -> tuple[Array, ...]:
    """The moments on one block: by `route`, or else by the first slower way that can be trusted."""
    if folded is None:
        run = _squares.using(route.mode)
        found = run(field, noise, arrays, route=route, triangular=triangular)
    else:
        found = _folded.using(route.mode)(field, folded, noise, arrays, route=route)
    again = functools.partial(_moments, field, slow=slow, triangular=triangular)

    def slower() -> tuple[Array, ...]:
        if not route.single:
            return again(None, noise, arrays, route=slow)
        wide = again(folded, noise, arrays, route=route._replace(single=False))
        return tuple(map(single.rounded, wide))

    return unless(found[2], found[:2], slower) if found[2:] else found


def field_moments(
    field: Field, sites: Sites, noise: Array, *, triangular: bool = False, exact: bool = False
) -> tuple[Array, ...]:
    """The mean of a field at every site, and its variance plus `noise`.

    `triangular` says that the root is; `exact` rules out the folded route.
    """
    route = slow = routes.choose(field.basis, sites, squares=True)
    covariance = field.root if field.covariance is None else field.covariance
    cost = _FOLDING_COST
    if isinstance(field.root, Deflation):  # whose covariance must first be formed
        cost = max(cost, len(field.root) // 2)
        if math.prod(sites.shape) <= cost:
            route = slow = routes.choose(field.basis, sites, squares=True, by_axes=False)
    folded, many = None, not exact and math.prod(sites.shape) > cost
    many &= route.separable or route.mode != "numpy"
    if many and _worth_folding(field.basis, fast := routes.choose(field.basis, sites)):
        route, bare = fast, fast._replace(chunk=(), block=())
        folded = _fold.using(fast.mode)(field.basis, covariance, route=bare)
    elif many and not in_trace():  # so that it travels once, and not with every block
        field = field._replace(root=jax.device_put(field.root))
    if folded is not None or not isinstance(field.root, Deflation):  # which would cancel in float32
        route = _in_single(route, sites, squares=folded is None)
    field = field._replace(covariance=None)
    at = functools.partial(_moments, field, folded, noise, slow=slow, triangular=triangular)
    results = route.run(at, sites, 2)
    if route.single:
        single.require_range(results[1])
    routes.require_finite_mean(results[0], sites, route, "where")
    return tuple(routes.masked(result, sites) for result in results)
