"""The posterior under a lattice model."""

from typing import NamedTuple

import numpy as np

from jbayes._model.model import Model
from jbayes._runtime.trees import Array
from jbayes._solvers.lattice.evidence import Solution
from jbayes._solvers.lattice.local import Design, Terms
from jbayes._solvers.lattice.rows import Sums


class LatticePosterior(NamedTuple):
    """Normal weights for `model.basis`, whose covariance is known only where predictions need it.

    The factor of the precision is several times larger than all of this, so the few questions that
    need it make it again.
    """

    model: Model
    mixing: Array  # as in `Design`
    anchor: Array
    sums: Sums
    solution: Solution
    low: Array  # the corners of the data's bounding box
    high: Array
    log_evidence: Array
    effective_size: Array  # the trace of the hat matrix
    r_squared: Array  # NaN after an update, as it would take all the rows
    rows: Array  # their weight
    missing: Array
    converged: Array
    errors_mark: tuple[()] | None = None  # () if a row had a std_error; jit sees it, as no leaf

    @property
    def has_errors(self) -> bool:
        return self.errors_mark is not None

    @property
    def df(self) -> None:
        """The noise is never integrated out."""

    @property
    def mean(self) -> Array:
        return self.solution.mean

    @property
    def mean_square(self) -> Array:
        """A level of noise from which a later search can go either way."""
        return np.asarray(self.terms.prior.variance)[0] / 100

    @property
    def terms(self) -> Terms:
        return Terms.of(self.model)

    @property
    def design(self) -> Design:
        terms = self.terms
        return Design(terms.lattice, terms.dense.basis, self.mixing, self.anchor)
