"""Nested dissection from geometry: the order of elimination, worked out once on the host.

The region is cut in halves, and those again. Unknowns that straddle a cut separate its two sides,
so they are eliminated after both. Each box gives a dense front: its own unknowns, the pivots, and
the later ones that they touch, its border. The fronts of one depth are padded to one shape.

A matrix is given by its quadratic form, xᵀAx = Σₑ values[e] · x[rows[e]] · x[columns[e]].
"""

import math
from typing import NamedTuple

import numpy as np

from jbayes._foundation.trees import Array

Shape = tuple[int, ...]


class Level(NamedTuple):
    """The fronts of one depth. Padding points one past the end of whatever it indexes."""

    pivots: Array  # (fronts, s): unknowns
    unused: Array  # (fronts, s): which pivots are padding
    border: Array  # (fronts, b): unknowns
    in_children: Array  # (fronts, children, s + b): places in the border of each child
    in_parent: Array  # (fronts, b): places in the parent's front
    entries: Array  # those of the matrix that lie in the pivots' columns
    places: Array  # where they go in a flattened (fronts, s + b, s) array


# From the leaves to the root.
Plan = tuple[Level, ...]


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
        size, (numbers, early, late) = len(self.depth), entries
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

        mine, theirs, height = row[: len(late)], row[len(late) :], width + reach
        family = (child // children, child % children, theirs)
        pivots = _table((count, width), size, (self.front[own], slot[own]), own)
        level = Level(
            pivots=pivots,
            unused=pivots == size,
            border=_table((count, reach), size, (keys // size, ranks), keys % size),
            in_children=_table((count, children, height), passed.shape[1], family, spot),
            in_parent=np.zeros((count, reach), np.int32),
            entries=numbers.astype(np.int32),
            places=((self.front[early] * height + mine) * width + slot[early]).astype(np.int32),
        )
        in_parent = _table(passed.shape, height, (child, spot), theirs)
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
    splits = _splits(cells, leaf, cuts_at_once)
    tree = _Tree(*_owners(first, last, cells, splits))
    numbers = np.flatnonzero(rows >= 0)
    rows, columns = rows[numbers], columns[numbers]
    swap = tree.depth[rows] > tree.depth[columns]
    early, late = np.where(swap, rows, columns), np.where(swap, columns, rows)
    depths, levels = tree.depth.astype(np.int8)[early], list[Level]()
    for depth in reversed(range(len(splits) + 1)):
        chosen, count = np.flatnonzero(depths == depth), math.prod(map(math.prod, splits[:depth]))
        entries = numbers[chosen], early[chosen], late[chosen]
        level, below = tree.level(depth, count, entries, levels.pop() if levels else None)
        levels += [level] if below is None else [below, level]
    return tuple(levels)
