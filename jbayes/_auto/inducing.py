"""The inducing points that a process over many columns calls for."""

from typing import Any, NamedTuple

import numpy as np

from jbayes._auto.residuals import Sample
from jbayes._auto.sizer import Findings, Region, Review
from jbayes._model import defaults
from jbayes._runtime.padding import power_above
from jbayes._tables.columns import Columns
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

    def hyperprior(self) -> Any:
        return defaults.for_lengthscales(self.region.extent, many=True)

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
