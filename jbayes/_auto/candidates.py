"""One choice of parts for the process, fitted, with the evidence for that choice."""

from typing import NamedTuple

import numpy as np

from jbayes._auto.hyperpriors import hyperprior
from jbayes._auto.thinning import thinned
from jbayes._inference.search import maximise
from jbayes._model.protocols import Derivatives
from jbayes._runtime.trees import Array
from jbayes._solvers.process.blocks import Blocks
from jbayes._solvers.process.evidence import Sample, differentiate
from jbayes.prior._components import metric_root
from jbayes.prior._process import Process

# Up to this many rows, searches end on the exact evidence.
EXACT_ROWS = 500
# With more, they end on one block for this many rows, within these limits.
_ROWS_FOR_A_BLOCK, _BLOCKS = 160, (192, 640)
# The gain in log posterior that is not worth a step at the end of a search on many rows.
COARSELY = 0.5
# A further component slows every prediction, so it must gain this much log evidence.
DEAR = 4.0
# A gain in log evidence of this much on a first sample settles a choice.
DECISIVE = 15.0


class Candidate(NamedTuple):
    """A process at its posterior mode."""

    process: Process
    spreads: dict[str, float]  # of its fields, and of its lengthscales by column
    precision: np.ndarray  # of its hyperparameters
    prior_spread: np.ndarray  # their standard deviations before the rows were seen
    log_evidence: float  # with those integrated out, by Laplace's method
    converged: bool
    is_uneven: bool = False  # whether the rows ask for fields, even if they are given none

    def determined(self) -> np.ndarray:
        """The share of each hyperparameter's prior variance that the rows have removed."""
        return 1 - np.diag(np.linalg.inv(self.precision)) / self.prior_spread**2


class Fitter(NamedTuple):
    """Fits processes to one sample."""

    sample: Sample
    blocks: Blocks
    extent: float  # the range of the data in the frame

    @classmethod
    def of(cls, sample: Sample, blocks: Blocks) -> "Fitter":
        # The range of a uniform variable that has the rows' greatest distance from their centre.
        extent = 2 * np.sqrt((sample.rows.points.place**2).mean(axis=1).max())
        return cls(sample, blocks, float(extent))

    def under(self, process: Process, most: int, times: int = 1) -> "Fitter":
        """The fitter with at most so many blocks, of rows that are neighbours under a process.

        Beyond a plane they may be so many `times` as large, and as few.
        """
        place = np.asarray(self.sample.rows.points.place)
        if len(place) <= EXACT_ROWS:
            return self._replace(blocks=Blocks.whole(np.arange(len(place))))
        if process.frame.axes > 2:
            return self._replace(blocks=Blocks.under(process, place, most // times, times))
        scaled = place @ metric_root(process.parts["smooth"][1:], place.shape[1])
        return self._replace(blocks=Blocks.among(scaled / scaled.std(), most))

    def seen_by(self, process: Process) -> "Fitter":
        """The fitter with the bumps of a process at its rows."""
        rows = self.sample.rows
        points = process.at_places(rows.points.place)
        return self._replace(sample=self.sample._replace(rows=rows._replace(points=points)))

    def log_posterior(self, process: Process, prior: np.ndarray) -> Derivatives:
        """That of the hyperparameters, less the constant that Laplace's method cancels."""
        (mean, spread), found = prior, differentiate(process, self.sample, self.blocks)
        z = (process.vector - mean) / spread
        value = found.value - 0.5 * z @ z - np.log(spread).sum()
        return Derivatives(
            value, found.gradient - z / spread, found.information + np.diag(spread**-2)
        )

    def fit(
        self, starts: list[Process], tolerance: float, spreads: dict[str, float] | None = None
    ) -> Candidate:
        """The best mode that is reached from some starts, which have the same parts."""
        first, spreads = starts[0], spreads or {}
        fitter, prior = self.seen_by(first), hyperprior(first, self.extent, spreads)

        def objective(vector: Array) -> Derivatives:
            return fitter.log_posterior(first.at(vector), prior)

        vectors = np.array([start.vector for start in starts])
        point, at, converged = maximise(objective, vectors, tolerance, traceable=False)
        precision = np.asarray(at.information)
        evidence = float(at.value) - 0.5 * np.linalg.slogdet(precision)[1]
        return Candidate(
            first.at(point),
            spreads,
            precision,
            prior[1],
            np.nan_to_num(evidence, nan=-np.inf),
            bool(converged),
        )


def block_count(whole: Sample) -> int:
    """The number of blocks that a search on some rows ends on."""
    return int(np.clip(len(whole.y) // _ROWS_FOR_A_BLOCK, *_BLOCKS))


def fitter_under(process: Process, whole: Sample, most: int | None = None) -> Fitter:
    """A fitter to a bounded sample of the rows, in blocks of neighbours under a process."""
    fitter = Fitter.of(thinned(whole), Blocks.whole(np.arange(0)))
    return fitter.under(process, most or block_count(whole))
