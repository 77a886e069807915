"""The mean and variance of the fitted function at points and on grids.

The variance has two routes. The folded one is fast but can cancel, so it estimates its own error
at every site. The sum of squares cannot cancel, and takes over any block where that is too large.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jbayes._foundation.blocks import map_blocks
from jbayes._foundation.chunks import map_chunks
from jbayes._foundation.kernel import kernel
from jbayes._foundation.precision import EPSILON, TOLERANCE
from jbayes._foundation.trees import Array, unless
from jbayes._gaussian import tiling
from jbayes._gaussian.belief import Belief
from jbayes._gaussian.pairs import (
    functions_per_axis,
    grid_blocks,
    is_structured,
    pairs_of,
    point_blocks,
    slack,
)
from jbayes._gaussian.triangles import squared_norms
from jbayes.basis._base import Basis, shape_of, spans
from jbayes.basis._sites import Form, Sites

Layout = tuple[int, ...] | None

# How many rounding errors the folded sum is allowed to collect.
_SAFETY = 32
# Variances below this are at the mercy of underflow on either route.
_NEGLIGIBLE = 1e-290
# Folding costs about as much as this many points by the sum of squares.
_FOLDING_COST = 256
# Past this many functions along an axis, the sum of squares by lines is the faster on a grid.
_WIDEST_FOLD = 2048


def _separates(basis: Basis, layout: Layout) -> bool:
    return layout is not None and len(layout) > 1 and grid_blocks(basis) is not None


def _blocks(basis: Basis, layout: Layout) -> list[Basis]:
    return (grid_blocks(basis) if _separates(basis, layout) else None) or point_blocks(basis)


def _sites(basis: Basis, axes: Sequence[Array], layout: Layout) -> Sites:
    """The sites as a grid if the basis separates, and otherwise as points."""
    sites = Sites(tuple(axis.astype(float) for axis in axes), layout)
    return sites if _separates(basis, layout) else Sites((sites.points(),))


def _linear_forms(blocks: Sequence[Basis], sites: Sites, weights: Array) -> list[Form]:
    """weights · φ. Leading axes of `weights` are kept."""
    return [
        Form(
            weights[..., place].reshape(*weights.shape[:-1], *shape_of(term)), sites.features(term)
        )
        for term, place in spans(blocks)
    ]


def _restored(variance: Array, belief: Belief, sites: Sites) -> Array:
    """`variance`, plus the prior's that the basis cannot express beyond the data."""
    for prior, term, _ in belief.model.parts:
        variance = prior.restore(variance, term, sites, belief.low, belief.high)
    return variance


@kernel("layout")
def _fold(basis: Basis, covariance: Array, *, layout: Layout) -> tuple[list[Array], list[Array]]:
    """The coefficients of φᵀSφ, and of the estimate of its rounding error."""
    blocks, variances = _blocks(basis, layout), jnp.diag(covariance)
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


@kernel("layout", "chunk")
def _folded(
    belief: Belief,
    folded: tuple[list[Array], list[Array]],
    noise: Array,
    axes: tuple[Array, ...],
    *,
    layout: Layout,
    chunk: tuple[int, ...],
) -> tuple[Array, Array, Array]:
    basis, remainder = belief.model.basis, belief.model.remainder()
    blocks = _blocks(basis, layout)

    def tile(axes: tuple[Array, ...]) -> tuple[Array, Array]:
        sites, shape = _sites(basis, axes, layout), tuple(map(len, axes))
        pairs = zip(folded[0], pairs_of(blocks), strict=True)
        forms = [Form(tensor, pair.factors(sites)) for tensor, pair in pairs]
        variance = sites.total([*forms, sites.constant(noise + remainder)])
        variance = _guarded(_restored(variance, belief, sites), blocks, sites, folded[1])
        mean = sites.total(_linear_forms(blocks, sites, belief.mean))
        return mean.reshape(shape), variance.reshape(shape)

    mean, variance = map_chunks(tile, axes, chunk=chunk, outputs=2)
    return mean, variance, variance.min() >= 0


def _squares_by_line(belief: Belief, blocks: list[Basis], sites: Sites) -> Array:
    """‖Wφ‖² on a grid. Along a line φ has few distinct factors, so QR shrinks W to their number."""
    roots, functions = sites.along_lines(_linear_forms(blocks, sites, belief.root))
    roots = jnp.moveaxis(roots, 0, -2)
    if min(roots.shape[-2], sites.shape[-1]) > 2 * roots.shape[-1]:
        roots = jnp.linalg.qr(roots, mode="r")
    return ((roots @ functions) ** 2).sum(axis=-2)


@kernel("layout", "chunk")
def _squares(
    belief: Belief, noise: Array, axes: tuple[Array, ...], *, layout: Layout, chunk: tuple[int, ...]
) -> tuple[Array, ...]:
    basis, remainder = belief.model.basis, belief.model.remainder()
    blocks = _blocks(basis, layout)

    def tile(axes: tuple[Array, ...]) -> tuple[Array, Array]:
        sites, shape = _sites(basis, axes, layout), tuple(map(len, axes))
        if sites.layout is None:
            features, triangular = sites.factor(basis).band.dense(), not belief.model.is_rotated
            mean, variance = (
                belief.mean @ features,
                squared_norms(belief.root, features, triangular=triangular),
            )
        else:
            mean = sites.total(_linear_forms(blocks, sites, belief.mean))
            variance = _squares_by_line(belief, blocks, sites)
        variance = _restored(variance + (noise + remainder), belief, sites)
        return mean.reshape(shape), variance.reshape(shape)

    return map_chunks(tile, axes, chunk=chunk, outputs=2)


@kernel("layout", "chunk")
def _mean(
    basis: Basis, weights: Array, axes: tuple[Array, ...], *, layout: Layout, chunk: tuple[int, ...]
) -> tuple[Array, ...]:
    def tile(axes: tuple[Array, ...]) -> tuple[Array]:
        sites = _sites(basis, axes, layout)
        blocks = basis.terms if sites.layout is None else _blocks(basis, layout)
        return (sites.total(_linear_forms(blocks, sites, weights)).reshape(tuple(map(len, axes))),)

    return map_chunks(tile, axes, chunk=chunk, outputs=1)


def _tiling(basis: Basis, sites: Sites, *, squares: bool) -> tiling.Tiling:
    if _separates(basis, sites.layout):
        grid = tiling.for_grid(sites.shape)
        lines = tiling.spread(16, sites.shape[:-1], 1)
        return grid._replace(chunk=(*lines, grid.block[-1])) if squares else grid
    dense = sum(term.size for term in basis.terms if squares or not is_structured(term))
    (chunk,), (block,) = tiling.for_rows(dense, basis.size)
    return tiling.Tiling(tiling.spread(chunk, sites.shape, 1), tiling.spread(block, sites.shape, 1))


def mean_at(basis: Basis, weights: Array, sites: Sites) -> Array:
    """weights · φ at every site."""
    chunk, block = _tiling(basis, sites, squares=False)
    small = tiling.is_small(math.prod(sites.shape), basis.size)
    mean = functools.partial(
        _mean.sized(small=small), basis, weights, layout=sites.layout, chunk=chunk
    )
    return map_blocks(mean, sites.axes, block=block, outputs=1)[0]


def _worth_folding(basis: Basis, sites: Sites) -> bool:
    if math.prod(sites.shape) <= _FOLDING_COST:
        return False
    if _separates(basis, sites.layout):
        return functions_per_axis(_blocks(basis, sites.layout)) <= _WIDEST_FOLD
    return any(map(is_structured, basis.terms))


def moments_at(belief: Belief, sites: Sites, noise: Array) -> tuple[Array, ...]:
    """The mean of the function at every site, and its variance plus `noise`."""
    basis, layout = belief.model.basis, sites.layout
    slow = _tiling(basis, sites, squares=True)
    small = tiling.is_small(math.prod(sites.shape), basis.size)
    squares = functools.partial(
        _squares.sized(small=small), belief, noise, layout=layout, chunk=slow.chunk
    )
    if not _worth_folding(basis, sites):
        return map_blocks(squares, sites.axes, block=slow.block, outputs=2)
    chunk, block = _tiling(basis, sites, squares=False)
    folded = _fold(basis, belief.covariance, layout=layout)

    def guarded(axes: tuple[Array, ...]) -> tuple[Array, ...]:
        mean, variance, trusted = _folded(belief, folded, noise, axes, layout=layout, chunk=chunk)
        return unless(trusted, (mean, variance), lambda: squares(axes))

    return map_blocks(guarded, sites.axes, block=block, outputs=2)
