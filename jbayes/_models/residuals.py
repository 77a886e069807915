"""What the spacing of the rows, and the pattern of their residuals, say about resolution."""

from typing import NamedTuple

import numpy as np

from jbayes._gaussian.gather import Rows

# Larger data is thinned to about this many rows.
_MOST_ROWS = 1 << 17
# The z-score at which residuals count as having a pattern.
_SIGNIFICANT = 5.0


class Sample(NamedTuple):
    """Observed rows on the host, in float64."""

    weight: np.ndarray
    X: np.ndarray
    y: np.ndarray
    total: float  # the total weight of all the rows that these stand for

    @classmethod
    def of(cls, rows: Rows, observed: np.ndarray) -> "Sample":
        chosen = np.flatnonzero(observed)
        count = float(np.sum(rows.weight, where=observed, dtype=float))
        if len(chosen) > _MOST_ROWS:
            # A fixed stride could fall in step with gridded data.
            chosen = chosen[
                np.sort(np.random.default_rng(0).choice(len(chosen), _MOST_ROWS, replace=False))
            ]
        weight, X, y = (array[chosen].astype(float) for array in rows)
        return cls(weight, X, y, count)


def _cells(points: np.ndarray) -> np.ndarray:
    """A label from 0 up for the unit cell that holds each point."""
    corners = np.minimum(np.floor(points), 2 ** (60 // points.shape[1]) - 1).astype(np.int64)
    shape = corners.max(axis=0) + 1
    keys = np.ravel_multi_index(tuple(corners.T), shape)
    return keys if shape.prod() <= 4 * len(keys) else np.unique(keys, return_inverse=True)[1]


def _pair_sum(cells: np.ndarray, values: np.ndarray) -> float:
    """Σ valuesᵢ valuesⱼ over the ordered pairs that share a cell, i = j included."""
    totals = np.bincount(cells, values)
    return float(totals @ totals)


def crowding(sample: Sample, points: np.ndarray) -> float:
    """The weight of the other rows in a typical row's unit cell."""
    weight = sample.weight
    others = _pair_sum(_cells(points), weight) - weight @ np.minimum(weight, 1)
    return others * sample.total / weight.sum() ** 2


def pattern_scale(points: np.ndarray, residuals: np.ndarray, coarsest: float) -> float | None:
    """The side of the cells within which residuals agree most clearly, if they do at all.

    `points` lie in the unit box. In noise, the sum of rᵢrⱼ over pairs that share a cell has mean
    zero and variance 2Σ rᵢ²rⱼ². Pairs at one site are left out: no basis could separate them.
    """
    residuals = residuals / max(np.abs(residuals).max(), 1e-300)
    finest = 60 // points.shape[1] if points.shape[1] > 1 else 40

    def sums(level: int) -> np.ndarray:
        cells = _cells(points * (2.0**level * (1 - 1e-9)))
        return np.array([_pair_sum(cells, values) for values in (residuals, residuals**2)])

    same_site, best, scale = sums(finest), _SIGNIFICANT, None
    enough = int(np.log2(len(points)) / points.shape[1]) + 2
    for level in range(max(int(-np.log2(coarsest)), 1), enough + 1):
        total, spread = sums(level) - same_site
        if spread > 1e-12 * same_site[1] and (score := total / np.sqrt(2 * spread)) > best:
            best, scale = score, 2.0**-level
    return scale
