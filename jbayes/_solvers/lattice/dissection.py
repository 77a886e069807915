"""Nested dissection from geometry: the order of elimination, worked out once on the host.

The region is cut into boxes, and those again. Unknowns that straddle a cut separate its two sides,
so they are eliminated after both. Each box gives a dense matrix, its front. The rows of a front are
the box's own unknowns, called pivots, and then the later unknowns that they touch, its border.

A matrix is given by its quadratic form, xᵀAx = Σₑ values[e] · x[rows[e]] · x[columns[e]].
"""

import math
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]

# Marks a row of a front that is only padding.
ABSENT = -1


class Level(NamedTuple):
    """The fronts of one depth. Their pivots and their borders are each padded to whole tiles."""

    members: np.ndarray  # (fronts, rows): the unknown of each row
    pivot_tiles: np.ndarray  # (fronts,): how many tiles the pivots span
    tiles: np.ndarray  # (fronts,): how many the pivots and the border span
    in_parent: np.ndarray  # (fronts, rows): for a row of the border, its row in the parent's front
    entries: np.ndarray  # (4, count): number, front, row and column, in order of front


def _splits(cells: Shape, leaf: float, cuts_at_once: int) -> list[Shape]:
    """Into how many parts each depth cuts each axis, from the root down."""
    sides, halved = np.array(cells, float), []
    while sides.max() > leaf:
        halved.append(int(sides.argmax()))
        sides[halved[-1]] /= 2
    # A short run goes to the root, whose front is the largest.
    ends = range(len(halved), 0, -cuts_at_once)[::-1]
    runs = [halved[max(end - cuts_at_once, 0) : end] for end in ends]
    return [tuple(2 ** run.count(axis) for axis in range(len(cells))) for run in runs]


def _owners(
    first: np.ndarray, last: np.ndarray, cells: Shape, splits: list[Shape]
) -> tuple[np.ndarray, np.ndarray]:
    """The depth and the number of the smallest box that holds each unknown clear of its cuts."""
    depth, front = np.zeros((2, first.shape[1]), np.int64)
    parts, inside = np.ones(len(cells), int), np.ones(first.shape[1], bool)
    for split in splits:
        parts, child = parts * split, front
        for axis, count in enumerate(parts):
            cuts = np.arange(1, count) * (cells[axis] + 1) // count - 1
            box = np.searchsorted(cuts, first[axis])
            inside &= box == np.searchsorted(cuts, last[axis], "right")
            child = child * split[axis] + box % split[axis]
        depth, front = depth + inside, np.where(inside, child, front)
    return depth, front


def _ranks(groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The place of each item within its group, for sorted groups; and the size of each group."""
    sizes = np.bincount(groups, minlength=count)
    return np.arange(len(groups)) - (sizes.cumsum() - sizes)[groups], sizes


class _Tree(NamedTuple):
    """The depth and the front of each unknown. Here they are numbered in order of elimination."""

    depth: np.ndarray
    front: np.ndarray

    def rows_in(
        self, depth: int, count: int, fronts: np.ndarray, touched: np.ndarray, side: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Lay out the fronts of a depth, given pairs of a front and an unknown that it touches.

        Returns their members, their pivot tiles, all their tiles, and the row of each pair.
        """
        size, own = len(self.depth), np.flatnonzero(self.depth == depth)
        slot = np.zeros(size, np.int32)
        slot[own], pivots = _ranks(self.front[own], count)
        outer = self.depth[touched] < depth
        keys = fronts[outer].astype(np.int64) * size + touched[outer]
        keys, which = np.unique(keys, return_inverse=True)
        ranks, border = _ranks(keys // size, count)
        pivot_tiles = -(-pivots // side)
        tiles, ranks = pivot_tiles - (-border // side), ranks + side * pivot_tiles[keys // size]
        members = np.full((count, side * tiles.max()), ABSENT, np.int32)
        members[self.front[own], slot[own]], members[keys // size, ranks] = own, keys % size
        rows = slot[touched]
        rows[outer] = ranks[which]
        return members, pivot_tiles, tiles, rows

    def level(
        self, depth: int, count: int, entries: np.ndarray, below: Level | None, side: int
    ) -> Level:
        """The fronts of one depth, for entries (number, earlier unknown, later unknown).

        This fills in `below.in_parent`.
        """
        number, early, late = entries
        passed = np.zeros((count, 0), int) if below is None else below.members
        child, spot = np.nonzero((passed != ABSENT) & (self.depth[passed] <= depth))
        front = self.front[early]
        fronts = np.r_[front, child // (len(passed) // count)]
        members, pivot_tiles, tiles, rows = self.rows_in(
            depth, count, fronts, np.r_[late, passed[child, spot]], side
        )
        if below is not None:
            below.in_parent[child, spot] = rows[len(late) :]
        placed = np.stack([number, front, rows[: len(late)], early - members[front, 0]])
        return Level(members, pivot_tiles, tiles, np.full_like(members, ABSENT), placed)


def dissect(
    first: np.ndarray,
    last: np.ndarray,
    cells: Shape,
    rows: np.ndarray,
    columns: np.ndarray,
    *,
    leaf: float,
    cuts_at_once: int,
    side: int,
) -> list[Level]:
    """The levels from the root down, for tiles of a `side`. Entries of negative row are left out.

    Along each axis of a region of `cells`, unknown i covers the cells `first[axis, i]` to
    `last[axis, i]`. No entry may join two unknowns that have a cell between them which neither
    covers. Boxes are cut until no side is longer than `leaf`.

    A right-hand side is the row of one more unknown, which is never eliminated. Its entries are
    numbered after those of the matrix.
    """
    splits, size = _splits(cells, leaf, cuts_at_once), first.shape[1]
    depth, front = _owners(first, last, cells, splits)
    depth, front = np.r_[depth, -1].astype(np.int8), np.r_[front, 0].astype(np.int32)
    order = np.lexsort((front, -depth)).astype(np.int32)
    tree, turn = _Tree(depth[order], front[order]), np.argsort(order).astype(np.int32)
    rows = np.concatenate([rows, np.full(size, size)], dtype=np.int32)
    columns = np.concatenate([columns, np.arange(size)], dtype=np.int32)
    number = np.flatnonzero(rows >= 0).astype(np.int32)
    # A matrix halves each entry between its two triangles, so one on the diagonal comes twice.
    number = np.r_[number, number[rows[number] == columns[number]]]
    ends = turn[rows[number]], turn[columns[number]]
    entries = np.stack([number, np.minimum(*ends), np.maximum(*ends)])
    entries = entries.take(np.argsort(entries[1], kind="stable"), axis=1)
    levels: list[Level] = []
    for k in reversed(range(len(splits) + 1)):
        bounds = np.array([(depth > k).sum(), (depth >= k).sum()], np.int32)
        own = entries[:, slice(*np.searchsorted(entries[1], bounds))]
        count, below = math.prod(map(math.prod, splits[:k])), levels[0] if levels else None
        levels.insert(0, tree.level(k, count, own, below, side))
    levels[0].in_parent[0, side * levels[0].pivot_tiles[0]] = 0  # the right-hand side's unknown
    unknown = np.r_[order, ABSENT].astype(np.int32)
    return [level._replace(members=unknown[level.members]) for level in levels]
