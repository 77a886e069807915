"""From the columns that a `Process` reads to the space in which it measures distance.

The columns first become coordinates. A column that is often missing adds one that says where it is.
A longitude and a latitude become the last three: z, x and y on the unit sphere. The frame is the
coordinates with their missing values predicted, centred and scaled.
"""

import equinox as eqx
import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array, Module, in_trace

# The frame treats the two columns of a plane as if their correlation were at most this.
_MOST_CORRELATION = 0.95
# A column gets a coordinate for being missing if it is in this many rows, and is not in as many.
_OFTEN = 10
# At most this many columns get one.
_MOST_FLAGGED = 8
# Correlations are measured on about this many rows at most.
_MOST_ROWS = 1 << 16


def _coordinates(columns: Array, sphere: tuple[int, ...], flagged: tuple[int, ...]) -> Array:
    if not (sphere or flagged):
        return columns
    found = [columns[:, k] for k in range(columns.shape[1]) if k not in sphere]
    found += [xp.isnan(columns[:, k]).astype(float) for k in flagged]
    if sphere:
        east, north = (xp.radians(columns[:, k]) for k in sphere)
        found += [xp.sin(north), xp.cos(north) * xp.cos(east), xp.cos(north) * xp.sin(east)]
    return xp.stack(found, axis=1)


def _often_missing(columns: np.ndarray) -> tuple[int, ...]:
    """One for each pattern, commonest first. A line or a plane has none, and so stays one."""
    gaps = np.isnan(columns)
    if columns.shape[1] <= 2 or not gaps.any():
        return ()
    counts, first = gaps.sum(axis=0), dict[bytes, int]()
    for k in np.argsort(-counts, kind="stable").tolist():
        if _OFTEN <= counts[k] <= len(gaps) - _OFTEN:
            first.setdefault(gaps[:, k].tobytes(), k)
    return tuple(first.values())[:_MOST_FLAGGED]


def _uncorrelating(correlation: float) -> np.ndarray:
    """The symmetric matrix that makes two columns so, and a fit indifferent to turning them."""
    correlation = np.clip(correlation, -_MOST_CORRELATION, _MOST_CORRELATION)
    along, across = (1 + correlation) ** -0.5, (1 - correlation) ** -0.5
    return (along * np.ones((2, 2)) + across * np.array([[1, -1], [-1, 1]])) / 2


def _rates(columns: np.ndarray, sphere: tuple[int, ...], axes: int) -> np.ndarray:
    """The change in the coordinates for a unit of each column, at a typical latitude."""
    rates, plain = np.zeros((columns.shape[1], axes)), np.delete(range(columns.shape[1]), sphere)
    rates[plain, np.arange(len(plain))] = 1
    if sphere:
        north = np.radians(np.nanmedian(abs(columns[:, sphere[1]])))
        east_and_north = [[0, 0, np.cos(north)], [np.cos(north), -np.sin(north), 0]]
        rates[list(sphere), -3:] = np.radians(east_and_north)
    return rates


class Frame(Module):
    """A place is (coordinates - centre) @ matrix."""

    centre: Array
    matrix: Array
    spread: Array  # the standard deviation of each coordinate
    correlation: Array  # of the coordinates
    rates: Array  # (columns, axes): the step in the frame for a unit of each column
    sphere: tuple[int, ...] = eqx.field(static=True, default=())  # longitude and latitude, if any
    flagged: tuple[int, ...] = eqx.field(static=True, default=())  # the columns often missing

    @classmethod
    def of(cls, columns: np.ndarray, sphere: tuple[int, ...] = ()) -> "Frame":
        """The frame in which each column of some rows has variance 1."""
        values = _coordinates(columns, sphere, flagged := _often_missing(columns))
        centre, axes = np.nanmean(values, axis=0), values.shape[1]
        largest = np.nanmax(abs(values - centre), axis=0).clip(1e-300)  # whose square may overflow
        spread = (largest * np.nanstd((values - centre) / largest, axis=0)).clip(1e-300)
        standard = np.nan_to_num((values[:: 1 + len(values) // _MOST_ROWS] - centre) / spread)
        sizes = np.linalg.norm(standard, axis=0).clip(1e-300)
        correlation, unit = standard.T @ standard / np.outer(sizes, sizes), spread.copy()
        unit[columns.shape[1] - len(sphere) :] = 1  # a flag is 0 or 1, however rare
        if sphere:
            unit[-3:] = np.sqrt((spread[-3:] ** 2).sum() / 2)
        matrix = np.diag(1 / unit) @ (
            _uncorrelating(correlation[0, 1]) if axes == 2 else np.eye(axes)
        )
        rates = _rates(columns, sphere, axes) @ matrix
        return cls(centre, matrix, spread, correlation, rates, sphere, flagged)

    @property
    def axes(self) -> int:
        return len(self.centre)

    @property
    def plain(self) -> list[int]:
        """The columns that are axes as they stand, in the order of those."""
        return [k for k in range(len(self.rates)) if k not in self.sphere]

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
        return _coordinates(columns, self.sphere, self.flagged) - self.centre[None, :]

    def placed(self, columns: Array) -> Array:
        """The (count, axes) places of some rows."""
        steps = self._steps(columns)
        return (self._filled(steps)[0] if self.may_have_gaps(columns) else steps) @ self.matrix

    def displaced(self, columns: Array) -> Array:
        """The places with each missing value a standard error away from its prediction."""
        return xp.add(*self._filled(self._steps(columns))) @ self.matrix
