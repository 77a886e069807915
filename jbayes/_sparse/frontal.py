"""The multifrontal Cholesky factorisation, its solves, and its selected inverse.

Each depth of the dissection is one batch of dense fronts [[A, Bᵀ], [B, C]]. With A = LLᵀ and
W = BL⁻ᵀ, a front hands C - WWᵀ to its parent. The reverse sweep is Takahashi's recurrence.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._foundation.device import on_cpu
from jbayes._foundation.kernel import kernel
from jbayes._foundation.trees import Array
from jbayes._sparse.dissection import Level, Plan

# Right-hand sides go through in blocks of this many, so that a plan compiles one solve.
BLOCK = 24
# A GPU's batched Cholesky is slower than a loop over this few fronts.
_FEW = 8


class Fronts(NamedTuple):
    """The factor at one depth."""

    inverse: Array  # L⁻¹: (fronts, s, s)
    coupling: Array  # W: (fronts, b, s)


Factor = tuple[Fronts, ...]


def _pick(matrices: Array, which: Array, rows: Array, columns: Array) -> Array:
    """Some rows and columns of some matrices, with zero wherever an index is past the end."""
    side = matrices.shape[1]
    if not side:
        return jnp.zeros((len(which), rows.shape[1], columns.shape[1]))
    kind = np.int32 if matrices.size < 2**31 - side**2 else np.int64
    starts = (which.astype(kind)[:, None] * side + rows.astype(kind)) * side
    places = starts[:, :, None] + columns.astype(kind)[:, None, :]
    found = matrices.ravel().at[places].get(mode="clip", wrap_negative_indices=False)
    return jnp.where((rows < side)[:, :, None] & (columns < side)[:, None, :], found, 0)


def _inherited(level: Level, updates: Array, rows: slice, columns: slice) -> Array:
    """The sum of what the children hand to one block of each front."""
    count, children, _ = level.in_children.shape
    eldest, places = jnp.arange(count) * children, level.in_children
    return sum(
        _pick(updates, eldest + k, places[:, k, rows], places[:, k, columns])
        for k in range(children)
    )


def _eliminate(corners: Array, sides: Array) -> Fronts:
    def one(corner: Array, side: Array) -> Fronts:
        lower = jax.lax.linalg.cholesky(corner, symmetrize_input=False)
        # Multiplying by the inverse would lose the digits that noiseless data needs.
        solve = functools.partial(jax.lax.linalg.triangular_solve, lower, lower=True)
        return Fronts(solve(jnp.eye(len(lower))), solve(side, transpose_a=True))

    if on_cpu() or not 1 < len(corners) <= _FEW:
        return jax.vmap(one)(corners, sides)
    return jax.lax.map(lambda front: one(*front), (corners, sides))


@kernel(shuffles=True)
def factorise(plan: Plan, values: Array) -> tuple[Factor, Array]:
    """The factor of a matrix, and its log determinant: NaN unless it is positive definite."""
    factor, log_determinant = [], jnp.zeros(())
    updates = jnp.zeros((len(plan[0].pivots), 0, 0))
    for level in plan:
        (count, width), reach = level.pivots.shape, level.border.shape[1]
        own, rest = slice(width), slice(width, None)
        halves = jnp.zeros(count * (width + reach) * width).at[level.places]
        panel = halves.add(values[level.entries] / 2).reshape(count, width + reach, width)
        padding = jnp.where(level.unused[:, None, :], jnp.eye(width)[None], 0)
        corner = panel[:, own] + panel[:, own].mT + padding
        inverse, coupling = _eliminate(
            corner + _inherited(level, updates, own, own),
            panel[:, rest] + _inherited(level, updates, rest, own),
        )
        updates = _inherited(level, updates, rest, rest) - coupling @ coupling.mT
        log_determinant -= 2 * jnp.log(jnp.diagonal(inverse, axis1=1, axis2=2)).sum()
        factor.append(Fronts(inverse, coupling))
    return tuple(factor), log_determinant


@kernel("count", shuffles=True)
def selected_inverse(plan: Plan, factor: Factor, *, count: int) -> Array:
    """The inverse of the matrix at each of its `count` entries, and 0 at those left out."""
    found, parents = [], jnp.zeros((1, 0, 0))
    for level, (inverse, coupling) in zip(plan[::-1], factor[::-1], strict=True):
        parent = jnp.arange(len(inverse)) // (len(inverse) // len(parents))
        outer, gain = _pick(parents, parent, level.in_parent, level.in_parent), coupling @ inverse
        side = -outer @ gain
        panel = jnp.concatenate([inverse.mT @ inverse - gain.mT @ side, side], axis=1)
        parents = jnp.concatenate([panel, jnp.concatenate([side.mT, outer], axis=1)], axis=2)
        found.append(panel.ravel()[level.places])
    entries = jnp.concatenate([level.entries for level in plan[::-1]])
    return jnp.zeros(count).at[entries].set(jnp.concatenate(found), unique_indices=True)


def _rows(vectors: Array, unknowns: Array) -> Array:
    return vectors.at[unknowns].get(mode="fill", fill_value=0)


@kernel(shuffles=True)
def _forward(plan: Plan, factor: Factor, vectors: Array) -> Array:
    for level, (inverse, coupling) in zip(plan, factor, strict=True):
        solved = inverse @ _rows(vectors, level.pivots)
        vectors = vectors.at[level.pivots].set(solved, mode="drop")
        vectors = vectors.at[level.border].add(-coupling @ solved, mode="drop")
    return vectors


@kernel(shuffles=True)
def _backward(plan: Plan, factor: Factor, vectors: Array) -> Array:
    for level, (inverse, coupling) in zip(plan[::-1], factor[::-1], strict=True):
        rest = _rows(vectors, level.pivots).mT - _rows(vectors, level.border).mT @ coupling
        vectors = vectors.at[level.pivots].set((rest @ inverse).mT, mode="drop")
    return vectors


def compilations(plan: Plan, size: int, entries: int) -> list[Callable[[], None]]:
    """Jobs that compile a plan's kernels, slowest first. They may run side by side."""

    def array(*shape: int) -> Array:
        return jax.ShapeDtypeStruct(shape, np.float64)

    shapes = ((*level.pivots.shape, level.border.shape[1]) for level in plan)
    factor = tuple(Fronts(array(count, s, s), array(count, b, s)) for count, s, b in shapes)
    return [
        functools.partial(factorise.compile, plan, array(entries)),
        functools.partial(selected_inverse.compile, plan, factor, count=entries),
        functools.partial(_forward.compile, plan, factor, array(size, BLOCK)),
        functools.partial(_backward.compile, plan, factor, array(size, BLOCK)),
    ]


def _in_blocks(sweep: Callable[..., Array], plan: Plan, factor: Factor, vectors: Array) -> Array:
    count = vectors.shape[1]
    if not count:
        return vectors
    blocks = [sweep(plan, factor, block) for block in _split(vectors)]
    return _join(blocks, count=count)


@kernel()
def _split(vectors: Array) -> list[Array]:
    padded = jnp.pad(vectors, ((0, 0), (0, -vectors.shape[1] % BLOCK)))
    return [padded[:, start : start + BLOCK] for start in range(0, padded.shape[1], BLOCK)]


@kernel("count")
def _join(blocks: list[Array], *, count: int) -> Array:
    return jnp.concatenate(blocks, axis=1)[:, :count]


def whiten(plan: Plan, factor: Factor, vectors: Array) -> Array:
    """L⁻¹ times each column, where the matrix is LLᵀ."""
    return _in_blocks(_forward, plan, factor, vectors)


def colour(plan: Plan, factor: Factor, vectors: Array) -> Array:
    """L⁻ᵀ times each column. Standard normal columns get the matrix's inverse as covariance."""
    return _in_blocks(_backward, plan, factor, vectors)


def solve(plan: Plan, factor: Factor, vectors: Array) -> Array:
    """The inverse of the matrix times each column."""
    return colour(plan, factor, whiten(plan, factor, vectors))
