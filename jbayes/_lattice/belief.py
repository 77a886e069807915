"""The posterior under a lattice model."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jbayes._foundation.trees import Array
from jbayes._gaussian.model import Model
from jbayes._lattice.evidence import Solution
from jbayes._lattice.local import Design, Terms
from jbayes._lattice.rows import Sums


class Tally(NamedTuple):
    """Facts about the rows that were fitted."""

    count: Array  # their weight
    missing: Array
    average: Array  # of y
    spread: Array  # the sum of squares about that
    has_errors: Array


class LatticeBelief(NamedTuple):
    """Normal weights for `model.basis`, whose covariance is known only where predictions need it.

    The factor of the precision is ten times larger than all of this, so it is made again by the
    few questions that need it.
    """

    model: Model
    mixing: Array  # as in `Design`
    anchor: Array
    sums: Sums
    solution: Solution
    log_evidence: Array
    effective_size: Array
    residual_squares: Array  # NaN after an update, as it would take all the rows
    tally: Tally
    converged: Array
    df: None = None  # the noise is never integrated out

    @property
    def mean(self) -> Array:
        return self.solution.mean

    @property
    def terms(self) -> Terms:
        return Terms.of(self.model)

    @property
    def design(self) -> Design:
        terms = self.terms
        return Design(terms.lattice, terms.dense.basis, self.mixing, self.anchor)
