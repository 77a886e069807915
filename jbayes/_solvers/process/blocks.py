"""Rows in blocks, each of which is conditioned on some of the rows before it.

The product of those conditional densities is Vecchia's approximation to the evidence. Rows come in
random order, and then near ones together, so the first blocks span the data and the last are local.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

# A block has at most this many rows of its own.
_TARGETS = 32
# It is conditioned on at most this many earlier rows.
_GIVEN = 40
# This many of those come from a much sparser sample, and stand for the larger scales.
_DISTANT = 4
# Each sample of the rows is this many times the one before.
_GROWTH = 4


class Blocks(NamedTuple):
    """Row numbers, of shape (blocks, size). The given rows come first, and -1 pads the end."""

    rows: np.ndarray
    is_target: np.ndarray

    @classmethod
    def whole(cls, rows: np.ndarray) -> "Blocks":
        """One block, whose density is the exact evidence of those rows."""
        return cls(rows[None, :], np.ones((1, len(rows)), bool))

    @classmethod
    def among(cls, points: np.ndarray, most: int) -> "Blocks":
        """At most so many blocks, shared evenly among the scales. No row is a target twice."""
        pairs = list(_conditionals(points, most))
        rows = np.full((len(pairs), _GIVEN + _TARGETS), -1)
        is_target = np.zeros(rows.shape, bool)
        for block, (given, targets) in enumerate(pairs):
            rows[block, : len(given) + len(targets)] = np.r_[given, targets]
            is_target[block, len(given) : len(given) + len(targets)] = True
        return cls(rows, is_target)


def _leaves(points: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Some rows in compact groups of nearly equal size, by halving along the widest column."""
    if (count := -(-len(rows) // _TARGETS)) <= 1:
        return [rows]
    own = points[rows].round(9)  # so that rounding breaks no tie
    ranked = rows[np.argsort(own[:, np.ptp(own, axis=0).argmax()], kind="stable")]
    halves = np.split(ranked, [len(rows) * (count // 2) // count])
    return [leaf for half in halves for leaf in _leaves(points, half)]


def _conditionals(points: np.ndarray, most: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    order, sizes = np.random.default_rng(0).permutation(len(points)), [len(points)]
    while sizes[0] > _GIVEN + _TARGETS:
        sizes.insert(0, max(sizes[0] // _GROWTH, _GIVEN + _TARGETS))
    trees, done = [KDTree(points[order[:size]]) for size in sizes], np.zeros(len(points), bool)
    done[order[: sizes[0]]] = True
    yield order[:0], order[: sizes[0]]
    for level, ends in enumerate(itertools.pairwise(sizes), start=1):
        leaves = _leaves(points, order[slice(*ends)])
        share = min(max(most // (len(sizes) - level), 1), len(leaves))
        chosen, most = ((np.arange(share) + 0.5) * len(leaves) / share).astype(int), most - share
        for number, targets in enumerate(leaves):
            if number in chosen:
                yield _given(points[targets], order, trees[: level + 1], done), targets
            done[targets] = True


def _given(
    targets: np.ndarray, order: np.ndarray, trees: list[KDTree], done: np.ndarray
) -> np.ndarray:
    """The rows to condition some points on. The last tree has their sample, and each a sparser."""
    middle, (gaps, near) = targets.mean(axis=0), trees[-1].query(targets, _GIVEN)
    near = order[near.ravel()[np.argsort(gaps.round(9), axis=None, kind="stable")]]
    distant = order[trees[max(len(trees) - 3, 0)].query(middle, _DISTANT)[1]]
    given = np.r_[distant, near[done[near]], order[trees[-2].query(middle, _GIVEN)[1]]]
    return given[np.sort(np.unique(given, return_index=True)[1])][:_GIVEN]
