"""The multifrontal Cholesky factorisation, its solves, and its selected inverse.

A front is a dense matrix [[A, Bᵀ], [B, C]]. With A = LLᵀ and W = BL⁻ᵀ, it hands C - WWᵀ to its
parent. The factor keeps W and L⁻ᵀ. The inverse Z comes from Takahashi's recurrence, from the root
down: with the gain G = -WL⁻¹, and Z known on the border, the rest is ZG and L⁻ᵀL⁻¹ + GᵀZG.
Both go through a front one column of tiles at a time.
"""

import contextlib
import itertools
import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, namespace
from jbayes._solvers.lattice import tiles
from jbayes._solvers.lattice.capacity import at_hand, joined, unpadded
from jbayes._solvers.lattice.schedule import Batch, Schedule, in_order

# Right-hand sides go through in blocks of this many, so that one solve is compiled.
BLOCK = 24

# The variance that the recurrence gives the right-hand side's unknown. Its covariances are then
# proportional to the solution, and those of the other unknowns do not change by a digit.
_FAINT = 2.0**-300

# Work arrays that are not in use. Memory that has been touched before is several times quicker.
_IDLE: list[jax.Array] = []

Factor = list[jax.Array]  # pages of tiles


class Plan(NamedTuple):
    """How to factorise the matrices of one pattern."""

    schedule: Schedule
    entries: int
    size: int
    padded_values: int  # the length to which the entries and a right-hand side are padded
    padded_size: int


@kernel("length")
def _extended(first: Array, *, length: int) -> jax.Array:
    """Some tiles and then zeros, in an array that an operation may overwrite."""
    return jnp.pad(first, ((0, length - len(first)), (0, 0), (0, 0)))


def _take_work(plan: Plan) -> jax.Array:
    """An array to work in, which begins with the constant tiles that `schedule` expects."""
    side, length = plan.schedule.side, plan.schedule.work
    constants = jax.device_put(np.multiply.outer([1, -1, _FAINT], np.eye(side)))
    with contextlib.suppress(IndexError):
        while True:  # those that do not suit are let go
            work = _IDLE.pop()
            if work.shape == (length, side, side) and work.devices() == constants.devices():
                return work
    return _extended(constants, length=length)


def _new_page(schedule: Schedule) -> jax.Array:
    return _extended(np.zeros((0, schedule.side, schedule.side)), length=schedule.page)


def _eliminate(
    batch: Batch, values: Array, pages: Factor, work: jax.Array, logs: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Fill in the pages for a batch and those below it. The rest is as in `tiles.cholesky`."""
    work = tiles.enter(tiles.clear(work, steps=batch.clear), values, steps=batch.entries)
    for child in batch.children:
        work, logs = _eliminate(child, values, pages, work, logs)
        work = tiles.transfer(work, steps=child.to_parents)
    for column in batch.columns:
        work, logs = tiles.cholesky((work, logs), steps=column.cholesky)
        pages[column.page] = tiles.divide(pages[column.page], work, steps=column.divide)
        work = tiles.update(work, pages[column.page], steps=column.update)
    return work, logs


def factorise(plan: Plan, values: Array, vector: Array) -> tuple[Factor, np.ndarray]:
    """The factor of a matrix, and its log determinant: NaN unless it is positive definite.

    `selected_inverse` will solve for the `vector`.
    """
    schedule, values = plan.schedule, joined([values, vector], plan.padded_values)
    pages = [_new_page(schedule) for _ in range(schedule.pages)]
    logs = jax.device_put(np.zeros((tiles.tiles_at_once(schedule.side), schedule.side)))
    work, logs = _eliminate(schedule.root, values, pages, _take_work(plan), logs)
    _IDLE.append(work)
    return pages, np.asarray(2 * np.asarray(logs).sum())


def _invert(
    batch: Batch, factor: Factor, found: jax.Array, work: jax.Array, gains: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Find the inverse at the entries of a batch and of those below it."""
    work = tiles.transfer(tiles.clear(work, steps=batch.clear), steps=batch.from_parents)
    for column in reversed(batch.columns):
        gains = tiles.gain(gains, factor[column.page], steps=column.gain)
        work = tiles.multiply(work, gains, steps=column.multiply)
        work = tiles.multiply_transposed(work, gains, steps=column.multiply_transposed)
    found = tiles.collect(found, work, steps=batch.entries)
    for child in batch.children:
        found, work, gains = _invert(child, factor, found, work, gains)
    return found, work, gains


def selected_inverse(plan: Plan, factor: Factor) -> tuple[Array, Array]:
    """The inverse of the matrix at its entries, 0 at those left out; and the solution."""
    schedule, empty = plan.schedule, joined([np.zeros(0)], plan.padded_values)
    found, work, _ = _invert(schedule.root, factor, empty, _take_work(plan), _new_page(schedule))
    _IDLE.append(work)
    # The right-hand side was halved like any other entry off the diagonal.
    solution = at_hand(found)[plan.entries : plan.entries + plan.size] * (-2 / _FAINT)
    return unpadded(found, plan.entries), solution


def _substitute(
    operation: tiles.Operation[jax.Array], order: int, plan: Plan, factor: Factor, vectors: Array
) -> Array:
    """Substitution for each column of `vectors`, in the order of elimination times ±1."""
    by_page = itertools.groupby(in_order(plan.schedule.root), operator.attrgetter("page"))
    tables = [(page, np.concatenate([one.substitute for one in own])) for page, own in by_page]
    vectors = at_hand(vectors)
    found = [vectors[:, :0]]  # in case there are no columns
    for start in range(0, vectors.shape[1], BLOCK):
        some = vectors[:, start : start + BLOCK]
        block = joined([some], plan.padded_size, BLOCK)
        for page, steps in tables[::order]:
            block = operation(block, factor[page], steps=steps[::order])
        found.append(at_hand(block)[: len(some), : some.shape[1]])
    return found[1] if len(found) == 2 else namespace(*found).concatenate(found, axis=1)


def whiten(plan: Plan, factor: Factor, vectors: Array) -> Array:
    """L⁻¹ times each column, where the matrix is LLᵀ."""
    return _substitute(tiles.forward, 1, plan, factor, vectors)


def colour(plan: Plan, factor: Factor, vectors: Array) -> Array:
    """L⁻ᵀ times each column. Standard normal columns get the matrix's inverse as covariance."""
    return _substitute(tiles.backward, -1, plan, factor, vectors)


def solve(plan: Plan, factor: Factor, vectors: Array) -> Array:
    """The inverse of the matrix times each column."""
    return colour(plan, factor, whiten(plan, factor, vectors))


def compilations(plan: Plan, *, whitens: bool) -> list[Callable[[], None]]:
    """Jobs that compile the operations of `factorise`, `selected_inverse` and perhaps `whiten`."""
    (root, side, *_), column = plan.schedule, plan.schedule.root.columns[0]
    work, page, values, vectors, logs = (
        jax.ShapeDtypeStruct(shape, np.float64)
        for shape in (
            (plan.schedule.work, side, side),
            (plan.schedule.page, side, side),
            (plan.padded_values,),
            (plan.padded_size, BLOCK),
            (tiles.tiles_at_once(side), side),
        )
    )
    jobs = [
        partial(tiles.clear.compile, work, steps=root.clear),
        partial(tiles.enter.compile, work, values, steps=root.entries),
        partial(tiles.collect.compile, values, work, steps=root.entries),
        partial(tiles.transfer.compile, work, steps=root.from_parents),
        partial(tiles.cholesky.compile, (work, logs), steps=column.cholesky),
        partial(tiles.divide.compile, page, work, steps=column.divide),
        partial(tiles.update.compile, work, page, steps=column.update),
        partial(tiles.gain.compile, page, page, steps=column.gain),
        partial(tiles.multiply.compile, work, page, steps=column.multiply),
        partial(tiles.multiply_transposed.compile, work, page, steps=column.multiply_transposed),
        partial(tiles.forward.compile, vectors, page, steps=column.substitute),
    ]
    return [*jobs] if whitens else [*jobs[:-1]]
