"""The tables that drive the operations of `tiles`, worked out once on the host.

Fronts are taken in batches, depth first, so that the work holds one batch of each depth at a time.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jbayes._runtime.device import on_cpu
from jbayes._runtime.padding import power_above
from jbayes._solvers.lattice.capacity import capacity
from jbayes._solvers.lattice.dissection import ABSENT, Level
from jbayes._solvers.lattice.tiles import NOWHERE, in_steps, tiles_at_once

# The work begins with these multiples of the identity. The last stands for the root's parent.
IDENTITY, MINUS_IDENTITY, ABOVE_ROOT = range(3)
# By whether it is on a CPU: the numbers in a batch of fronts. There they should fit the cache.
_BATCH = {True: 1 << 20, False: 1 << 25}
# A full page holds this many batches. From 32 MB up, glibc gives freed memory back at once.
_BATCHES_IN_A_PAGE = 5
# The work that a small lattice needs jumps with its size, but stays below this for each unknown.
_TILES_FOR_AN_UNKNOWN = 0.2
# By the side of a tile: beyond this many batches, the work grows smoothly with the size.
_BATCHES_IN_THE_WORK = {16: 4, 64: 8}


class Column(NamedTuple):
    """The k-th column of tiles in every front of a batch. Each table is named for its operation."""

    page: int  # which holds this part of the factor
    cholesky: np.ndarray
    divide: np.ndarray
    update: np.ndarray
    gain: np.ndarray
    multiply: np.ndarray
    multiply_transposed: np.ndarray
    substitute: np.ndarray  # for `forward` and `backward`


class Batch(NamedTuple):
    """Some fronts of one depth, and all the fronts below them."""

    clear: np.ndarray
    entries: np.ndarray  # for `enter` and `collect`
    children: list["Batch"]
    columns: list[Column]
    to_parents: np.ndarray  # for `transfer`
    from_parents: np.ndarray


class Schedule(NamedTuple):
    """The root's batch, and the lengths in tiles of the arrays that it needs."""

    root: Batch
    side: int  # of a tile
    work: int
    page: int
    pages: int


def _triangle(count: np.ndarray | int) -> np.ndarray:
    return np.asarray(count * (count + 1) // 2)


def _pairs(wanted: np.ndarray) -> tuple[np.ndarray, ...]:
    """Every (front, i, j) with i ≥ j, among the wanted rows of tiles: (fronts, rows)."""
    return np.nonzero(np.tril(wanted[:, :, None] & wanted[:, None, :]))


class _Fronts(NamedTuple):
    """A run of the fronts of a level, and the first tile of each in the work."""

    level: Level
    run: slice
    starts: np.ndarray
    side: int

    def steps(self, *columns: np.ndarray) -> np.ndarray:
        return in_steps(np.column_stack(columns), tiles_at_once(self.side))

    def tile(self, front: np.ndarray, i: np.ndarray | int, j: np.ndarray | int) -> np.ndarray:
        return self.starts[front] + _triangle(i) + j

    def by_tile(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(len(rows), rows.shape[1] // self.side, self.side)

    def spans(self) -> np.ndarray:
        """Whether each front reaches each row of tiles."""
        tiles = self.level.tiles[self.run]
        return np.arange(tiles.max()) < tiles[:, None]

    def clear(self) -> np.ndarray:
        """Each pivot that is only padding gets a 1."""
        front, i, j = _pairs(self.spans())
        real = (self.by_tile(self.level.members[self.run]) != ABSENT).sum(axis=2)
        is_pivot = (i == j) & (i < self.level.pivot_tiles[self.run][front])
        return self.steps(self.tile(front, i, j), np.where(is_pivot, real[front, i], self.side))

    def entries(self) -> np.ndarray:
        entries, side = self.level.entries, self.side
        own = np.searchsorted(entries[1], np.array([self.run.start, self.run.stop], np.int32))
        number, front, row, column = entries[:, slice(*own)]
        tile = self.tile(front - self.run.start, row // side, column // side)
        table = np.column_stack([number, (tile * side + row % side) * side + column % side])
        return in_steps(table, side * tiles_at_once(side))

    def transfer(self, targets: np.ndarray, sources: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Between fronts known by their first tiles. `rows` has the source's for each target's."""
        rows = self.by_tile(rows)
        front, i, j = _pairs((rows != ABSENT).any(axis=2))
        tile = targets[front] + _triangle(i) + j
        return self.steps(tile, sources[front], rows[front, i], rows[front, j])

    def transfers(self, parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """To the parents and from them, given the first tile of each front's parent."""
        in_parent = self.level.in_parent[self.run]
        front, row = np.nonzero(in_parent != ABSENT)
        height = (in_parent.max(initial=0) // self.side + 1) * self.side
        in_child = np.full((len(in_parent), height), ABSENT, np.int32)
        in_child[front, in_parent[front, row]] = row
        upward = self.transfer(parents, self.starts, in_child)
        return upward, self.transfer(self.starts, parents, in_parent)

    def remaining(self, k: int) -> np.ndarray:
        """The rows of tiles that the k-th column of the factor has in each front."""
        spans = self.spans() & (self.level.pivot_tiles[self.run] > k)[:, None]
        spans[:, :k] = False
        return spans

    def column(self, k: int, page: int, used: int) -> Column:
        """The k-th column, to be stored after the `used` slots of a page."""
        wanted = self.remaining(k)
        slots = used + wanted.cumsum().reshape(wanted.shape) - 1
        front, i = np.nonzero(wanted)
        slot, tile, pivot, top = (
            slots[wanted],
            self.tile(front, i, k),
            self.tile(front, k, k),
            i == k,
        )
        members = self.by_tile(self.level.members[self.run])
        unknowns = (
            np.where(part == ABSENT, NOWHERE, part) for part in members[front, [i, 0 * i + k]]
        )
        substitute = np.column_stack([slot, *unknowns])
        wanted[:, k] = False
        f, a, b = _pairs(wanted)
        rest, off = self.tile(f, a, b), a > b
        mirrored = self.steps(self.tile(f, b, k)[off], rest[off], slots[f, a][off])
        diagonal = self.steps(pivot, np.where(top, MINUS_IDENTITY, tile), slot)
        return Column(
            page,
            cholesky=self.steps(pivot[top]),
            divide=self.steps(slot, np.where(top, IDENTITY, tile), pivot),
            update=self.steps(rest, slots[f, a], slots[f, b]),
            gain=self.steps(slot, slots[front, k]),
            multiply=self.steps(self.tile(f, a, k), rest, slots[f, b]),
            multiply_transposed=np.concatenate([mirrored, diagonal]),
            substitute=np.concatenate([self.steps(substitute[top]), self.steps(substitute[~top])]),
        )


class _Planner:
    """Hands out places in the work and in the pages, in the order of elimination."""

    def __init__(self, levels: list[Level], side: int, padded_size: int) -> None:
        self.levels, self.side = levels, side
        self.most = _BATCH[on_cpu()] // side**2  # tiles in a batch
        self.usual = int(_TILES_FOR_AN_UNKNOWN * padded_size)
        # A page must hold a column of tiles of any batch.
        longest = max(max(min(one.tiles.sum(), self.most), one.tiles.max()) for one in levels)
        usual_page = min(self.usual // 2, _BATCHES_IN_A_PAGE * self.most)
        self.page_length = max(usual_page, power_above(int(longest)))
        self.work = self.page = self.used = 0

    def _runs(self, depth: int, start: int, stop: int) -> Iterator[slice]:
        """Some fronts of a depth, in runs that each make a batch."""
        ends, first = np.r_[0, _triangle(self.levels[depth].tiles[start:stop]).cumsum()], 0
        while first < stop - start:
            last = max(int(np.searchsorted(ends, ends[first] + self.most, "right")) - 1, first + 1)
            yield slice(start + first, start + last)
            first = last

    def _children(self, depth: int, fronts: _Fronts, free: int) -> Iterator[Batch]:
        if depth + 1 < len(self.levels):
            each, own = len(self.levels[depth + 1].tiles) // len(fronts.level.tiles), fronts.run
            for run in self._runs(depth + 1, each * own.start, each * own.stop):
                parents = fronts.starts[np.arange(run.start, run.stop) // each - own.start]
                yield self.batch(depth + 1, run, parents, free)

    def _column(self, fronts: _Fronts, k: int) -> Column:
        needed = int(fronts.remaining(k).sum())
        if self.used + needed > self.page_length:
            self.page, self.used = self.page + 1, 0
        self.used += needed
        return fronts.column(k, self.page, self.used - needed)

    def batch(self, depth: int, run: slice, parents: np.ndarray, free: int) -> Batch:
        """The batch of a run of fronts, which may use the work from tile `free` on."""
        level = self.levels[depth]
        starts = free + np.r_[0, _triangle(level.tiles[run]).cumsum()]
        fronts, free = _Fronts(level, run, starts[:-1], self.side), int(starts[-1])
        self.work = max(self.work, free)
        children = list(self._children(depth, fronts, free))
        columns = [self._column(fronts, k) for k in range(level.pivot_tiles[run].max())]
        return Batch(
            fronts.clear(), fronts.entries(), children, columns, *fronts.transfers(parents)
        )


def schedule(levels: list[Level], side: int, padded_size: int) -> Schedule:
    """The schedule for the levels of a dissection. Lattices of one padded size get like arrays."""
    planner = _Planner(levels, side, padded_size)
    root = planner.batch(0, slice(0, 1), np.array([ABOVE_ROOT]), ABOVE_ROOT + 1)
    usual = min(planner.usual, _BATCHES_IN_THE_WORK[side] * planner.most)
    work = capacity(("work", side), planner.work, usual)
    return Schedule(root, side, work, planner.page_length, planner.page + 1)


def in_order(batch: Batch) -> Iterator[Column]:
    """All the columns of a batch and of those below it, in the order of elimination."""
    return itertools.chain(*map(in_order, batch.children), batch.columns)
