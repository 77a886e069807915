"""A first guess at a lattice model's hyperparameters."""

import itertools

import jax
import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._parameters.learn import is_learned
from jbayes._parameters.space import Space, clip, unknowns, values_of
from jbayes._runtime.backend import xp
from jbayes._runtime.errors import InputError
from jbayes._runtime.kernel import kernel
from jbayes._runtime.precision import EPSILON
from jbayes._runtime.trees import Array, replace
from jbayes._solvers.lattice.local import Design, Terms
from jbayes._solvers.lattice.pattern import number
from jbayes.basis import Lattice
from jbayes.basis._base import side_by_side
from jbayes.prior import Markov

# Where each field's lengthscale starts, in cells of its mesh.
FIRST_LENGTH = 6.0
# The same for its grain.
FIRST_GRAIN = 1.5
# The least variance that a field is given, beside the first guess at it.
_LEAST_SHARE = 1e-7


def _guess_fields(lattice: Lattice, data: Rows, left: np.ndarray) -> tuple[Markov, Array]:
    """A prior and a noise, from the variance of `left` within and among ever larger boxes."""
    means = [left]
    for stride in lattice.meshes.strides[1:]:
        boxes = number(lattice.boxes(data.X, stride), lattice.meshes.shape)
        mass, total = (np.bincount(boxes, data.counts * v)[boxes] for v in (1, left))
        means.append(total / mass)
    pairs = itertools.pairwise([*means, 0 * left])
    squares = np.array([np.average((a - b) ** 2, weights=data.counts) for a, b in pairs])
    # With few rows, each may have a small box to itself.
    squares = np.where(squares > 1e-12 * squares.sum(), squares, squares.sum() / 10)
    squares += (100 * EPSILON * np.abs(data.y).max()) ** 2 or 1e-60
    lengths, level = (k * lattice.cells for k in (FIRST_LENGTH, FIRST_GRAIN)), 0 * squares
    prior = Markov(next(lengths), squares, tilt=level, grain=next(lengths), grain_tilt=level)
    return prior, np.array(squares[0] / 4)


@kernel(mode="numpy")
def _frame(model: Model, mean: Array) -> tuple[Array, Array]:
    """The mixing and the anchor of the dense terms. Flat weights are measured from `mean`."""
    (flat, proper), centre = model.directions(), model.weight_mean()
    active = flat | (proper & xp.isfinite(model.log_variance()))
    mixing = xp.where(active[:, None], model.rotate(xp.eye(len(mean))).T, 0)
    return mixing, centre + xp.where(flat, mixing @ (mean - centre), 0) @ mixing


def first_guess(
    spec: Model, rows: Rows, alone: Model, weights: Array, residuals: np.ndarray
) -> tuple[Model, Design]:
    """A guess at every value, given the dense terms fitted `alone`, their weights and residuals."""
    place, lattice = Terms.of(spec)[:2]
    prior, noise = _guess_fields(lattice, rows, residuals)
    others = slice(len(spec.priors) - 1)
    terms, priors = list(alone.basis.terms[others]), list(alone.priors[others])
    terms.insert(place, lattice)
    priors.insert(place, prior)
    design = Design(lattice, alone.basis, *_frame(alone, weights))
    return jax.device_get((Model(side_by_side(terms), tuple(priors), noise), design))


def floored(spec: Model, guess: Model) -> Model:
    """`spec` with a least variance for each field, so that a search ends where y has no detail."""
    (place, _, prior, _), priors = Terms.of(spec), list(spec.priors)
    if is_learned(variance := prior.variance):
        least = np.minimum(_LEAST_SHARE * Terms.of(guess).prior.variance, variance.high / 2)
        bounded = replace(variance, low=np.where(variance.low > 0, variance.low, least))
        priors[place] = replace(prior, variance=bounded)
    return Model(guess.basis, tuple(priors), spec.noise)


def first_point(spec: Model, guess: Model) -> tuple[Space, np.ndarray]:
    """The space of the unknowns, and the point from which to search: the user's, or the guess."""
    values = []
    for node, typical in zip(unknowns(spec), values_of(spec, guess), strict=True):
        value = typical if node.initial is None else node.initial
        if np.size(value) > 1 and np.shape(value) != np.shape(typical):
            raise InputError("start comes from a lattice with other scales; leave it out.")
        values.append(clip(node, np.broadcast_to(value, np.shape(typical))))
    space = Space.around(spec, values)
    return space, np.asarray(space.pack(values))
