"""Nested dissection from geometry: the order of elimination, worked out once on the host.

The region is cut in halves, and those again. Unknowns that straddle a cut separate its two sides,
so they are eliminated after both. Each box gives a dense front: its own unknowns, the pivots, and
the later ones that they touch, its border. The fronts of one depth are padded to one shape.

A matrix is given by its quadratic form, xᵀAx = Σₑ values[e] · x[rows[e]] · x[columns[e]].
A right-hand side rides along as the row of one more unknown, which is never eliminated.
"""

import math
from typing import NamedTuple

import numpy as np

from jbayes._runtime.trees import Array

Shape = tuple[int, ...]


class Level(NamedTuple):
    """The fronts of one depth. Each border ends in padding, which stands for absent unknowns."""

    pivots: Array  # (fronts, s): unknowns, and numbers past the last for padding
    border: Array  # (fronts, b): the same
    in_children: Array  # (fronts, children, s + b): places in the border of each child
    in_parent: Array  # (fronts, b): places in the parent's front
    places: Array  # of this depth's entries, in the upper part of a flattened (fronts, s, s + b)


class Plan(NamedTuple):
    """The entries are the matrix's, then the right-hand side's, then a 1 for padded pivots."""

    levels: tuple[Level, ...]  # from the leaves to the root
    entries: Array  # those of each level in turn. One on the diagonal is listed twice
    listed: Array  # where each entry comes in that list, or its length if it is left out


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


def _ranks(groups: np.ndarray, count: int) -> tuple[np.ndarray, int]:
    """The place of each item within its group, for sorted groups; and the largest group's size."""
    sizes = np.bincount(groups, minlength=count)
    return np.arange(len(groups)) - (sizes.cumsum() - sizes)[groups], int(sizes.max())


def _table(shape: Shape, fill: int, places: tuple[np.ndarray, ...], values: Array) -> np.ndarray:
    table = np.full(shape, fill, np.int32)
    table[places] = values
    return table


class _Tree(NamedTuple):
    """Where each unknown is eliminated."""

    depth: np.ndarray
    front: np.ndarray

    def level(
        self, depth: int, count: int, entries: tuple[np.ndarray, ...], below: Level | None
    ) -> tuple[Level, Level | None]:
        """The `count` fronts of one depth, and those below with their places in them filled in."""
        size, (early, late) = len(self.depth), entries
        own = np.flatnonzero(self.depth == depth)
        own = own[np.argsort(self.front[own], kind="stable")]
        slot = np.zeros(size, np.int64)
        slot[own], width = _ranks(self.front[own], count)

        passed = np.zeros((count, 0), int) if below is None else below.border
        child, spot = np.nonzero(passed < size)
        children = len(passed) // count
        fronts = np.r_[self.front[early], child // children]
        unknowns = np.r_[late, passed[child, spot]]
        outer = self.depth[unknowns] < depth
        keys, which = np.unique(fronts[outer] * size + unknowns[outer], return_inverse=True)
        ranks, reach = _ranks(keys // size, count)
        row = slot[unknowns]
        row[outer] = width + ranks[which]

        mine, theirs, height = row[: len(late)], row[len(late) :], width + reach + 1
        upper, lower = np.minimum(mine, slot[early]), np.maximum(mine, slot[early])
        family = (child // children, child % children, theirs)
        pivots = _table((count, width), size, (self.front[own], slot[own]), own)
        unused = np.flatnonzero(pivots == size)
        places = (self.front[early] * width + upper) * height + lower
        level = Level(
            pivots=pivots,
            border=_table((count, reach + 1), size, (keys // size, ranks), keys % size),
            in_children=_table((count, children, height), passed.shape[1] - 1, family, spot),
            in_parent=np.arange(reach + 1, dtype=np.int32)[None],
            places=np.r_[places, unused * height + unused % width].astype(np.int32),
        )
        in_parent = _table(passed.shape, height - 1, (child, spot), theirs)
        return level, below and below._replace(in_parent=in_parent)


def dissect(
    first: np.ndarray,
    last: np.ndarray,
    cells: Shape,
    rows: np.ndarray,
    columns: np.ndarray,
    *,
    leaf: float,
    cuts_at_once: int,
) -> Plan:
    """The plan for a matrix with the given entries; those with a negative row are left out.

    Along each axis of a region of `cells`, unknown i covers the cells `first[axis, i]` to
    `last[axis, i]`. No entry may join two unknowns that have a cell between them which neither
    covers. Boxes are cut until no side is longer than `leaf`.
    """
    splits, size = _splits(cells, leaf, cuts_at_once), first.shape[1]
    depth, front = _owners(first, last, cells, splits)
    tree = _Tree(np.r_[depth, -1].astype(np.int8), np.r_[front, 0])
    rows = np.concatenate([rows, np.full(size, size)], dtype=np.int32)
    columns = np.concatenate([columns, np.arange(size)], dtype=np.int32)
    swap = tree.depth[rows] > tree.depth[columns]
    early, late = np.where(swap, rows, columns), np.where(swap, columns, rows)
    depths, levels, lists = np.where(rows < 0, -1, tree.depth[early]), list[Level](), []
    for k in reversed(range(len(splits) + 1)):
        chosen, count = np.flatnonzero(depths == k), math.prod(map(math.prod, splits[:k]))
        chosen = np.r_[chosen, chosen[rows[chosen] == columns[chosen]]]
        level, below = tree.level(
            k, count, (early[chosen], late[chosen]), levels.pop() if levels else None
        )
        levels += [level] if below is None else [below, level]
        lists += [chosen, np.full(len(level.places) - len(chosen), len(rows))]
    entries = np.concatenate(lists, dtype=np.int32)
    listed = _table(
        (len(rows) + 1,), len(entries), (entries,), np.arange(len(entries), dtype=np.int32)
    )
    return Plan(tuple(levels), entries, listed[:-1])
