"""The few functions that are not zero at each point, and the entries that their products touch."""

import itertools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jbayes._model.model import Model
from jbayes._runtime.device import on_cpu
from jbayes._runtime.padding import power_below
from jbayes._runtime.trees import Array, Module
from jbayes._solvers.lattice.pattern import Pattern, number, window
from jbayes.basis import Basis, Constant, Lattice
from jbayes.basis._base import side_by_side
from jbayes.prior import Markov, Normal

# Indexing with no checks, for places that are right by construction.
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Terms(NamedTuple):
    """A model taken apart: its lattice, and a model of all its other terms."""

    place: int  # of the lattice among the terms
    lattice: Lattice
    prior: Markov
    dense: Model

    @classmethod
    def of(cls, model: Model) -> "Terms":
        terms, priors = list(model.basis.terms), list(model.priors)
        place = next(k for k, prior in enumerate(priors) if isinstance(prior, Markov))
        lattice, prior = terms.pop(place), priors.pop(place)
        assert isinstance(lattice, Lattice)
        assert isinstance(prior, Markov)
        if not terms:  # a weight held at zero spares everything else an empty case
            terms, priors = [Constant()], [Normal(0.0, 0.0)]
        return cls(place, lattice, prior, Model(side_by_side(terms), tuple(priors), model.noise))


class Design(NamedTuple):
    """The features of the unknowns. The dense ones are those of their priors' own directions."""

    lattice: Lattice
    basis: Basis  # the dense terms
    mixing: Array  # their weights are anchor + mixingᵀ · unknowns
    anchor: Array

    @property
    def pattern(self) -> Pattern:
        return Pattern(self.lattice.meshes, self.basis.size)

    @property
    def features(self) -> "Features":
        """The design in the form that kernels take."""
        lattice, pattern = self.lattice, self.pattern
        return Features(
            *(lattice.reads, lattice.ratio, lattice.low, lattice.spacing),
            np.array(lattice.meshes.shapes, np.int32),
            np.array(lattice.meshes.starts, np.int32),
            np.array([*(start for *_, start in pattern.pairs()), pattern.dense_start], np.int32),
            *(self.basis, self.mixing, self.anchor),
        )

    def at(self, X: Array) -> "Local":
        return self.features.at(X)


def _tensor_product(factors: list[Array]) -> Array:
    """All products of one of the `factors`, each (..., axes, n), for each axis: (..., count, n)."""
    product = jnp.ones(())
    for axis, picks in enumerate(window(factors[0].shape[-2], 0, len(factors) - 1)):
        first, *others = (factor[..., axis, None, :] for factor in factors)
        picks = picks.reshape(*(1,) * (first.ndim - 2), -1, 1)
        # Unlike stacking or indexing, choosing needs no compiled loop of its own.
        for k, other in enumerate(others, 1):
            first = jnp.where(picks == k, other, first)
        product = product * first
    return product


class Features(Module):
    """A design whose mesh sizes are data, so that one compiled kernel serves every size."""

    reads: tuple[int, ...] = eqx.field(static=True)
    ratio: int = eqx.field(static=True)
    low: Array
    spacing: Array
    shapes: Array  # the nodes of each mesh: (scales, axes)
    starts: Array  # as in `Meshes`
    entry_starts: Array  # where the entries of each pair of meshes begin, then the dense ones
    basis: Basis
    mixing: Array
    anchor: Array

    @property
    def features(self) -> "Features":
        """So that a kernel can take a design in either form."""
        return self

    @property
    def strides(self) -> np.ndarray:
        return float(self.ratio) ** np.arange(len(self.shapes))

    @property
    def chunk(self) -> int:
        """How many points to take at once."""
        width = len(self.shapes) * 2 ** len(self.reads) + self.basis.size
        return max(power_below((1 << 19 if on_cpu() else 1 << 26) // width**2), 16)

    def position(self, X: Array) -> Array:
        """As `Lattice.position`."""
        columns = jnp.stack([X[:, index] for index in self.reads])
        return (columns - self.low[:, None]) / self.spacing[:, None]

    def at(self, X: Array) -> "Local":
        """The features at the rows of X. Beyond the lattice, they are those of its nearest edge."""
        position, last = self.position(X), self.shapes[0].astype(float)[:, None] - 1
        inside = jnp.where(position < 0, 0, jnp.where(position > last, last, position))
        strides = self.strides[:, None, None]
        # The half keeps a rounded quotient on the right side of a whole number.
        cells = jnp.floor((jnp.minimum(jnp.floor(inside), last - 1)[None] + 0.5) / strides)
        shares, dense = inside[None] / strides - cells, self.basis.features(X)
        finest = shares[0]
        return Local(
            self,
            cells.astype(np.int32),
            _tensor_product([1 - shares, shares]),
            self.mixing @ dense,
            self.anchor @ dense,
            _tensor_product([1 - finest, 4 * finest * (1 - finest), finest]),
            (position - inside) * self.spacing[:, None],
        )


class Local(NamedTuple):
    """The features at n points."""

    features: Features
    cells: Array  # on each mesh, the cell of each point: (scales, axes, n)
    hats: Array  # the functions of that cell's corners: (scales, corners, n)
    dense: Array  # (p, n)
    offset: Array  # the function's value when every unknown is zero
    bubbles: Array  # quadratics at the corners, edges and centre of the finest cell
    outside: Array  # the step from the lattice's edge to the point: (axes, n)

    def _corners(self) -> Array:
        """The corners of each cell: (axes, scales, corners, n)."""
        offsets = window(self.cells.shape[1], 0, 1)
        return self.cells.swapaxes(0, 1)[:, :, None, :] + offsets[:, None, :, None]

    def _nodes(self) -> Array:
        """The same, by their numbers within each mesh: (scales, corners, n)."""
        return number(self._corners(), list(self.features.shapes.T[:, :, None, None]))

    def linear(self) -> tuple[Array, Array]:
        """The unknowns whose features are not zero, and those features: each (k, n)."""
        starts, count = self.features.starts, len(self.offset)
        nodes = starts[:-1, None, None] + self._nodes()
        rest = starts[-1] + jax.lax.broadcasted_iota(np.int32, self.dense.shape, 0)
        return (
            jnp.concatenate([nodes.reshape(-1, count), rest]),
            jnp.concatenate([self.hats.reshape(-1, count), self.dense]),
        )

    def _within_meshes(self) -> tuple[Array, Array]:
        """The part of `quadratic` in the first run of the pattern."""
        axes = self.cells.shape[1]
        corners, (a, b) = window(axes, 0, 1), np.triu_indices(2**axes)
        step = number(corners[:, b] - corners[:, a], (5,) * axes)[None, :, None]
        unknowns = self.features.starts[:-1, None, None] + self._nodes()
        twice = np.where(a == b, 1.0, 2.0)[None, :, None]
        return unknowns[:, a] * (5**axes // 2 + 1) + step, twice * self.hats[:, a] * self.hats[:, b]

    def _between_meshes(self) -> tuple[Array, Array]:
        """The part in the second run."""
        (scales, axes, _), corners = self.cells.shape, self._corners()
        fine, coarse = np.triu_indices(scales, 1)
        ratios = self.features.strides[coarse - fine][None, :, None, None]
        first = jnp.floor((corners[:, fine].astype(float) - 0.5) / ratios).astype(np.int32)
        own = self.features.entry_starts[:-1, None, None] + self._nodes()[fine] * 3**axes
        own, other = own - number(first, (3,) * axes), number(corners[:, coarse], (3,) * axes)
        values = 2 * self.hats[fine][:, :, None] * self.hats[coarse][:, None]
        return own[:, :, None] + other[:, None], values

    def _with_dense(self) -> tuple[Array, Array]:
        """The part in the third run."""
        (unknowns, features), width = self.linear(), len(self.dense)
        column = np.arange(width, dtype=np.int32)[None, :, None]
        twice = np.where(np.arange(len(features)) < len(features) - width, 2.0, 1.0)
        places = self.features.entry_starts[-1] + unknowns[:, None] * width + column
        return places, (twice[:, None] * features)[:, None] * self.dense[None]

    def quadratic(self) -> tuple[Array, Array]:
        """The entries of φφᵀ that are not zero, and their values as a quadratic form."""
        runs = self._within_meshes(), self._between_meshes(), self._with_dense()
        places, values = ([run[k].reshape(-1, len(self.offset)) for run in runs] for k in (0, 1))
        return jnp.concatenate(places), jnp.concatenate(values)

    def value(self, weights: Array) -> Array:
        """The function for weights (..., unknowns), without the offset."""
        unknowns, features = self.linear()
        picked = jnp.asarray(weights).at[..., unknowns].get(**IN_BOUNDS)
        return jnp.einsum("...kn,kn->...n", picked, features)

    def variance(self, inverse: Array) -> Array:
        """φᵀSφ, given the covariance S at the entries of the pattern."""
        places, values = self.quadratic()
        return (jnp.asarray(inverse).at[places].get(**IN_BOUNDS) * values).sum(axis=0)


def bubble_variances(prior: Markov, lattice: Lattice) -> Array:
    """The prior variance of each of `Local.bubbles`: what interpolation between nodes misses."""
    halfway = prior.between_nodes(lattice)
    # At the centre of a cell a quarter of both is left, once the four edges have had their say.
    shares = [
        np.array(middle, float) / max(sum(middle), 1) ** 2
        for middle in itertools.product([False, True, False], repeat=len(halfway))
    ]
    return np.array(shares) @ halfway
