"""Ways to hold rows out. They draw from `RandomState`, whose streams NumPy has frozen."""

import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.spatial import KDTree

from bench.quality import scores

# The indices of the training rows, then of the test rows.
Fold = tuple[np.ndarray, np.ndarray]

# The number of rows about a test point that measure its roughness.
_NEIGHBOURHOOD = 16
# Each of those rows is compared with this many of the others, its nearest.
_PARTNERS = 2


@dataclass(frozen=True)
class Split:
    """A data set and its folds."""

    # A frame may have text and missing values.
    X: np.ndarray | pd.DataFrame
    y: np.ndarray
    folds: list[Fold]
    # The length of a series' season. The peers are told it, and jbayes is not.
    period: float | None = None
    # Whether the first two columns are longitude and latitude on the globe. All are told it.
    sphere: bool = False

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        """Each fold's training points and values, then its test points and values."""
        for train, test in self.folds:
            yield self.X.take(train, axis=0), self.y[train], self.X.take(test, axis=0), self.y[test]

    @property
    def is_table(self) -> bool:
        return isinstance(self.X, pd.DataFrame)

    @property
    def numbers(self) -> np.ndarray:
        """X, with an indicator for each level of its text and the median for a missing value."""
        table = pd.get_dummies(pd.DataFrame(self.X))
        return table.fillna(table.median()).to_numpy(float)

    @property
    def rows(self) -> int:
        """The most training rows in a fold."""
        return max(len(train) for train, _ in self.folds)

    @property
    def tested(self) -> np.ndarray:
        """The test rows of each fold in turn."""
        return np.concatenate([test for _, test in self.folds])

    @property
    def fingerprint(self) -> str:
        """A hash of every fold, in float32 so that a parser's last digit does not change it."""
        digest = hashlib.sha256(repr(self.period).encode())
        for array in (array for fold in replace(self, X=self.numbers) for array in fold):
            digest.update(repr(array.shape).encode() + array.astype("<f4").tobytes())
        return digest.hexdigest()[:16]

    @functools.cached_property
    def roughness(self) -> np.ndarray:
        """The root mean square difference between adjacent values near each test point.

        The point's own value is left out. Otherwise the roughest fifth would collect the largest
        errors, and the true model would seem to cover too little there.
        """
        # One or two columns share a unit, as in a map.
        X = self.numbers
        X = X / X.std(axis=0) if X.shape[1] > 2 else X
        tested = self.tested
        near = KDTree(X).query(X[tested], _NEIGHBOURHOOD + 1)[1]
        others_first = np.argsort(near == tested[:, None], axis=1, kind="stable")
        near = np.take_along_axis(near, others_first[:, :-1], axis=1)
        distance = np.linalg.norm(X[near][:, :, None] - X[near][:, None], axis=-1)
        distance += np.diag(np.full(_NEIGHBOURHOOD, np.inf))
        partners = np.argsort(distance, kind="stable")[..., :_PARTNERS]
        values = self.y[near]
        steps = values[..., None] - np.take_along_axis(values[:, None], partners, axis=2)
        return np.sqrt(np.mean(steps**2, axis=(1, 2)))

    def score(self, predict: Callable[[np.ndarray, np.ndarray, np.ndarray], Any]) -> dict[str, Any]:
        """The scores, in this process, of a function from (X, y, X_test) to a distribution."""
        points = [scores.pointwise(predict(X, y, new), truth) for X, y, new, truth in self]
        return scores.pool(np.concatenate(points), self.roughness)


def shuffled(rows: int) -> np.ndarray:
    return np.random.RandomState(0).permutation(rows)


def given(held: np.ndarray) -> list[Fold]:
    """One fold, which tests the rows of a mask."""
    return [(np.flatnonzero(~held), np.flatnonzero(held))]


def random_folds(rows: int, folds: int = 5, run: int = 1) -> list[Fold]:
    """Cross-validation that deals out runs of consecutive rows at random."""
    runs = np.arange(rows) // run
    labels = shuffled(runs[-1] + 1)[runs] % folds
    return [fold for label in range(folds) for fold in given(labels == label)]


def random_rows(rows: int, train: int, test: int) -> list[Fold]:
    """One fold of rows drawn at random."""
    order = shuffled(rows)
    return [(np.sort(order[:train]), np.sort(order[train : train + test]))]


def whole_groups(labels: np.ndarray, parts: int, part: int = 0) -> list[Fold]:
    """One fold, which deals the groups into equal parts at random and tests one of them."""
    codes = np.unique(labels, return_inverse=True)[1]
    return given(shuffled(codes.max() + 1)[codes] % parts == part)


def outages(labels: np.ndarray, days: np.ndarray, lost: int, cycle: int) -> list[Fold]:
    """One fold, in which each group loses a run of days in every cycle, at a phase of its own."""
    codes = np.unique(labels, return_inverse=True)[1]
    phases = np.random.RandomState(0).randint(cycle, size=codes.max() + 1)
    return given((days + phases[codes]) % cycle < lost)


def moving_gaps(shape: tuple[int, ...], test: int) -> list[Fold]:
    """One fold of a cube over time and a plane, which tests some of the third that clouds hide.

    The clouds are smoothed noise, and drift one cell along the last axis in every two steps.
    """
    noise = np.random.RandomState(0).normal(size=shape)
    still = ndimage.gaussian_filter(noise, sigma=(12, 3, 3), mode="wrap")
    clouds = np.ravel([np.roll(plane, step // 2, axis=1) for step, plane in enumerate(still)])
    ((train, hidden),) = given(clouds > np.quantile(clouds, 2 / 3))
    return [(train, np.sort(hidden[shuffled(len(hidden))[:test]]))]


def round_gaps(X: np.ndarray, radius: float, share: float = 0.2) -> list[Fold]:
    """One fold, which tests discs about random rows until they hold a share of all the rows."""
    held = np.zeros(len(X), bool)
    for centre in X[shuffled(len(X))]:
        held |= np.linalg.norm(X - centre, axis=1) <= radius
        if held.mean() >= share:
            break
    return given(held)


def forecasts(rows: int, horizon: int, origins: int) -> list[Fold]:
    """The last stretches of a series, latest first, each predicted from all that precedes it."""
    ends = rows - horizon * np.arange(1, origins + 1)
    return [(np.arange(end), np.arange(end, end + horizon)) for end in ends]
