"""Checking a lattice's intervals on gaps cut from its own rows.

The evidence is ruled by the finest detail. A field that is smoother there than a mesh can be,
such as resampled terrain, then gets too little variance at the scale of a gap.
"""

from typing import NamedTuple

import jax
import numpy as np

from jbayes._foundation.trees import replace
from jbayes._gaussian.model import Model
from jbayes._lattice.belief import LatticeBelief
from jbayes._lattice.evidence import condition
from jbayes._lattice.pattern import number
from jbayes._lattice.predict import moments_at
from jbayes._lattice.rows import Data, gather
from jbayes._lattice.stencils import coefficients_of
from jbayes._models.rough.specify import on_device
from jbayes.basis._sites import Sites

# The side of a gap, and of the strips between gaps, in cells of the second mesh.
_SIDE = 5
_FEWEST_GAPS = 8
# Squared errors, in units of their variance, are cut off here and tolerated up to there.
_OUTLYING, _TOLERATED = 25.0, 1.25


class _Errors(NamedTuple):
    """How a model predicts the rows in the gaps."""

    squares: np.ndarray  # in units of the variance
    variance: np.ndarray

    @property
    def width(self) -> float:
        """The share that the variance is of what it should be."""
        return 1 / float(self.squares.mean())

    @property
    def loss(self) -> float:
        return float(np.mean(self.squares + np.log(self.variance)))


def _errors(belief: LatticeBelief, model: Model, data: Data, held: np.ndarray) -> _Errors:
    design, given = belief.design, coefficients_of(model)
    sums = gather(design, given.noise, on_device(data._replace(weight=data.weight * ~held)))
    solution = condition(design.pattern, given.precision, sums)[0]
    rest = belief._replace(model=model, solution=solution)
    mean, variance = jax.device_get(moments_at(rest, Sites((data.X[held],)), given.noise[0]))
    variance = variance + data.error_variance[held]
    return _Errors(np.minimum((data.y[held] - mean) ** 2 / variance, _OUTLYING), variance)


def _too_narrow(squares: np.ndarray, gaps: np.ndarray) -> bool:
    """Whether the errors are too large, by more than the differences among gaps could explain."""
    scatter = np.bincount(gaps, squares - squares.mean())
    return bool(squares.mean() > max(_TOLERATED, 1 + 2 * np.linalg.norm(scatter) / len(squares)))


def _widened(belief: LatticeBelief, extra: float) -> Model:
    place, _, prior, _ = belief.terms
    priors = list(belief.model.priors)
    priors[place] = replace(prior, variance=prior.variance + extra * np.eye(len(prior.variance))[1])
    return belief.model._replace(priors=tuple(priors))


def widened_for_gaps(belief: LatticeBelief, data: Data) -> Model | None:
    """The model with more variance on its second mesh, if gaps are predicted better that way."""
    _, lattice, prior, _ = belief.terms
    boxes = lattice.boxes(data.X, _SIDE * lattice.ratio)
    held = (boxes % 2 == 1).all(axis=0)
    names, gaps = np.unique(number(boxes[:, held], lattice.nodes), return_inverse=True)
    if lattice.scales < 3 or len(names) < _FEWEST_GAPS or held.all():
        return None
    before = _errors(belief, belief.model, data, held)
    if not _too_narrow(before.squares, gaps):
        return None
    # The variance in a gap is nearly linear in the mesh's, so one secant step will do.
    extra = 2 * (1 / before.width - 1) * float(before.variance.mean())
    after = _errors(belief, _widened(belief, extra), data, held)
    if after.loss >= before.loss or after.width <= before.width:
        return None
    extra *= (1 - before.width) / (after.width - before.width)
    return _widened(belief, min(extra, float(prior.variance.sum())))
