"""A quick look at whether any dense basis could resolve the data.

Cubic splines by least squares take a few hundredths of a second, and resolve a little more than as
many sines do. What they leave is either noise, or detail that only a lattice can hold.
"""

from typing import NamedTuple

import numpy as np

from jbayes._lattice.pattern import number, window
from jbayes._models.auto.residuals import pattern_scale
from jbayes._models.auto.sines import MOST_FUNCTIONS

_MOST_ROWS = 1 << 16
# With fewer rows than this, the splines could fit detail and noise alike.
ENOUGH_ROWS = 2 * MOST_FUNCTIONS
# By the number of axes: the share of the variance that smooth data may leave, beyond its noise.
_SMOOTH = {1: 1e-6, 2: 1e-4}
# The most cells along one axis for each along the other, as a power of 4.
_MOST_STRETCH = 2


class Look(NamedTuple):
    """What splines with the best proportions leave."""

    is_rough: bool
    proportions: np.ndarray  # of the cells along each axis; their product is 1


def _spline_residuals(points: np.ndarray, y: np.ndarray, cells: np.ndarray) -> np.ndarray:
    from scipy import linalg, sparse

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
    return y - design @ linalg.solveh_banded(bands, design.T @ y, lower=True)


def look(points: np.ndarray, y: np.ndarray, spread: float, *, briefly: bool) -> Look:
    """Look at values at points in the unit box. `spread` is the variance that matters.

    Looking `briefly` stops once the data is found to be smooth.
    """
    chosen = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
    points, y, axes = points[chosen], y[chosen] - y.mean(), points.shape[1]
    side = min(MOST_FUNCTIONS, len(y) / 2) ** (1 / axes)
    tried: dict[int, tuple[float, Look]] = {}

    def error(stretch: int) -> float:
        if stretch not in tried:
            proportions = 2.0 ** (stretch * np.array([1, -1])[:axes])
            left = _spline_residuals(points, y, np.ceil(side * proportions).astype(int))
            visible = len(y) >= ENOUGH_ROWS and left.var() > _SMOOTH[axes] * spread
            rough = visible and pattern_scale(points, left, 1 / side) is not None
            tried[stretch] = left.var(), Look(rough, proportions)
        return tried[stretch][0]

    best, _ = 0, error(0)
    for step in (1, -1) * (axes == 2 and (tried[0][1].is_rough or not briefly)):
        while abs(best + step) <= _MOST_STRETCH and error(best + step) < 0.95 * error(best):
            best += step
    return tried[best][1]
