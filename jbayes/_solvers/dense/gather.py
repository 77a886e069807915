"""One pass over the rows, in bounded memory, for their sufficient statistics."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jbayes._runtime.blocks import reduce_blocks
from jbayes._runtime.chunks import reduce_chunks, reduce_in_lanes
from jbayes._runtime.device import on_cpu
from jbayes._runtime.kernel import kernel
from jbayes._runtime.mesh import local
from jbayes._runtime.padding import bucket, power_below
from jbayes._runtime.trees import Array
from jbayes._solvers.dense import direct, linear, tiling
from jbayes._solvers.dense.pairs import (
    Pair,
    folds_on_grids,
    grid_blocks,
    is_structured,
    pairs_of,
    point_blocks,
)
from jbayes._solvers.dense.rows import Cells, Errors, Rows, weigh
from jbayes._solvers.dense.summary import Summary, Totals
from jbayes._solvers.dense.triangles import compress, lower_blocks, weighted_product
from jbayes.basis._base import Basis, Sum, shape_of
from jbayes.basis._polynomial import is_linear
from jbayes.basis._sites import Factor, Form, Sites, accumulate

# Up to this many multiply-adds, n·M², structure saves less time than it takes to compile.
_SMALL_JOB = 2e7


class _Sums(NamedTuple):
    """What rows add to, before the Gram matrix is unfolded."""

    products: list[list[Array]]  # for each pair of blocks: one tensor, or a triangle's pieces
    projections: list[Array]  # Φᵀy for each block


class _Partial(NamedTuple):
    sums: _Sums
    squares: Array
    root: Array | None
    totals: Totals
    low: Array
    high: Array


def _is_triangle(pair: Pair) -> bool:
    return pair.is_square and isinstance(pair.first, Sum)


def _zeros(blocks: list[Basis]) -> _Sums:
    def shapes(pair: Pair) -> list[tuple[int, ...]]:
        if _is_triangle(pair):
            return [(a.stop - a.start, b.stop - b.start) for a, b in lower_blocks(pair.first.size)]
        return [pair.shape]

    products = [[jnp.zeros(shape) for shape in shapes(pair)] for pair in pairs_of(blocks)]
    return _Sums(products, [jnp.zeros(shape_of(block)) for block in blocks])


def _add(blocks: list[Basis], sums: _Sums, sites: Sites, weight: Array, y: Array) -> _Sums:
    def add(tensor: Array, factors: list[Factor], weight: Array) -> Array:
        if sites.layout is None:
            return accumulate(tensor, [factor.band for factor in factors], weight)
        _, transposed = jax.vjp(lambda tensor: sites.total([Form(tensor, factors)]), tensor)
        return tensor + transposed(weight.reshape(sites.shape))[0]

    def add_pair(pair: Pair, pieces: list[Array]) -> list[Array]:
        if not _is_triangle(pair):
            return [add(pieces[0], pair.factors(sites), weight)]
        features = sites.factor(pair.first).band.dense()
        product = linear.product if on_cpu() and is_linear(pair.first) else weighted_product
        return [
            piece + product(features[rows], weight, features[columns])
            for piece, (rows, columns) in zip(pieces, lower_blocks(len(features)), strict=True)
        ]

    pairs = zip(sums.projections, blocks, strict=True)
    projections = [add(total, sites.features(block), weight * y) for total, block in pairs]
    return _Sums(list(map(add_pair, pairs_of(blocks), sums.products)), projections)


def _root(basis: Basis, weight: Array, X: Array, y: Array) -> Array:
    def add(root: Array, weight: Array, X: Array, y: Array) -> Array:
        rows = jnp.concatenate([basis.features(X), y[None, :]]) * jnp.sqrt(weight)[None, :]
        return compress(root, rows.T)

    chunk, width = _root_chunk(basis), basis.size + 1
    start = jnp.zeros((width if len(y) > chunk else 0, width))
    return reduce_chunks(add, start, weight, X, y, chunk=chunk)


def _root_chunk(basis: Basis) -> int:
    # Each QR refactors the triangle so far, so a chunk must be several times as tall.
    return max(4096, 4 * power_below(basis.size))


def _ends(values: Array, used: Array) -> tuple[Array, ...]:
    """The least and the greatest used value down the first axis."""
    # XLA's reductions are scalar code on the CPU, so sixteen slices first meet element by element.
    size = -(-len(values) // 16) if len(values) > 64 else len(values)
    starts = [min(start, len(values) - size) for start in range(0, len(values), size)]

    def end(beats: Any, last: Any, beyond: float) -> Array:
        slices = (jnp.where(used[k : k + size], values[k : k + size], beyond) for k in starts)
        # `jnp.minimum` also looks for NaN, which takes five times as long to compile and to run.
        best = functools.reduce(lambda a, b: jnp.where(beats(a, b), a, b), slices)
        return last(jax.lax.stop_gradient(best), axis=0)

    return end(jnp.less, jnp.min, jnp.inf), end(jnp.greater, jnp.max, -jnp.inf)


def _blocks(basis: Basis, route: str) -> list[Basis]:
    if route == "grid":
        return grid_blocks(basis) or []
    return [Sum(basis.terms)] if route == "plain" else point_blocks(basis)


@kernel("route", "root", "chunk")
def _from_points(
    basis: Basis,
    offset: Array,
    noise: Array | None,
    arrays: tuple[Array, ...],
    *,
    route: str,
    root: bool,
    chunk: int,
) -> _Partial:
    weight, X, y, *std_error = arrays
    weight, y, totals = weigh(
        weight, y, offset, None if noise is None else Errors(std_error[0], noise)
    )
    X, blocks = X.astype(float), _blocks(basis, route)
    low, high = _ends(X, (weight > 0)[:, None])

    def add(sums: _Sums, weight: Array, X: Array, y: Array) -> _Sums:
        return _add(blocks, sums, Sites((X,)), weight, y)

    zeros = _zeros(blocks)
    lanes = tiling.lanes(min(chunk, len(y)), sum(zero.size for zero in jax.tree.leaves(zeros)))
    return _Partial(
        sums=reduce_in_lanes(add, zeros, weight, X, y, chunk=chunk, lanes=lanes),
        squares=(weight * y) @ y,
        root=_root(*jax.lax.stop_gradient((basis, weight, X, y))) if root else None,
        totals=totals,
        low=low,
        high=high,
    )


@kernel("order", shuffles=True)
def _from_grid(
    basis: Basis,
    offset: Array,
    errors: Errors | None,
    weight: Array,
    axes: tuple[Array, ...],
    y: Array,
    *,
    order: tuple[int, ...],
) -> Summary:
    weight, y, totals = weigh(weight, y, offset, errors)
    sites, blocks = Sites(axes, order), _blocks(basis, "grid")
    used, ends = (weight > 0).reshape(sites.shape), []
    for axis in map(order.index, range(len(order))):
        seen = used.any(axis=tuple(k for k in range(len(order)) if k != axis))
        ends.append(_ends(axes[axis], seen))
    sums = _add(blocks, _zeros(blocks), sites, weight, y)
    return _finish(
        basis,
        offset,
        _Partial(sums, (weight * y) @ y, None, totals, *jnp.array(ends).T),
        route="grid",
    )


@jax.jit
def _pool(parts: _Partial) -> _Partial:
    """What several sets of rows, stacked, add up to."""
    sums, squares, totals = jax.tree.map(
        lambda stack: stack.sum(axis=0), (parts.sums, parts.squares, parts.totals)
    )
    root = None if parts.root is None else compress(parts.root.reshape(-1, parts.root.shape[-1]))
    return _Partial(sums, squares, root, totals, parts.low.min(axis=0), parts.high.max(axis=0))


@kernel("route", shuffles=True)
def _finish(basis: Basis, offset: Array, partial: _Partial, *, route: str) -> Summary:
    sums, width, squares = partial.sums, basis.size + 1, partial.squares[None]
    lower, magnitudes = jnp.zeros((width, width)), []
    for pair, pieces in zip(pairs_of(_blocks(basis, route)), sums.products, strict=True):
        if _is_triangle(pair):
            block = jnp.zeros((pair.first.size,) * 2)
            for piece, place in zip(pieces, lower_blocks(len(block)), strict=True):
                block = block.at[place].set(piece)
            magnitudes.append(jnp.diag(block))
        else:
            block = pair.unfold(pieces[0])
            magnitudes += [pair.magnitude(pieces[0])] if pair.is_square else []
        lower = lower.at[pair.rows, pair.columns].set(block)
    lower = lower.at[-1].set(jnp.concatenate([*(p.ravel() for p in sums.projections), squares]))
    gram = jnp.where(jnp.tri(width, dtype=bool), lower, lower.T)
    magnitude = jax.lax.stop_gradient(jnp.concatenate([*magnitudes, squares]))
    return Summary(
        basis, offset, gram, partial.root, magnitude, partial.totals, partial.low, partial.high
    )


def root_is_cheap(rows: int, size: int) -> bool:
    """Whether a root of the Gram matrix costs little more than the matrix itself."""
    return rows * size**2 <= _SMALL_JOB or size <= 16 or 2 * rows <= size


def _at_points(
    rows: Rows, basis: Basis, offset: Array, errors: Errors | None, root: bool
) -> Summary:
    if direct.suits_rows(basis, rows, errors, root=root):
        return direct.gather(rows, basis, offset, errors, root=root)
    length = bucket(len(rows.y), 1 << 62)  # so that the route changes only when the block does
    route = "plain" if length * basis.size**2 <= _SMALL_JOB else "folded"
    dense = sum(term.size for term in basis.terms if route == "plain" or not is_structured(term))
    (chunk,), (block,) = tiling.for_rows(dense, basis.size)
    small = tiling.is_small(length, basis.size)
    read: Callable[..., _Partial] = functools.partial(
        _from_points.sized(small=small),
        basis,
        offset,
        errors and errors.noise,
        route=route,
        root=root,
        chunk=chunk,
    )
    # Large products and factorisations already use every core, and each thread holds an M × M sum.
    heavy = max(dense, basis.size * root) > 1500
    block = max(block, 2 * _root_chunk(basis)) if root else block
    partial = reduce_blocks(read, _pool, (*rows, *(errors or ())[:1]), block=block, heavy=heavy)
    return _finish.sized(small=small)(basis, offset, partial, route=route)


def gather(
    rows: Rows, basis: Basis, offset: Array, *, root: bool, errors: Errors | None = None
) -> Summary:
    """The statistics of [Φ, y - offset], with a root of their Gram matrix if asked.

    With `errors`, each row is weighted down by the share of its variance that is common noise.
    """
    if isinstance(rows.X, Cells) and not root and folds_on_grids(basis):
        arrays = rows.weight, rows.X.axes, rows.y
        summary = local(_from_grid(basis, offset, errors, *arrays, order=rows.X.order))
    else:
        summary = _at_points(rows.listed(), basis, offset, errors, root)
    return summary._replace(noise=errors and errors.noise)
