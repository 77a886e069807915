"""The coordinates in which a `Process` sees the columns that it reads.

First come the plain columns, of which any may be warped. Then come marks, which are 0 or 1: for
levels of factors, and for columns that are often missing. Last are z, x and y on any unit sphere.
"""

import equinox as eqx
import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array, Module

# A column gets a mark for being missing if it is in this many rows, and is not in as many.
OFTEN = 10
# At most this many columns get one.
_MOST_FLAGGED = 8


def often_missing(columns: np.ndarray) -> tuple[int, ...]:
    """One for each pattern, commonest first. A line or a plane has none, and so stays one."""
    gaps = np.isnan(columns)
    if columns.shape[1] <= 2 or not gaps.any():
        return ()
    counts, first = gaps.sum(axis=0), dict[bytes, int]()
    for k in np.argsort(-counts, kind="stable").tolist():
        if OFTEN <= counts[k] <= len(gaps) - OFTEN:
            first.setdefault(gaps[:, k].tobytes(), k)
    return tuple(first.values())[:_MOST_FLAGGED]


class Coordinates(Module):
    """Each number here is a position among the columns that are read."""

    width: int = eqx.field(static=True)  # the number of columns
    sphere: tuple[int, ...] = eqx.field(static=True, default=())  # longitude and latitude, if any
    flagged: tuple[int, ...] = eqx.field(static=True, default=())  # the columns often missing
    levels: tuple[tuple[int, float], ...] = eqx.field(static=True, default=())  # column and code
    warped: tuple[int, ...] = eqx.field(static=True, default=())
    # For each of those, the c and s of asinh((x - c) / s). That is a logarithm far from c.
    warps: Array = eqx.field(default_factory=lambda: np.zeros((0, 2)))

    @property
    def factors(self) -> list[int]:
        return sorted({column for column, _ in self.levels})

    @property
    def plain(self) -> list[int]:
        """The columns that have an axis each, in the order of those."""
        others = {*self.sphere, *self.factors}
        return [k for k in range(self.width) if k not in others]

    @property
    def axes(self) -> int:
        return len(self.plain) + len(self.levels) + len(self.flagged) + 3 * bool(self.sphere)

    @property
    def are_columns(self) -> bool:
        """Whether the coordinates are just the columns."""
        return not (self.sphere or self.flagged or self.levels or self.warped)

    def __call__(self, columns: Array) -> Array:
        if self.are_columns:
            return columns
        own = {k: columns[:, k] for k in self.plain}
        for k, (centre, width) in zip(self.warped, self.warps, strict=True):
            own[k] = xp.arcsinh((own[k] - centre) / width)
        marks = [columns[:, k] == code for k, code in self.levels]
        marks += [xp.isnan(columns[:, k]) for k in self.flagged]
        found = [*own.values(), *(mark.astype(float) for mark in marks)]
        if self.sphere:
            east, north = (xp.radians(columns[:, k]) for k in self.sphere)
            found += [xp.sin(north), xp.cos(north) * xp.cos(east), xp.cos(north) * xp.sin(east)]
        return xp.stack(found, axis=1)

    def rates(self, columns: np.ndarray) -> np.ndarray:
        """Their change for a unit of each column, at its median: (columns, axes)."""
        rates, slopes = np.zeros((self.width, self.axes)), np.ones(self.width)
        for k, (centre, width) in zip(self.warped, self.warps, strict=True):
            slopes[k] = 1 / np.hypot(np.nanmedian(columns[:, k]) - centre, width)
        rates[self.plain, np.arange(len(self.plain))] = slopes[self.plain]
        if self.sphere:
            north = np.radians(np.nanmedian(abs(columns[:, self.sphere[1]])))
            east_and_north = [[0, 0, np.cos(north)], [np.cos(north), -np.sin(north), 0]]
            rates[list(self.sphere), -3:] = np.radians(east_and_north)
        return rates
