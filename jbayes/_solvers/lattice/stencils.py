"""The prior's sparse matrices, from a few stencils: away from the edges, all rows are alike."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._model.model import Model
from jbayes._parameters.space import Space
from jbayes._runtime.backend import xp
from jbayes._runtime.host import host
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, namespace, replace
from jbayes._solvers.lattice.capacity import at_hand, repadded
from jbayes._solvers.lattice.local import IN_BOUNDS, Terms, bubble_variances
from jbayes._solvers.lattice.pattern import Pattern, layout, number, window
from jbayes.basis._base import side_by_side
from jbayes.basis._lattice import FEWEST_NODES, Lattice, Meshes
from jbayes.prior import Markov

S = TypeVar("S")
T = TypeVar("T")

# With less noise than this, beside the geometric mean of the lattice's variance and the part of it
# that lies between nodes, a row's leverage would lose all its digits.
_LEAST_NOISE = 1e-5
# The imaginary step that gives derivatives. Its square is far below rounding.
_COMPLEX_STEP = 2.0**-60


class Coefficients(NamedTuple):
    """All that the hyperparameters decide. A stencil is a row of a matrix, in its 5 × 5 window."""

    precision: Array  # the stencil of Q for each kind of unknown
    noise: Array  # the variance of the noise, then that of each bubble


class _Settings(NamedTuple):
    """The hyperparameters of a model, in the form from which its coefficients are worked out."""

    prior: Markov
    dense_precision: Array  # of each dense unknown; 0 if it is flat
    noise: Array


def _settings(model: Model) -> _Settings:
    """The settings of a model whose hyperparameters are all numbers."""
    _, _, prior, dense = Terms.of(model)
    flat, proper = dense.directions()
    # A weight that is held at zero has no feature, and any precision will do for it.
    log_variance = xp.where(proper & xp.isfinite(dense.log_variance()), dense.log_variance(), 0)
    return _Settings(prior, xp.where(flat, 0, xp.exp(-log_variance)), model.noise)


def _on_smallest_mesh(model: Model) -> Model:
    """The model with the same settings, but with a lattice that is the same for every size.

    A kernel that takes it is compiled once for all meshes. Its hyperparameters may be unknown.
    """
    (place, lattice, *_), terms = Terms.of(model), list(model.basis.terms)
    terms[place] = replace(lattice, meshes=Meshes((FEWEST_NODES,) * len(lattice.reads), 1, 2))
    return model._replace(basis=side_by_side(terms))


def _stencils(matrices: Array, axes: int) -> Array:
    """The rows of matrices over the smallest mesh, each in the window around its own node."""
    nodes = window(axes, 0, FEWEST_NODES - 1)
    others = nodes[:, :, None] + window(axes, -2, 2)[:, None, :]
    inside = ((others >= 0) & (others < FEWEST_NODES)).all(axis=0)
    columns = np.where(inside, number(others, (FEWEST_NODES,) * axes), 0)
    picked = matrices[:, np.arange(len(columns))[:, None], columns]
    return picked * inside.astype(float)[None]


class _Fields(NamedTuple):
    """What the prior of the lattice decides. The first axis of each array is the mesh."""

    stencils: Array  # (scales, kinds, window)
    bubbles: Array  # (1, count): their variances, which depend on the finest mesh alone

    @classmethod
    def of(cls, prior: Markov, lattice: Lattice) -> "_Fields":
        stencils = _stencils(prior.precisions(lattice), len(lattice.reads))
        return cls(stencils, bubble_variances(prior, lattice)[None])


def _combined(fields: _Fields, given: _Settings) -> Coefficients:
    width = fields.stencils.shape[-1]
    own = xp.outer(given.dense_precision, _centre(width))
    least = _LEAST_NOISE * xp.sqrt(given.prior.variance.sum()) * xp.sqrt(fields.bubbles.max())
    return Coefficients(
        xp.concatenate([fields.stencils.reshape(-1, width), own]),
        xp.append(least * (1 + (given.noise / least) ** 4) ** 0.25, fields.bubbles),
    )


@kernel(mode="numpy")
def coefficients(model: Model) -> Coefficients:
    """The coefficients of a model whose hyperparameters are all numbers."""
    given = _settings(model)
    return _combined(_Fields.of(given.prior, Terms.of(model).lattice), given)


def coefficients_of(model: Model) -> Coefficients:
    """`coefficients`, on the host."""
    with host():
        return jax.device_get(coefficients(model))


def _derivative(function: Callable[[S], T], point: S, direction: S) -> T:
    """For a tiny h, the imaginary part of f(x + ihv) is h times the derivative along v."""
    moved = jax.tree.map(lambda x, v: x + 1j * _COMPLEX_STEP * v, point, direction)
    return jax.tree.map(lambda value: value.imag / _COMPLEX_STEP, function(moved))


def _field_changes(prior: Markov, changes: Markov, lattice: Lattice) -> _Fields:
    """The meshes are independent, so one step serves a hyperparameter on all of them at once."""
    (leaves, structure), fields = jax.tree.flatten(prior), partial(_Fields.of, lattice=lattice)
    terms = []
    for k, moves in enumerate(jax.tree.leaves(changes)):
        for axis in np.ndindex(moves.shape[2:]):
            own, direction = moves[:, :, *axis], [np.zeros_like(leaf) for leaf in leaves]
            direction[k][:, *axis] = unit = np.where(own.any(axis=0), np.abs(own).max(axis=0), 1)
            slopes = _derivative(fields, prior, jax.tree.unflatten(structure, direction))
            steps = own / unit[None, :]
            terms.append([np.einsum("ds,s...->ds...", steps[:, : len(a)], a) for a in slopes])
    return _Fields(*(np.sum(parts, axis=0) for parts in zip(*terms, strict=True)))


@np.errstate(all="ignore")  # as in JAX: a search steps back from a point that gives NaN
def linearise(space: Space, at: Array) -> tuple[Coefficients, Coefficients]:
    """`space.linearise(coefficients, at)`, with only the settings compiled, once for all meshes.

    XLA would take longer to compile the other derivatives than NumPy takes for a whole search.
    """
    lattice = jax.device_get(Terms.of(space.tree).lattice)
    given, changes = replace(space, tree=_on_smallest_mesh(space.tree)).linearise(_settings, at)
    point = _Fields.of(given.prior, lattice), given
    moves = _field_changes(given.prior, changes.prior, lattice), changes
    directions = (jax.tree.map(itemgetter(k), moves) for k in range(len(changes.noise)))
    slopes = [_derivative(lambda pair: _combined(*pair), point, one) for one in directions]
    return _combined(*point), Coefficients(*map(np.stack, zip(*slopes, strict=True)))


def _centre(width: int) -> np.ndarray:
    """The stencil of the identity."""
    return np.eye(width)[width // 2]


def made_proper(stencils: np.ndarray) -> tuple[np.ndarray, int]:
    """Stencils with a precision of 1 for each flat weight, and the number of those."""
    flat = ~stencils.any(axis=1)
    return stencils + np.outer(flat, _centre(stencils.shape[1])), int(flat.sum())


def _halves(stencils: Array, pattern: Pattern) -> Array:
    """The part of each stencil that the pattern keeps, as a quadratic form."""
    twice = np.r_[1.0, np.full(pattern.half - 1, 2.0)]
    return stencils[..., -pattern.half :] * np.broadcast_to(
        twice, (*stencils.shape[:-1], len(twice))
    )


def _kinds(pattern: Pattern) -> Array:
    return at_hand(layout(pattern).kinds)[: pattern.size]


def plus(stencils: Array, other: Array, pattern: Pattern) -> Array:
    """A matrix plus another, which is given at the entries of the pattern, as the sum is."""
    own, other = at_hand(_halves(stencils, pattern))[_kinds(pattern)].ravel(), at_hand(other)
    return namespace(own).concatenate([own + other[: len(own)], other[len(own) :]])


def traces(stencils: Array, inverse: Array, pattern: Pattern) -> np.ndarray:
    """The trace of `inverse` times each of several matrices."""
    halves, half = _halves(stencils, pattern).reshape(len(stencils), -1), pattern.half
    slots = (_kinds(pattern)[:, None] * half + np.arange(half, dtype=np.int32)[None, :]).ravel()
    by_slot = namespace(slots).bincount(slots, at_hand(inverse)[: len(slots)], halves.shape[1])
    return np.asarray(halves) @ np.asarray(by_slot)


@kernel()
def _times(stencils: Array, vector: Array, kinds: Array, neighbours: Array) -> Array:
    near = jnp.asarray(vector).at[neighbours].get(**IN_BOUNDS)
    return jax.lax.map(lambda one: (one.at[kinds].get(**IN_BOUNDS) * near).sum(axis=1), stencils)


def times(stencils: Array, vector: Array, pattern: Pattern) -> Array:
    """Each of several matrices times a vector: (matrices, unknowns)."""
    found = _times(stencils, repadded(vector, pattern.padded_size), *layout(pattern)[1:])
    return at_hand(found)[:, : pattern.size]


def parts(stencils: np.ndarray, axes: int, scales: int) -> tuple[np.ndarray, np.ndarray]:
    """The stencil of each mesh far from its edges, and the diagonal at the dense weights."""
    each = FEWEST_NODES**axes
    meshes, dense = np.split(stencils, [scales * each], axis=-2)
    return meshes[..., each // 2 :: each, :], dense[..., 5**axes // 2]
