"""The continuous ranked probability score of any distribution, from its tail areas.

CRPS(y) is the integral of F(x)² below y, and of (1 - F(x))² above it.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

# The integral is split at y and at the quantiles of these probabilities, so each piece is smooth.
_SPLITS = (1e-7, 1e-4, 0.005, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995, 1 - 1e-4, 1 - 1e-7)
# A piece of a continuous distribution has this many points of Gauss and Legendre's rule.
_POINTS = 6
# A piece of a distribution of counts is summed in at most this many runs of equal length.
_RUNS = 24

Rule = Iterator[tuple[np.ndarray, np.ndarray]]


def _over_reals(low: np.ndarray, high: np.ndarray) -> Rule:
    for node, weight in zip(*np.polynomial.legendre.leggauss(_POINTS), strict=True):
        yield low + (high - low) * (node + 1) / 2, (high - low) * weight / 2


def _over_counts(low: np.ndarray, high: np.ndarray) -> Rule:
    """The middle count of each run, and the length of the piece that the run covers."""
    first = np.floor(low)
    length = 2 * np.ceil(((high - first) / _RUNS - 1) / 2).clip(0) + 1
    for run in range(_RUNS):
        start = first + run * length
        ends = np.clip([start, start + length], low, high)
        if (ends[1] > ends[0]).any():
            yield np.floor(ends.mean(axis=0)), ends[1] - ends[0]


def ranked_score(cells: Any, value: np.ndarray, *, discrete: bool) -> np.ndarray:
    """The CRPS of some distributions that have `quantile` and `tail`, at a value for each."""
    quantiles = [cells.quantile(np.full(len(value), p)) for p in _SPLITS]
    finite = np.where(np.isfinite(value), value, quantiles[0])
    total = np.zeros(len(value))
    for low, high in itertools.pairwise(np.sort([*quantiles, finite], axis=0)):
        for x, weight in (_over_counts if discrete else _over_reals)(low, high):
            total += weight * (cells.tail(x, False) - (low >= finite)) ** 2
    return np.where(np.isfinite(value), total, np.abs(value) + total)
