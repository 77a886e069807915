"""What sizing a basis needs to know of the rows: their range, their density, and a sample."""

from typing import NamedTuple

import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.checks import require_enough, require_observations, require_scale
from jbayes._runtime.mesh import fetch
from jbayes._runtime.trees import to_numpy
from jbayes._tables.table import require_finite
from jbayes.basis import Auto

# Rows are fetched from a device this many at a time.
_BLOCK = 1 << 20
# The sample has at most this many rows.
_MOST_ROWS = 1 << 17
# A known error is wild if its variance is over this many times the upper quartile.
_WILD = 100.0


def has_usual_error(rows: Rows) -> np.ndarray:
    """Which rows have no wild error. Only they may set the scale of anything."""
    errors = np.zeros(len(rows.y)) if rows.error_variance is None else rows.error_variance
    return np.asarray(errors <= (_WILD * np.quantile(errors, 0.75) or np.inf))


class Region(NamedTuple):
    """The columns that one `Auto` term reads, and the range that it must cover in each."""

    indices: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray

    @property
    def extent(self) -> np.ndarray:
        return self.high - self.low


class Survey(NamedTuple):
    """A uniform sample of the observed rows, in NumPy arrays, and some facts about them all."""

    rows: Rows
    total: float  # how many rows the sample stands for
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, rows: Rows) -> "Survey":
        total, corners, places = _scan(rows)
        require_observations(total)
        low, high = np.min(corners, axis=0), np.max(corners, axis=0)
        if (low < high).any():
            require_enough(total, 0, low, high)
        some = to_numpy(rows.take(places))
        require_scale(some.y)
        usual = some.take(np.flatnonzero(has_usual_error(some)))
        return cls(usual, float(total * usual.counts.sum() / some.counts.sum()), low, high)

    @property
    def error_variance(self) -> float:
        """That of the more precise rows."""
        errors = self.rows.error_variance
        return 0.0 if errors is None else float(np.quantile(errors, 0.25))

    def region(self, term: Auto) -> Region:
        """The range of the rows in a term's columns, widened to its `bounds`."""
        low, high = self.low[list(term.reads)], self.high[list(term.reads)]
        if term.bounds is not None:
            first, last = np.asarray(term.bounds).T
            low, high = np.minimum(low, first), np.maximum(high, last)
        return Region(term.reads, low, high)


def _scan(rows: Rows) -> tuple[float, list[list[float]], np.ndarray]:
    """The count of the observed rows, corners of boxes that hold them, and a sample of them."""
    rng, total, corners = np.random.default_rng(0), 0.0, list[list[float]]()
    places, draws = np.zeros(0, int), np.zeros(0)
    for start in range(0, len(rows.y), _BLOCK):
        counts, y = (fetch(a[start : start + _BLOCK]) for a in (rows.counts, rows.y))
        if len(observed := start + np.flatnonzero(~np.isnan(y) & (counts > 0))):
            block = to_numpy(rows.take(observed))
            require_finite(block.X, "X")  # Only the default process takes gaps.
            total += float(block.counts.sum())
            corners += [[end(column) for column in block.X.T] for end in (np.min, np.max)]
            # The rows with the least random numbers so far are a uniform sample.
            places, draws = np.r_[places, observed], np.r_[draws, rng.uniform(size=len(observed))]
            kept = np.sort(np.argpartition(draws, min(_MOST_ROWS, len(draws)) - 1)[:_MOST_ROWS])
            places, draws = places[kept], draws[kept]
    return total, corners, places
