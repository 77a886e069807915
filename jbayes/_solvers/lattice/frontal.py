"""The multifrontal Cholesky factorisation, its solves, and its selected inverse.

Each depth of the dissection is one batch of dense fronts [[A, Bᵀ], [B, C]]. With A = LLᵀ and
W = BL⁻ᵀ, a front hands C - WWᵀ to its parent. The reverse sweep is Takahashi's recurrence.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.device import on_cpu
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array
from jbayes._solvers.lattice.dissection import Level, Plan

# Indexing with no checks, for places that are right by construction.
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
# Right-hand sides go through in blocks of this many, so that a plan compiles one solve.
BLOCK = 24
# A GPU's batched Cholesky is slower than a loop over this few fronts.
_FEW = 8

# The variance that the reverse sweep gives the right-hand side's unknown. Its covariances are then
# that times minus the solution, and those of the others do not change by a digit.
_FAINT = 2.0**-300


class Fronts(NamedTuple):
    """The factor at one depth."""

    inverse: Array  # L⁻¹: (fronts, s, s)
    coupling: Array  # W: (fronts, b, s)


Factor = tuple[Fronts, ...]


def _at(array: Array, *places: Array) -> Array:
    return array.at[places].get(**IN_BOUNDS)


def _pick(matrices: Array, which: Array, rows: Array, columns: Array) -> Array:
    """Some rows and columns of some matrices."""
    return _at(matrices, which[:, None, None], rows[:, :, None], columns[:, None, :])


def _inherited(level: Level, updates: Array, rows: slice, columns: slice) -> Array:
    """The sum of what the children hand to one block of each front."""
    count, children, _ = level.in_children.shape
    eldest, places = jnp.arange(count, dtype=np.int32) * children, level.in_children
    return sum(
        _pick(updates, eldest + k, places[:, k, rows], places[:, k, columns])
        for k in range(children)
    )


def _eliminate(panels: Array) -> Fronts:
    def one(panel: Array) -> Fronts:
        corner, side = jnp.split(panel.T, [len(panel)])
        lower = jax.lax.linalg.cholesky(corner, symmetrize_input=False)
        # Multiplying by the inverse would lose the digits that noiseless data needs.
        solve = functools.partial(jax.lax.linalg.triangular_solve, lower, lower=True)
        return Fronts(solve(jnp.eye(len(lower))), solve(side, transpose_a=True))

    if on_cpu() or not 1 < len(panels) <= _FEW:
        return jax.vmap(one)(panels)
    return jax.lax.map(one, panels)


def _assemble(level: Level, entries: Array, updates: Array | None) -> tuple[Array, Array]:
    """[A, Bᵀ], with only the upper half of A; and C."""
    (count, width), reach = level.pivots.shape, level.border.shape[1]
    panels, rests = jnp.zeros((count, width, width + reach)), jnp.zeros(())
    if updates is not None:
        panels = _inherited(level, updates, slice(width), slice(None))
        rests = _inherited(level, updates, slice(width, None), slice(width, None))
    return panels.ravel().at[level.places].add(entries, **IN_BOUNDS).reshape(panels.shape), rests


@kernel(shuffles=True)
def factorise(plan: Plan, values: Array, vector: Array) -> tuple[Factor, Array]:
    """The factor of a matrix, and its log determinant: NaN unless it is positive definite.

    `selected_inverse` will solve for the `vector`.
    """
    listed = _at(jnp.concatenate([values / 2, vector, np.ones(1)]), plan.entries)
    ends = np.cumsum([len(level.places) for level in plan.levels])[:-1]
    factor, diagonals, updates = [], [], None
    for level, entries in zip(plan.levels, jnp.split(listed, ends), strict=True):
        panels, rests = _assemble(level, entries, updates)
        inverse, coupling = _eliminate(panels)
        # Left to itself, XLA would store what each child hands on, and subtract at the next depth.
        updates = jax.lax.optimization_barrier(rests - coupling @ coupling.mT)
        factor.append(Fronts(inverse, coupling))
        diagonals.append(inverse.reshape(len(inverse), -1)[:, :: inverse.shape[1] + 1].ravel())
    return tuple(factor), -2 * jnp.log(jnp.concatenate(diagonals)).sum()


@kernel("count", shuffles=True)
def selected_inverse(plan: Plan, factor: Factor, *, count: int) -> tuple[Array, Array]:
    """The inverse of the matrix at its `count` entries, 0 at those left out; and the solution."""
    found, parents = [jnp.zeros(1)], jnp.diag(np.array([_FAINT, 0]))[None]
    for level, (inverse, coupling) in zip(plan.levels[::-1], factor[::-1], strict=True):
        parent = jnp.arange(len(inverse), dtype=np.int32) // (len(inverse) // len(parents))
        rests, gain = _pick(parents, parent, level.in_parent, level.in_parent), coupling @ inverse
        side = -(gain.mT @ rests)
        panels = jnp.concatenate([inverse.mT @ inverse - side @ gain, side], axis=2)
        parents = jnp.concatenate([panels, jnp.concatenate([side.mT, rests], axis=2)], axis=1)
        # Left to itself, XLA would keep every panel to the end.
        parents, own = jax.lax.optimization_barrier((parents, _at(panels.ravel(), level.places)))
        found.append(own)
    entries = _at(jnp.concatenate(found[::-1]), plan.listed)
    return entries[:count], entries[count:] / -_FAINT


def _rows(vectors: Array, unknowns: Array) -> Array:
    return vectors.at[unknowns].get(mode="fill", fill_value=0)


@kernel(shuffles=True)
def _forward(plan: Plan, factor: Factor, vectors: Array) -> Array:
    for level, (inverse, coupling) in zip(plan.levels, factor, strict=True):
        solved = inverse @ _rows(vectors, level.pivots)
        vectors = vectors.at[level.pivots].set(solved, mode="drop")
        vectors = vectors.at[level.border].add(-coupling @ solved, mode="drop")
    return vectors


@kernel(shuffles=True)
def _backward(plan: Plan, factor: Factor, vectors: Array) -> Array:
    for level, (inverse, coupling) in zip(plan.levels[::-1], factor[::-1], strict=True):
        rest = _rows(vectors, level.pivots).mT - _rows(vectors, level.border).mT @ coupling
        vectors = vectors.at[level.pivots].set((rest @ inverse).mT, mode="drop")
    return vectors


def compilations(plan: Plan, size: int, entries: int, *, whitens: bool) -> list[Callable[[], None]]:
    """Jobs that compile `factorise`, `selected_inverse` and perhaps `whiten`, side by side."""

    def array(*shape: int) -> Array:
        return jax.ShapeDtypeStruct(shape, np.float64)

    shapes = ((*level.pivots.shape, level.border.shape[1]) for level in plan.levels)
    factor = tuple(Fronts(array(count, s, s), array(count, b, s)) for count, s, b in shapes)
    jobs: list[Callable[[], None]] = [
        functools.partial(factorise.compile, plan, array(entries), array(size)),
        functools.partial(selected_inverse.compile, plan, factor, count=entries),
    ]
    if whitens:
        jobs.append(functools.partial(_forward.compile, plan, factor, array(size, BLOCK)))
    return jobs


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
