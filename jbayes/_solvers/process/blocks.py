"""Rows in blocks, each of which is conditioned on some of the rows before it.

The product of those conditional densities is Vecchia's approximation to the evidence. Rows come in
random order, and then near ones together, so the first blocks span the data and the last are local.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from jbayes._solvers.process.neighbours import Search, common_root, first_distinct
from jbayes.prior._process import Process

# A block has at most this many rows of its own.
_TARGETS = 32
# It is conditioned on at most this many earlier rows.
_GIVEN = 40
# This many of those come from a much sparser sample, and stand for the larger scales.
_DISTANT = 4
# Under several metrics, they are among this many neighbours of each row under each.
_DEPTH = 12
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
        trees = functools.cache(lambda size: KDTree(points[_shuffled(len(points))[:size]]))
        return cls._of(_conditionals(points, most, functools.partial(_nearest, points, trees)))

    @classmethod
    def under(cls, process: Process, place: np.ndarray, most: int, times: int) -> "Blocks":
        """The same with the neighbours under each component in turn, in blocks `times` as large."""
        order = _shuffled(len(place))
        search = functools.cache(lambda size: Search(process, place[order[:size]]))

        def near(targets: np.ndarray, sizes: list[int]) -> np.ndarray:
            return search(sizes[-1]).in_turn(place[None, targets], _DEPTH)[0]

        return cls._of(_conditionals(place @ common_root(process, place), most, near, times))

    @classmethod
    def _of(cls, pairs: list[tuple[np.ndarray, np.ndarray]]) -> "Blocks":
        rows = np.full((len(pairs), max(len(given) + len(own) for given, own in pairs)), -1)
        is_target = np.zeros(rows.shape, bool)
        for block, (given, targets) in enumerate(pairs):
            rows[block, : len(given) + len(targets)] = np.r_[given, targets]
            is_target[block, len(given) : len(given) + len(targets)] = True
        return cls(rows, is_target)


def _leaves(points: np.ndarray, rows: np.ndarray, most: int) -> list[np.ndarray]:
    """Some rows in compact groups of nearly equal size, by halving along the widest column."""
    if (count := -(-len(rows) // most)) <= 1:
        return [rows]
    own = points[rows].round(9)  # so that rounding breaks no tie
    ranked = rows[np.argsort(own[:, np.ptp(own, axis=0).argmax()], kind="stable")]
    halves = np.split(ranked, [len(rows) * (count // 2) // count])
    return [leaf for half in halves for leaf in _leaves(points, half, most)]


@functools.lru_cache(2)
def _shuffled(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)


def _conditionals(
    points: np.ndarray,
    most: int,
    near: Callable[[np.ndarray, list[int]], np.ndarray],
    times: int = 1,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The given rows and the targets of each block.

    `near` lists places in the random order, best first, from the sizes of the samples so far.
    """
    order, sizes, size = _shuffled(len(points)), [len(points)], times * (_GIVEN + _TARGETS)
    while sizes[0] > size:
        sizes.insert(0, max(sizes[0] // _GROWTH, size))
    pairs, done = [(order[:0], order[: sizes[0]])], np.zeros(len(points), bool)
    done[order[: sizes[0]]] = True
    for level, ends in enumerate(itertools.pairwise(sizes), start=1):
        leaves = _leaves(points, order[slice(*ends)], times * _TARGETS)
        share = min(max(most // (len(sizes) - level), 1), len(leaves))
        chosen, most = ((np.arange(share) + 0.5) * len(leaves) / share).astype(int), most - share
        for number, targets in enumerate(leaves):
            if number in chosen:
                listed = order[near(targets, sizes[: level + 1])]
                given = first_distinct(listed[None, done[listed]], times * _GIVEN, -1)
                pairs.append((given[given >= 0], targets))
            done[targets] = True
    return pairs


def _nearest(
    points: np.ndarray, trees: Callable[[int], KDTree], targets: np.ndarray, sizes: list[int]
) -> np.ndarray:
    """A few from a sparse sample, then the nearest in the latest, then more of the one before."""
    middle, (gaps, near) = (
        points[targets].mean(axis=0),
        trees(sizes[-1]).query(points[targets], _GIVEN),
    )
    distant = trees(sizes[max(len(sizes) - 3, 0)]).query(middle, _DISTANT)[1]
    near = near.ravel()[np.argsort(gaps.round(9), axis=None, kind="stable")]
    return np.r_[distant, near, trees(sizes[-2]).query(middle, _GIVEN)[1]]
