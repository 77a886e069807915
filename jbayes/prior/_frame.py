"""From the columns that a `Process` reads to the space in which it measures distance.

The frame is their `Coordinates`, with any missing values predicted, and then centred and scaled.
"""

import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array, Module, in_trace
from jbayes.prior._coordinates import Coordinates

# The frame treats the two columns of a plane as if their correlation were at most this.
_MOST_CORRELATION = 0.95
# Correlations are measured on about this many rows at most.
_MOST_ROWS = 1 << 16


def _uncorrelating(correlation: float) -> np.ndarray:
    """The symmetric matrix that makes two columns so, and a fit indifferent to turning them."""
    correlation = np.clip(correlation, -_MOST_CORRELATION, _MOST_CORRELATION)
    along, across = (1 + correlation) ** -0.5, (1 - correlation) ** -0.5
    return (along * np.ones((2, 2)) + across * np.array([[1, -1], [-1, 1]])) / 2


class Frame(Module):
    """A place is (coordinates - centre) @ matrix."""

    coordinates: Coordinates
    centre: Array
    matrix: Array
    spread: Array  # the standard deviation of each coordinate
    correlation: Array  # of the coordinates
    rates: Array  # (columns, axes): the step in the frame for a unit of each column

    @classmethod
    def of(cls, columns: np.ndarray, coordinates: Coordinates) -> "Frame":
        """The frame in which each plain coordinate of some rows has variance 1."""
        values = coordinates(columns)
        low, high, axes = np.nanmin(values, axis=0), np.nanmax(values, axis=0), values.shape[1]
        centre = np.nanmean(values, axis=0).clip(low, high)  # exact for z on a parallel
        largest = np.nanmax(abs(values - centre), axis=0).clip(1e-300)  # whose square may overflow
        spread = (largest * np.nanstd((values - centre) / largest, axis=0)).clip(1e-300)
        standard = np.nan_to_num((values[:: 1 + len(values) // _MOST_ROWS] - centre) / spread)
        standard /= np.linalg.norm(standard, axis=0).clip(1e-300)
        correlation, unit = standard.T @ standard, spread.copy()
        unit[len(coordinates.plain) :] = 1  # a mark is 0 or 1, however rare
        if coordinates.sphere:
            unit[-3:] = np.sqrt((spread[-3:] ** 2).sum() / 2)
        matrix = np.diag(1 / unit) @ (
            _uncorrelating(correlation[0, 1]) if axes == 2 else np.eye(axes)
        )
        rates = coordinates.rates(columns) @ matrix
        return cls(coordinates, centre, matrix, spread, correlation, rates)

    @property
    def axes(self) -> int:
        return len(self.centre)

    @property
    def sphere(self) -> tuple[int, ...]:
        return self.coordinates.sphere

    def may_have_gaps(self, columns: Array) -> bool:
        return in_trace() or bool(np.isnan(columns).any())

    def _filled(self, steps: Array) -> tuple[Array, Array]:
        """Centred coordinates, with each gap predicted from the likest that its row has.

        With them comes the standard deviation of each prediction's error, and 0 for the rest.
        """
        is_missing = xp.isnan(steps)
        standard = xp.where(is_missing, 0, steps / self.spread[None])
        rows, guesses, slopes = xp.arange(len(steps)), [], []
        for own in xp.asarray(self.correlation):
            likest = xp.where(is_missing, -1, abs(own)[None]).argmax(axis=1)
            slopes.append(xp.where(is_missing[rows, likest], 0, own[likest]))
            guesses.append(slopes[-1] * standard[rows, likest])
        doubt = xp.sqrt((1 - xp.stack(slopes, axis=1) ** 2).clip(0)) * self.spread[None]
        filled = xp.where(is_missing, xp.stack(guesses, axis=1) * self.spread[None], steps)
        return filled, xp.where(is_missing, doubt, 0)

    def _steps(self, columns: Array) -> Array:
        return self.coordinates(columns) - self.centre[None, :]

    def placed(self, columns: Array) -> Array:
        """The (count, axes) places of some rows."""
        steps = self._steps(columns)
        return (self._filled(steps)[0] if self.may_have_gaps(columns) else steps) @ self.matrix

    def displaced(self, columns: Array) -> Array:
        """The places with each missing value a standard error away from its prediction."""
        return xp.add(*self._filled(self._steps(columns))) @ self.matrix
