"""One pass over the rows, in bounded memory, for their sufficient statistics."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jbayes._foundation.blocks import reduce_blocks
from jbayes._foundation.chunks import reduce_chunks
from jbayes._foundation.kernel import kernel
from jbayes._foundation.trees import Array
from jbayes._gaussian import tiling
from jbayes._gaussian.pairs import Pair, is_structured, pairs_of, point_blocks
from jbayes._gaussian.summary import Summary
from jbayes._gaussian.triangles import compress, lower_blocks
from jbayes.basis._base import Basis, Sum, shape_of
from jbayes.basis._sites import Sites, accumulate

# Up to this many multiply-adds, n·M², structure saves less time than it takes to compile.
_SMALL_JOB = 2e7


class Rows(NamedTuple):
    """Observations of one output. A row whose y is NaN is missing."""

    weight: Array  # (n,)
    X: Array  # (n, d)
    y: Array  # (n,)


class _Sums(NamedTuple):
    """What rows add to, before the Gram matrix is unfolded."""

    products: list[list[Array]]  # for each pair of blocks: one tensor, or a triangle's pieces
    projections: list[Array]  # Φᵀy for each block
    squares: Array


class _Partial(NamedTuple):
    sums: _Sums
    root: Array | None
    count: Array
    missing: Array
    low: Array
    high: Array


def _blocks(basis: Basis, plain: bool) -> list[Basis]:
    return [Sum(basis.terms)] if plain else point_blocks(basis)


def _is_triangle(pair: Pair) -> bool:
    return pair.is_square and not is_structured(pair.first)


def _zeros(blocks: list[Basis]) -> _Sums:
    def shapes(pair: Pair) -> list[tuple[int, ...]]:
        if _is_triangle(pair):
            return [(a.stop - a.start, b.stop - b.start) for a, b in lower_blocks(pair.first.size)]
        return [pair.shape]

    products = [[jnp.zeros(shape) for shape in shapes(pair)] for pair in pairs_of(blocks)]
    return _Sums(products, [jnp.zeros(shape_of(block)) for block in blocks], jnp.zeros(()))


def _add_rows(blocks: list[Basis], sums: _Sums, weight: Array, X: Array, y: Array) -> _Sums:
    sites = Sites((X,))

    def add(pair: Pair, pieces: list[Array]) -> list[Array]:
        if not _is_triangle(pair):
            return [accumulate(pieces[0], [f.band for f in pair.factors(sites)], weight)]
        features = sites.factor(pair.first).band.dense()
        return [
            piece + (features[rows] * weight[None, :]) @ features[columns].T
            for piece, (rows, columns) in zip(pieces, lower_blocks(len(features)), strict=True)
        ]

    projections = [
        accumulate(total, [f.band for f in sites.features(block)], weight * y)
        for block, total in zip(blocks, sums.projections, strict=True)
    ]
    products = list(map(add, pairs_of(blocks), sums.products))
    return _Sums(products, projections, sums.squares + (weight * y) @ y)


def _root(basis: Basis, weight: Array, X: Array, y: Array) -> Array:
    def add(root: Array, weight: Array, X: Array, y: Array) -> Array:
        rows = jnp.concatenate([basis.features(X), y[None, :]]) * jnp.sqrt(weight)[None, :]
        return compress(root, rows.T)

    chunk, width = _root_chunk(basis), basis.size + 1
    start = jnp.zeros((width if len(y) > chunk else 0, width))
    return reduce_chunks(add, start, weight, X, y, chunk=chunk)


def _root_chunk(basis: Basis) -> int:
    # Each QR refactors the triangle so far, so a chunk must be several times as tall.
    return max(4096, 1 << (2 * basis.size).bit_length())


@kernel("plain", "root", "chunk")
def _partial(
    basis: Basis, offset: Array, *rows: Array, plain: bool, root: bool, chunk: int
) -> _Partial:
    weight, X, y = (array.astype(float) for array in rows)
    absent = jnp.isnan(y)
    missing = (absent & (weight > 0)).sum().astype(float)
    # Under a trace a negative weight cannot be refused, so it spoils the result visibly.
    weight = jnp.where(weight < 0, jnp.nan, jnp.where(absent, 0, weight))
    y = jnp.where(absent, 0, y - offset)
    blocks, used = _blocks(basis, plain), (weight > 0)[:, None]
    return _Partial(
        sums=reduce_chunks(
            functools.partial(_add_rows, blocks), _zeros(blocks), weight, X, y, chunk=chunk
        ),
        root=_root(*jax.lax.stop_gradient((basis, weight, X, y))) if root else None,
        count=weight.sum(),
        missing=missing,
        low=jnp.where(used, X, jnp.inf).min(axis=0),
        high=jnp.where(used, X, -jnp.inf).max(axis=0),
    )


@jax.jit
def _join(a: _Partial, b: _Partial) -> _Partial:
    return _Partial(
        sums=jax.tree.map(jnp.add, a.sums, b.sums),
        root=None if a.root is None else compress(a.root, b.root),
        count=a.count + b.count,
        missing=a.missing + b.missing,
        low=jnp.minimum(a.low, b.low),
        high=jnp.maximum(a.high, b.high),
    )


@kernel("plain")
def _finish(basis: Basis, offset: Array, partial: _Partial, *, plain: bool) -> Summary:
    sums, width = partial.sums, basis.size + 1
    lower, magnitudes = jnp.zeros((width, width)), []
    for pair, pieces in zip(pairs_of(_blocks(basis, plain)), sums.products, strict=True):
        if _is_triangle(pair):
            block = jnp.zeros((pair.first.size,) * 2)
            for piece, place in zip(pieces, lower_blocks(len(block)), strict=True):
                block = block.at[place].set(piece)
            magnitudes.append(jnp.diag(block))
        else:
            block = pair.unfold(pieces[0])
            magnitudes += [pair.magnitude(pieces[0])] if pair.is_square else []
        lower = lower.at[pair.rows, pair.columns].set(block)
    lower = lower.at[-1].set(
        jnp.concatenate([*(p.ravel() for p in sums.projections), sums.squares[None]])
    )
    gram = jnp.where(jnp.tri(width, dtype=bool), lower, lower.T)
    magnitude = jax.lax.stop_gradient(jnp.concatenate([*magnitudes, sums.squares[None]]))
    return Summary(basis, offset, gram, partial.root, magnitude, *partial[2:])


def root_is_cheap(rows: int, size: int) -> bool:
    """Whether a root of the Gram matrix costs little more than the matrix itself."""
    return rows * size**2 <= _SMALL_JOB or size <= 16 or 2 * rows <= size


def gather(rows: Rows, basis: Basis, offset: Array, *, root: bool) -> Summary:
    """The statistics of [Φ, y - offset], with a root of their Gram matrix if asked."""
    plain = len(rows.y) * basis.size**2 <= _SMALL_JOB
    dense = sum(term.size for term in basis.terms if plain or not is_structured(term))
    (chunk,), (block,) = tiling.for_rows(dense, basis.size)
    if root:
        block = max(block, 2 * _root_chunk(basis))
    small = tiling.is_small(len(rows.y), basis.size)
    read = functools.partial(
        _partial.sized(small=small), basis, offset, plain=plain, root=root, chunk=chunk
    )
    # Large products and factorisations already use every core, and each thread holds an M × M sum.
    threads = {"threads": 1} if max(dense, basis.size * root) > 1500 else {}
    partial = reduce_blocks(read, _join, *rows, block=block, **threads)
    return _finish.sized(small=small)(basis, offset, partial, plain=plain)
