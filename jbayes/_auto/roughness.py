"""A quick look at whether any dense basis could resolve the data.

Cubic splines by least squares take a few hundredths of a second, and resolve a little more than as
many sines do. What they leave is either noise, or detail that only a lattice can hold.
"""

import functools
from typing import NamedTuple

import numpy as np

from jbayes._auto.residuals import pattern_scale
from jbayes._auto.sines import MOST_FUNCTIONS
from jbayes._solvers.lattice.pattern import number, window

_MOST_ROWS = 1 << 16
# With fewer rows than this, the splines could fit detail and noise alike.
ENOUGH_ROWS = 2 * MOST_FUNCTIONS
# By the number of axes: the share of the variance that smooth data may leave, beyond its noise.
_SMOOTH = {1: 1e-6, 2: 1e-4}
# The most cells along one axis for each along the other, as a power of 4.
_MOST_STRETCH = 2
# Stretched cells of which this many times more are occupied have followed the sampling.
_FULLER = 1.25
# Each step to fewer cells, and the least ratio of its gain to the next's. Smooth data gives 0.1.
_COARSER, _SLOW = 0.75, 0.3
# The z-score at which a gain counts.
_SIGNIFICANT = 5.0


class Look(NamedTuple):
    """What splines with the best proportions leave."""

    is_rough: bool
    proportions: np.ndarray  # of the cells along each axis; their product is 1


class _Left(NamedTuple):
    """What a fit of splines leaves."""

    residuals: np.ndarray
    freedom: int

    @property
    def variance(self) -> float:
        return float(self.residuals @ self.residuals) / self.freedom


def _fit_splines(points: np.ndarray, y: np.ndarray, cells: np.ndarray) -> _Left:
    from scipy import linalg, sparse

    cells = np.ceil(cells).astype(int)
    order = np.argsort(-cells)  # the longer axis first keeps the band narrow
    corner, t = np.divmod(points.T[order] * (cells[order, None] - 1e-9), 1)
    pieces = [(1 - t) ** 3, (3 * t - 6) * t**2 + 4, ((3 - 3 * t) * t + 3) * t + 1, t**3]
    offsets, shape = window(len(cells), 0, 3), tuple(cells[order] + 3)
    values = np.prod([np.array(pieces)[own, k] / 6 for k, own in enumerate(offsets)], axis=0)
    places = number(corner.astype(int)[:, None, :] + offsets[:, :, None], shape)
    starts = np.arange(0, values.size + 1, len(values))
    design = sparse.csr_array(
        (values.T.ravel(), places.T.ravel(), starts), (len(y), np.prod(shape))
    )
    gram = sparse.tril(design.T @ design).tocoo()
    bands = np.zeros((number(offsets[:, -1], shape) + 1, gram.shape[0]))
    bands[gram.row - gram.col, gram.col] = gram.data
    bands[0] += 1e-9  # for splines that lie in gaps
    fitted = design @ linalg.solveh_banded(bands, design.T @ y, lower=True)
    return _Left(y - fitted, max(len(y) - int((bands[0] > 1e-6).sum()), 1))


def _hides_detail(points: np.ndarray, y: np.ndarray, cells: np.ndarray, left: _Left) -> bool:
    """Whether the residuals have a pattern, or fell by a power law as the splines grew finer.

    The second shows detail that is too near the spacing of the rows to leave a pattern.
    """
    if pattern_scale(points, left.residuals, 1 / cells.prod() ** (1 / len(cells))) is not None:
        return True
    coarser = _fit_splines(points, y, _COARSER * cells).variance
    gain, chance = coarser - left.variance, np.sqrt(2 * cells.prod()) / left.freedom
    if gain < _SIGNIFICANT * chance * left.variance:
        return False
    coarsest = _fit_splines(points, y, _COARSER**2 * cells)
    # Noise that is larger where rows are few gains too, as random signs reveal.
    noise = coarsest.residuals * np.random.default_rng(0).choice([-1, 1], len(y))
    before, after = (_fit_splines(points, noise, k * cells).variance for k in (_COARSER, 1))
    gain -= 2 * abs(before - after)
    return gain > max(_SIGNIFICANT * chance * left.variance, _SLOW * (coarsest.variance - coarser))


def _occupied(points: np.ndarray, cells: np.ndarray) -> int:
    """How many of the cells hold a row."""
    shape = tuple(np.ceil(cells).astype(int) + 1)
    return int(np.count_nonzero(np.bincount(number((points * cells).astype(int).T, shape))))


def look(points: np.ndarray, y: np.ndarray, spread: float, *, briefly: bool) -> Look:
    """Look at values at points in the unit box. `spread` is the variance that matters.

    Looking `briefly` stops once the data is found to be smooth.
    """
    chosen = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
    points, y, axes = points[chosen], (y[chosen] - y.mean()) / spread**0.5, points.shape[1]
    side = min(MOST_FUNCTIONS, len(y) / 2) ** (1 / axes)

    def proportions(stretch: int) -> np.ndarray:
        return 2.0 ** (stretch * np.array([1, -1])[:axes])

    @functools.cache
    def left(stretch: int) -> _Left:
        return _fit_splines(points, y, side * proportions(stretch))

    @functools.cache
    def is_rough(stretch: int) -> bool:
        visible = len(y) >= ENOUGH_ROWS and left(stretch).variance > _SMOOTH[axes]
        return visible and _hides_detail(points, y, side * proportions(stretch), left(stretch))

    best = 0
    for step in (1, -1) if axes == 2 and (not briefly or is_rough(0)) else ():
        while (
            abs(best + step) <= _MOST_STRETCH
            and left(best + step).variance < 0.95 * left(best).variance
        ):
            best += step
    # Rows along tracks favour cells that are long across them, which says nothing about the field.
    even, stretched = (_occupied(points, side * proportions(one)) for one in (0, best))
    return Look(bool(is_rough(best)), proportions(best if stretched < _FULLER * even else 0))
