"""The inducing points that a process over many columns calls for."""

import math
from typing import NamedTuple

import numpy as np

from jbayes._foundation.columns import Columns
from jbayes._foundation.mesh import fetch
from jbayes._foundation.trees import Array
from jbayes._foundation.windows import power_above
from jbayes._gaussian.rows import Rows
from jbayes._models.auto.residuals import Sample
from jbayes._models.auto.sizer import Findings, Region, Review
from jbayes._models.hyperpriors import LeaningLogNormal
from jbayes.basis import Basis, Kernel
from jbayes.prior._spectral import Spectral

FIRST_POINTS, MOST_POINTS = 256, 1024
# The variance that the points may leave unexplained, as a share of the noise.
_ENOUGH = 0.01
_CANDIDATES = 8192


def _spread_out(points: np.ndarray, count: int) -> np.ndarray:
    """Rows drawn in proportion to their squared distance from those already chosen (k-means++)."""
    rng, nearest, chosen = np.random.default_rng(0), np.full(len(points), np.inf), [0]
    while len(chosen) < count:
        nearest = np.minimum(nearest, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
        running = np.cumsum(nearest)
        chosen.append(
            min(
                int(np.searchsorted(running, rng.uniform() * running[-1], "right")), len(points) - 1
            )
        )
    return np.array(chosen)


def in_one_order(rows: Rows, std_error: Array | None) -> tuple[Rows, Array | None]:
    """The rows that count, sorted, with repeats merged into weights.

    Points at every row can fit repeated rows exactly. The evidence then rises until rounding stops
    it, and the order of the sums would decide where.
    """
    weight, X, y = (fetch(part).astype(float) for part in rows.listed())
    table = np.c_[X, y, np.zeros(len(y)) if std_error is None else fetch(std_error)]
    # NaN equals nothing, so each missing observation stays a row, and is counted.
    table, places = np.unique(table[weight > 0], axis=0, return_inverse=True)
    merged = Rows(np.bincount(places.ravel(), weight[weight > 0]), table[:, :-2], table[:, -2])
    return merged, None if std_error is None else table[:, -1]


def without_copies(rows: Rows, sample: Sample) -> Rows | None:
    """Merged rows with no weight above 1, if more would prove that there is no noise.

    It would if every row can have a point of its own, and no two at one site differ.
    """
    if len(sample.y) > MOST_POINTS or len(np.unique(sample.X, axis=0)) < len(sample.y):
        return None
    weight = fetch(rows.weight)
    return rows._replace(weight=np.minimum(weight, 1)) if weight.max() > 1 else None


def _candidates(region: Region, sample: Sample) -> np.ndarray:
    """Distinct rows, sorted, so that neither their order nor repeats in place of weights matter."""
    return np.unique(sample.X[:: 1 + len(sample.X) // _CANDIDATES, region.indices], axis=0)


class Inducing(NamedTuple):
    """A `Kernel` basis at some of the rows."""

    region: Region
    points: np.ndarray

    @classmethod
    def among(
        cls, region: Region, sample: Sample, count: int, lengthscale: np.ndarray
    ) -> "Inducing":
        rows = _candidates(region, sample)
        # Past the number of rows points repeat, which is harmless and keeps the sizes few.
        count = min(count, power_above(len(rows)))
        return cls(region, rows[_spread_out(rows / lengthscale, count)])

    def basis(self, columns: Columns) -> Basis:
        return Kernel(self.points, columns=map(columns.key, self.region.indices)).bind(columns)

    def like(self, term: Basis) -> "Inducing":
        if isinstance(term, Kernel) and term.reads == self.region.indices:
            return self._replace(points=np.asarray(term.points))
        return self

    def hyperprior(self) -> LeaningLogNormal:
        # Distances grow as the root of the number of columns, and many columns are irrelevant.
        mode = 0.5 * math.sqrt(len(self.region.indices)) * self.region.extent
        return LeaningLogNormal(mode, below=np.array(1.5), above=np.array(8.0))

    def review(self, prior: Spectral, term: Basis, findings: Findings) -> Review:
        assert isinstance(term, Kernel)
        remainder, count = (
            float(np.asarray(prior.variance) * np.asarray(term.missed)),
            len(self.points),
        )
        enough = remainder <= _ENOUGH * findings.noise + findings.negligible
        if enough or count >= len(_candidates(self.region, findings.sample)):
            return Review()
        complaint = (
            f"The data has finer detail than {count} inducing points can resolve. It is smoothed "
            "away and counted in the variance. Fewer columns, or a smaller region, would keep it."
        )
        more = count * (4 if remainder > 20 * _ENOUGH * findings.noise else 2)
        better = (
            Inducing.among(
                self.region, findings.sample, min(more, MOST_POINTS), np.asarray(prior.lengthscale)
            )
            if count < MOST_POINTS
            else None
        )
        return Review(
            better,
            None,
            complaint if remainder > findings.noise + 100 * findings.negligible else None,
        )
