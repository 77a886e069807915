"""What the spacing of the rows, and the pattern of their residuals, say about resolution."""

from typing import NamedTuple

import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.checks import require_enough, require_observations, require_scale
from jbayes._runtime.mesh import fetch
from jbayes._runtime.trees import to_numpy

_BLOCK = 1 << 20
# Larger data is thinned to about this many rows.
_MOST_ROWS = 1 << 17
# The z-score at which residuals count as having a pattern.
_SIGNIFICANT = 5.0
# Minus the log of the chance that noise passes for a wave, and the log₂ of the cells searched.
_SURPRISE, _LARGEST_TRANSFORM = 8.0, 18
# Fewer sites than this cannot tell noise from curvature.
_FEWEST_SITES = 20


class Sample(NamedTuple):
    """Observed rows on the host, in float64, and some facts about all the rows."""

    weight: np.ndarray
    X: np.ndarray
    y: np.ndarray
    places: np.ndarray  # where these rows are among all of them
    total: float  # the weight of all the observed rows
    low: np.ndarray
    high: np.ndarray
    error_variance: float  # that of the more precise rows

    @classmethod
    def of(cls, rows: Rows) -> "Sample":
        rng, length = np.random.default_rng(0), len(rows.y)
        total, corners, places, draws = 0.0, [], np.zeros(0, int), np.zeros(0)
        for start in range(0, length, _BLOCK):
            weight, y = (fetch(a[start : start + _BLOCK]) for a in (rows.counts, rows.y))
            observed = start + np.flatnonzero(~np.isnan(y) & (weight > 0))
            if len(observed):
                block = to_numpy(rows.take(observed))
                total += float(block.counts.sum())
                corners += [[end(column) for column in block.X.T] for end in (np.min, np.max)]
                # The rows with the least random numbers so far are a uniform sample.
                places, draws = (
                    np.r_[places, observed],
                    np.r_[draws, rng.uniform(size=len(observed))],
                )
                kept = np.sort(np.argpartition(draws, min(_MOST_ROWS, len(draws)) - 1)[:_MOST_ROWS])
                places, draws = places[kept], draws[kept]
        require_observations(total)
        low, high = np.min(corners, axis=0), np.max(corners, axis=0)
        if (low < high).any():
            require_enough(total, 0, low, high)
        some = rows.take(places)
        require_scale(np.asarray(some.y))
        weight, X, y = map(np.asarray, some[:3])
        error = 0.0
        if some.error_variance is not None:
            squares = np.asarray(some.error_variance)
            # A row with a wild error must not set the scale of anything.
            error, usual = np.quantile(squares, [0.25, 0.75])
            shares = 1 / np.maximum(squares / (4 * usual), 1) if usual else np.ones(len(y))
            total, weight = total * np.average(shares, weights=weight), weight * shares
        return cls(weight, X, y, places, total, low, high, error)


def _differences(x: np.ndarray, y: np.ndarray, order: int) -> float:
    """The variance of y's divided differences, scaled so that white noise keeps its own."""
    x, y = (
        np.lib.stride_tricks.sliding_window_view(a, order + 1)[:: 1 + len(a) // 2048]
        for a in (x, y)
    )
    gaps = (x[:, :, None] - x[:, None, :]) / (x[:, -1] - x[:, 0])[:, None, None]
    factors = 1 / (gaps + np.eye(order + 1)).prod(axis=2)
    squares = (factors * (y - y[:, :1])).sum(axis=1) ** 2 / (factors**2).sum(axis=1)
    return float(np.median(squares)) / 0.455  # the median of χ²


def noise_floor(x: np.ndarray, y: np.ndarray) -> float:
    """The variance of white noise in y along a line, or 0 if none shows. No model enters.

    Differences of a smooth function fall with their order, and those of noise do not.
    """
    x, firsts = np.unique(x, return_index=True)
    if len(x) < _FEWEST_SITES:
        return 0.0
    lower, higher = (_differences(x, y[firsts], order) for order in (4, 6))
    return higher if lower < 4 * higher else 0.0


def _cells(points: np.ndarray) -> np.ndarray:
    """A label from 0 up for the unit cell that holds each point."""
    corners = np.minimum(np.floor(points), 2 ** (60 // points.shape[1]) - 1).astype(np.int64)
    shape = corners.max(axis=0) + 1
    keys = np.ravel_multi_index(tuple(corners.T), shape)
    return keys if shape.prod() <= 4 * len(keys) else np.unique(keys, return_inverse=True)[1]


def fills_box(points: np.ndarray) -> bool:
    """Whether points in the unit box leave no gap of an eighth of its side."""
    return len(np.unique(_cells(points * (8 - 1e-9)))) == 8 ** points.shape[1]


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
        return np.array(
            [_pair_sum(cells, v) for v in (residuals, residuals**2, np.ones(len(cells)))]
        )

    same_site, best, scale = sums(finest), _SIGNIFICANT, None
    for level in range(max(int(-np.log2(coarsest)), 1), finest):
        total, spread, pairs = sums(level) - same_site
        if spread > 1e-12 * same_site[1] and (score := total / np.sqrt(2 * spread)) > best:
            best, scale = score, 2.0**-level
        if pairs < len(points) / 2:
            break
    return scale


def strongest_wave(points: np.ndarray, residuals: np.ndarray) -> np.ndarray | None:
    """The cycles across each side of the unit box of a wave in the residuals, if there is one.

    In noise, each ordinate of the periodogram is exponential with mean 1.
    """
    count, axes = points.shape
    side = 1 << min(int(np.log2(count) / axes) + 3, _LARGEST_TRANSFORM // axes - 1)
    cells = np.ravel_multi_index(tuple((points * (side - 1e-9)).astype(int).T), (side,) * axes)
    totals = np.bincount(cells, residuals / max(np.abs(residuals).max(), 1e-300), side**axes)
    # Padding to twice the size leaves no wave between two frequencies.
    power = (
        np.abs(np.fft.rfftn(totals.reshape((side,) * axes), (2 * side,) * axes, range(axes))) ** 2
    )
    if power.max() <= (np.log(power.size) + _SURPRISE) * (totals @ totals):
        return None
    # On evenly spaced rows a wave has aliases as strong as itself, all of them faster.
    places = np.argwhere(power > 0.6 * power.max())
    cycles = np.minimum(places, 2 * side - places) / 2
    return cycles[np.argmin((cycles**2).sum(axis=1))]
