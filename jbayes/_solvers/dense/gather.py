"""One pass over the rows, in bounded memory, for their sufficient statistics."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jbayes._data.rows import Cells, Rows
from jbayes._runtime.backend import put, stop_gradient, xp
from jbayes._runtime.blocks import reduce_blocks
from jbayes._runtime.chunks import reduce_chunks, reduce_in_lanes
from jbayes._runtime.kernel import kernel
from jbayes._runtime.mesh import local
from jbayes._runtime.once import runs_once
from jbayes._runtime.padding import bucket, power_below
from jbayes._runtime.shards import worth_sharing
from jbayes._runtime.trees import Array, in_trace
from jbayes._solvers.dense import tiling
from jbayes._solvers.dense.pairs import (
    Pair,
    folds_on_grids,
    grid_blocks,
    is_structured,
    pairs_of,
    point_blocks,
)
from jbayes._solvers.dense.summary import Summary, Totals, weigh
from jbayes._solvers.dense.triangles import compress, lower_blocks
from jbayes.basis._base import Basis, Sum, shape_of
from jbayes.basis._sine import Sine
from jbayes.basis._sites import Factor, Form, Sites, accumulate

# Up to this many multiply-adds, n·M², structure saves less time than it takes to compile.
_SMALL_JOB = 2e7
# A pass that runs once is left to NumPy if it holds at most this many values of features.
_ENTRIES_ONCE = 1 << 23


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

    products = [[xp.zeros(shape) for shape in shapes(pair)] for pair in pairs_of(blocks)]
    return _Sums(products, [xp.zeros(shape_of(block)) for block in blocks])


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
        return [
            piece + (features[rows] * weight[None, :]) @ features[columns].T
            for piece, (rows, columns) in zip(pieces, lower_blocks(len(features)), strict=True)
        ]

    pairs = zip(sums.projections, blocks, strict=True)
    projections = [add(total, sites.features(block), weight * y) for total, block in pairs]
    return _Sums(list(map(add_pair, pairs_of(blocks), sums.products)), projections)


def root_of_rows(basis: Basis, weight: Array, X: Array, y: Array) -> Array:
    """A matrix with the Gram matrix of the weighted [Φ, y], and no taller than wide."""

    def add(root: Array, weight: Array, X: Array, y: Array) -> Array:
        rows = xp.concatenate([basis.features(X), y[None, :]]) * xp.sqrt(weight)[None, :]
        return compress(root, rows.T)

    chunk, width = _root_chunk(basis), basis.size + 1
    start = xp.zeros((width if len(y) > chunk else 0, width))
    return reduce_chunks(add, start, weight, X, y, chunk=chunk)


def _root_chunk(basis: Basis) -> int:
    # Each QR refactors the triangle so far, so a chunk must be several times as tall.
    return max(4096, 4 * power_below(basis.size))


def ends(values: Array, used: Array) -> tuple[Array, ...]:
    """The least and the greatest used value down the first axis."""
    # XLA's reductions are scalar code on the CPU, so sixteen slices first meet element by element.
    size = -(-len(values) // 16) if len(values) > 64 and in_trace() else len(values)
    starts = [min(start, len(values) - size) for start in range(0, len(values), size)]

    def end(beats: Any, last: Any, beyond: float) -> Array:
        slices = (xp.where(used[k : k + size], values[k : k + size], beyond) for k in starts)
        # `jnp.minimum` also looks for NaN, which takes five times as long to compile and to run.
        best = functools.reduce(lambda a, b: xp.where(beats(a, b), a, b), slices)
        return last(stop_gradient(best), axis=0)

    return end(xp.less, xp.min, xp.inf), end(xp.greater, xp.max, -xp.inf)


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
    rows = Rows(*arrays)
    weight, y, totals = weigh(rows, offset, noise)
    X, blocks = rows.X.astype(float), _blocks(basis, route)
    low, high = ends(X, (weight > 0)[:, None])

    def add(sums: _Sums, weight: Array, X: Array, y: Array) -> _Sums:
        return _add(blocks, sums, Sites((X,)), weight, y)

    zeros = _zeros(blocks)
    lanes = tiling.lanes(min(chunk, len(y)), sum(zero.size for zero in jax.tree.leaves(zeros)))
    return _Partial(
        sums=reduce_in_lanes(add, zeros, weight, X, y, chunk=chunk, lanes=lanes),
        squares=(weight * y) @ y,
        root=root_of_rows(*stop_gradient((basis, weight, X, y))) if root else None,
        totals=totals,
        low=low,
        high=high,
    )


@kernel(shuffles=True)
def _from_grid(basis: Basis, offset: Array, noise: Array | None, rows: Rows) -> Summary:
    weight, y, totals = weigh(rows, offset, noise)
    axes, order = rows.X.axes, rows.X.order
    sites, blocks = Sites(axes, order), _blocks(basis, "grid")
    used, corners = (weight > 0).reshape(sites.shape), []
    for axis in map(order.index, range(len(order))):
        seen = xp.any(used, axis=tuple(k for k in range(len(order)) if k != axis))
        corners.append(ends(axes[axis], seen))
    sums = _add(blocks, _zeros(blocks), sites, weight, y)
    return _finish(
        basis,
        offset,
        _Partial(sums, (weight * y) @ y, None, totals, *xp.array(corners).T),
        route="grid",
    )


@kernel()
def _pool(parts: _Partial) -> _Partial:
    """What several sets of rows, stacked, add up to."""
    sums, squares, totals = jax.tree.map(
        lambda stack: stack.sum(axis=0), (parts.sums, parts.squares, parts.totals)
    )
    root = None if parts.root is None else compress(parts.root.reshape(-1, parts.root.shape[-1]))
    return _Partial(sums, squares, root, totals, parts.low.min(axis=0), parts.high.max(axis=0))


@kernel("route", mode="numpy", shuffles=True)
def _finish(basis: Basis, offset: Array, partial: _Partial, *, route: str) -> Summary:
    sums, squares = partial.sums, partial.squares[None]
    pairs, below, magnitudes = pairs_of(_blocks(basis, route)), {}, []
    for pair, pieces in zip(pairs, sums.products, strict=True):
        if _is_triangle(pair):
            block = xp.zeros((pair.first.size,) * 2)
            for piece, place in zip(pieces, lower_blocks(len(block)), strict=True):
                block = put(block, place, piece)
            block = xp.where(xp.tri(len(block), dtype=bool), block, block.T)
            magnitudes.append(xp.diag(block))
        else:
            block = pair.unfold(pieces[0])
            magnitudes += [pair.magnitude(pieces[0])] if pair.is_square else []
        below[pair.rows.start, pair.columns.start] = block
    starts = [pair.rows.start for pair in pairs if pair.is_square]
    for start, projection in zip(starts, sums.projections, strict=True):
        below[basis.size, start] = projection.reshape(1, -1)
    below[basis.size, basis.size], starts = squares[None], [*starts, basis.size]
    gram = xp.block([[below[i, j] if j <= i else below[j, i].T for j in starts] for i in starts])
    magnitude = stop_gradient(xp.concatenate([*magnitudes, squares]))
    return Summary(
        basis, offset, gram, partial.root, magnitude, partial.totals, partial.low, partial.high
    )


def root_is_cheap(rows: int, size: int) -> bool:
    """Whether a root of the Gram matrix costs little more than the matrix itself."""
    return rows * size**2 <= _SMALL_JOB or size <= 16 or 2 * rows <= size


def _folds_on_numpy(basis: Basis, rows: int) -> bool:
    """Whether a pass runs once, and NumPy can fold it in less time than compiling would take."""
    if not (runs_once() and basis.takes_numpy):
        return False
    width = 0
    for term in basis.terms:
        if is_structured(term) and not all(isinstance(f, Sine) for f in term.factors):
            return False
        *narrow, widest = sorted(2 * factor.size for factor in term.factors)
        width += widest + math.prod(narrow) if is_structured(term) else term.size
    return rows * width <= _ENTRIES_ONCE


def _at_points(rows: Rows, basis: Basis, offset: Array, noise: Array | None, root: bool) -> Summary:
    length = bucket(len(rows.y), 1 << 62)  # so that the route changes only when the block does
    mode = basis.mode_for(length)
    route = "plain" if mode == "numpy" or length * basis.size**2 <= _SMALL_JOB else "folded"
    mode = "numpy" if not root and _folds_on_numpy(basis, len(rows.y)) else mode
    dense = sum(term.size for term in basis.terms if route == "plain" or not is_structured(term))
    (chunk,), (block,) = tiling.for_rows(dense, basis.size)
    read: Callable[..., _Partial] = functools.partial(
        _from_points.using(mode), basis, offset, noise, route=route, root=root, chunk=chunk
    )
    arrays = tuple(jax.tree.leaves(rows))
    if mode == "numpy" and not worth_sharing(len(rows.y), *arrays):
        return _finish(basis, offset, read(arrays), route=route)
    # Large products and factorisations already use every core, and each thread holds an M × M sum.
    heavy = max(dense, basis.size * root) > 1500
    block = max(block, 2 * _root_chunk(basis)) if root else block
    partial = reduce_blocks(read, _pool, arrays, block=block, heavy=heavy)
    return _finish(basis, offset, partial, route=route)


def gather(
    rows: Rows, basis: Basis, offset: Array, *, root: bool, noise: Array | None = None
) -> Summary:
    """The statistics of [Φ, y - offset], with a root of their Gram matrix if asked.

    Known errors are used only if `noise` gives the variance that they add to. Each row is then
    weighted by the share of its variance that is noise.
    """
    if noise is None or rows.error_variance is None:
        rows, noise = rows._replace(error_variance=None), None
    if isinstance(rows.X, Cells) and not root and folds_on_grids(basis):
        summary = local(_from_grid(basis, offset, noise, rows))
    else:
        summary = _at_points(rows.listed(), basis, offset, noise, root)
    return summary._replace(noise=noise)
