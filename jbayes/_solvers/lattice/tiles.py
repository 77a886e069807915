"""The operations on square tiles from which a sparse factorisation is put together.

Each takes an array to change, some arrays to read, and a table with a row for each item of work.
Which tiles meet which is all in the tables, so one compiled program serves every front of every
lattice. `work` holds the lower triangles of the fronts in progress, and a `page` holds tiles of
the factor.
"""

import functools
from collections.abc import Callable
from typing import Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.device import on_cpu
from jbayes._runtime.linalg import batched
from jbayes._runtime.options import JitWithOptions
from jbayes._runtime.trees import Array, in_trace

T = TypeVar("T")

# Pads a table. It lies beyond every array, so what is written there is dropped.
NOWHERE = np.iinfo(np.int32).max
# The most steps that one call takes. A longer table takes several calls.
_STEPS = 64
# XLA keeps to 256-bit vectors unless told.
_WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
# Vector instructions only slow down the reading of scattered numbers.
_SCALAR_CODE = {"xla_backend_optimization_level": 1}


def tiles_at_once(side: int) -> int:
    """The tiles of one step: enough to fill a core's cache, or an accelerator."""
    return (1 << 15 if on_cpu() else 1 << 19) // side**2


def in_steps(table: np.ndarray, items: int) -> np.ndarray:
    """A table with its rows in groups that are done at once: (steps, items, columns)."""
    padded = np.full((-(-len(table) // items) * items, table.shape[1]), NOWHERE, np.int32)
    padded[: len(table)] = table
    return padded.reshape(-1, items, table.shape[1])


class Operation(Generic[T]):
    """A function of a state, some arrays and one step's items, to be repeated over a table."""

    def __init__(self, function: Callable[..., T], cpu_options: dict[str, int]) -> None:
        def repeat(state: T, given: tuple[Array, ...], steps: Array, count: Array | int) -> T:
            def step(k: jax.Array, state: T) -> T:
                items = jax.lax.dynamic_index_in_dim(
                    steps, k, 0, False, allow_negative_indices=False
                )
                return function(state, *given, items)

            return jax.lax.fori_loop(0, count, step, state)

        repeat.__name__, repeat.__qualname__ = function.__name__, function.__qualname__
        self.__doc__, self._repeat = function.__doc__, repeat
        self._on_cpu = JitWithOptions(repeat, cpu_options, donate_argnums=0)
        self._elsewhere = JitWithOptions(repeat, {}, donate_argnums=0)

    def compile(self, state: object, *given: object, steps: np.ndarray) -> None:
        """Compile ahead of a call. The state and the arrays may be mere shapes."""
        table = np.empty((_STEPS, *steps.shape[1:]), np.int32)
        self._compiled.compile(state, given, table, np.int32(0))

    @property
    def _compiled(self) -> JitWithOptions:
        return self._on_cpu if on_cpu() else self._elsewhere

    def __call__(self, state: T, *given: Array, steps: np.ndarray) -> T:
        """The state after every step. The old state is overwritten."""
        if in_trace():  # only a loop of known length can be differentiated
            return self._repeat(state, given, steps, len(steps))
        for start in range(0, len(steps), _STEPS):
            some = steps[start : start + _STEPS]
            table = np.empty((_STEPS, *steps.shape[1:]), np.int32)
            table[: len(some)] = some
            state = self._compiled(state, given, table, np.int32(len(some)))
        return state


def _by_tile(function: Callable[..., T]) -> Operation[T]:
    """An operation on whole tiles."""
    return Operation(function, _WIDE_VECTORS)


def _by_element(function: Callable[..., T]) -> Operation[T]:
    """An operation on scattered numbers."""
    return Operation(function, _SCALAR_CODE)


def _get(array: jax.Array, *places: jax.Array) -> jax.Array:
    return array.at[places].get(mode="clip", wrap_negative_indices=False)


def _set(array: jax.Array, places: jax.Array, values: jax.Array) -> jax.Array:
    return array.at[places].set(values, mode="drop", wrap_negative_indices=False)


def _add(array: jax.Array, places: jax.Array, values: jax.Array) -> jax.Array:
    return array.at[places].add(values, mode="drop", wrap_negative_indices=False)


@_by_tile
def clear(work: jax.Array, items: jax.Array) -> jax.Array:
    """For (tile, first): zeros, but for ones on the diagonal from row `first` on."""
    tile, first = items.T
    row, column = (jax.lax.broadcasted_iota(np.int32, (1, *work.shape[1:]), k) for k in (1, 2))
    return _set(work, tile, ((row == column) & (row >= first[:, None, None])).astype(float))


@_by_element
def enter(work: jax.Array, values: jax.Array, items: jax.Array) -> jax.Array:
    """For (entry, place): add half the entry's value at that place of the flattened work."""
    entry, place = items.T
    return _add(work.ravel(), place, _get(values, entry) / 2).reshape(work.shape)


@_by_element
def collect(values: jax.Array, work: jax.Array, items: jax.Array) -> jax.Array:
    """For (entry, place): give the entry the value at that place of the flattened work."""
    entry, place = items.T
    return _set(values, entry, _get(work.ravel(), place))


@_by_element
def transfer(work: jax.Array, items: jax.Array) -> jax.Array:
    """For (tile, front, *rows, *columns): add those rows and columns of a front to the tile.

    A front is known by its first tile. A negative row or column gives zeros.
    """
    side, lines = work.shape[1], items[:, 2:]
    tile, within = lines >> (side.bit_length() - 1), lines & (side - 1)  # side is a power of two
    # A place in the work is the sum of a part from its row and a part from its column.
    parts = (items[:, 1:2] + (tile * (tile + 1) >> 1)) * side + within, tile * side**2 + within
    as_row, as_column = jax.lax.optimization_barrier((parts[0] * side, parts[1]))
    down, across = np.s_[:, :side, None], np.s_[:, None, side:]
    lower, upper = as_row[down] + as_column[across], as_column[down] + as_row[across]
    values = _get(work.ravel(), jnp.where(lines[down] >= lines[across], lower, upper))
    values = jnp.where((lines[down] | lines[across]) < 0, 0, values)
    # Without the barrier XLA would read while it writes, and so would first copy all the work.
    return _add(work, items[:, 0], jax.lax.optimization_barrier(values))


@_by_element
def cholesky(state: tuple[jax.Array, jax.Array], items: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For (tile,): replace LLᵀ by Lᵀ, and add the logarithms of L's diagonal to a total."""
    (work, total), tile = state, items[:, 0]
    factorise = functools.partial(jax.lax.linalg.cholesky, symmetrize_input=False)
    lower = batched(factorise, _get(work, tile))
    diagonal = lower.mT.reshape(len(tile), -1)[:, :: work.shape[1] + 1]
    logs = jnp.log(jnp.where(tile[:, None] == NOWHERE, 1, diagonal))
    return _set(work, tile, lower.mT), total + logs


@_by_element
def divide(page: jax.Array, work: jax.Array, items: jax.Array) -> jax.Array:
    """For (slot, tile, pivot): the tile times L⁻ᵀ, where the pivot holds Lᵀ."""

    def solve(pair: Array) -> jax.Array:
        # Multiplying by the inverse of L would lose the digits that noiseless data needs.
        return jax.lax.linalg.triangular_solve(pair[1].T, pair[0].T, left_side=True, lower=True).T

    return _set(page, items[:, 0], batched(solve, _get(work, items[:, 1:])))


@_by_tile
def update(work: jax.Array, page: jax.Array, items: jax.Array) -> jax.Array:
    """For (tile, a, b): subtract page[a] · page[b]ᵀ from the tile."""
    tile, a, b = items.T
    return _add(work, tile, -_get(page, a) @ _get(page, b).mT)


@_by_tile
def gain(gains: jax.Array, page: jax.Array, items: jax.Array) -> jax.Array:
    """For (slot, pivot): -page[slot] · page[pivot]ᵀ."""
    slot, pivot = items.T
    return _set(gains, slot, -_get(page, slot) @ _get(page, pivot).mT)


@_by_tile
def multiply(work: jax.Array, gains: jax.Array, items: jax.Array) -> jax.Array:
    """For (tile, a, b): add work[a] · gains[b] to the tile."""
    tile, a, b = items.T
    return _add(work, tile, _get(work, a) @ _get(gains, b))


@_by_tile
def multiply_transposed(work: jax.Array, gains: jax.Array, items: jax.Array) -> jax.Array:
    """For (tile, a, b): add work[a]ᵀ · gains[b] to the tile."""
    tile, a, b = items.T
    return _add(work, tile, _get(work, a).mT @ _get(gains, b))


def _substitute(vectors: jax.Array, page: jax.Array, items: jax.Array, back: bool) -> jax.Array:
    """A tile on the diagonal replaces its rows of the vectors, and any other subtracts."""
    side, tile = page.shape[1], _get(page, items[:, 0])
    rows, columns = items[:, 1 : 1 + side], items[:, 1 + side :]
    on_diagonal = rows[:, :1] == columns[:, :1]
    matrix = jnp.where(on_diagonal[:, :, None], tile.mT, -tile)
    source, target, matrix = (rows, columns, matrix.mT) if back else (columns, rows, matrix)
    known = vectors.at[source].get(mode="fill", fill_value=0, wrap_negative_indices=False)
    change = matrix @ known
    vectors = _set(vectors, jnp.where(on_diagonal, target, NOWHERE), change)
    return _add(vectors, jnp.where(on_diagonal, NOWHERE, target), change)


@_by_tile
def forward(vectors: jax.Array, page: jax.Array, items: jax.Array) -> jax.Array:
    """For (slot, *rows, *columns): a step of forward substitution, given a tile's unknowns."""
    return _substitute(vectors, page, items, False)


@_by_tile
def backward(vectors: jax.Array, page: jax.Array, items: jax.Array) -> jax.Array:
    """The transpose of `forward`."""
    return _substitute(vectors, page, items, True)
