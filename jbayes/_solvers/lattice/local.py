"""The few functions that are not zero at each point, and the entries that their products touch."""

import itertools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jbayes._model.model import Model
from jbayes._runtime.device import on_cpu
from jbayes._runtime.padding import power_below
from jbayes._runtime.trees import Array
from jbayes._solvers.lattice.frontal import IN_BOUNDS
from jbayes._solvers.lattice.pattern import Pattern, number, window
from jbayes.basis import Basis, Constant, Lattice
from jbayes.basis._bands import khatri_rao
from jbayes.basis._base import side_by_side
from jbayes.prior import Markov, Normal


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

    def at(self, X: Array) -> "Local":
        """The features at the rows of X. Beyond the lattice, they are those of its nearest edge."""
        meshes, position = self.lattice.meshes, self.lattice.position(X)
        last = np.array(meshes.shape, float)[:, None] - 1
        inside = jnp.where(position < 0, 0, jnp.where(position > last, last, position))
        cell = jnp.minimum(jnp.floor(inside), last - 1).astype(np.int32)
        cells = [cell // stride for stride in meshes.strides]
        shares = [inside / s - c.astype(float) for s, c in zip(meshes.strides, cells, strict=True)]
        features = self.basis.features(X)
        return Local(
            self.pattern,
            cells,
            jnp.stack([khatri_rao([jnp.stack([1 - t, t]) for t in share]) for share in shares]),
            self.mixing @ features,
            self.anchor @ features,
            khatri_rao([jnp.stack([1 - t, 4 * t * (1 - t), t]) for t in shares[0]]),
            (position - inside) * self.lattice.spacing[:, None],
        )


class Local(NamedTuple):
    """The features at n points."""

    pattern: Pattern
    cells: list[Array]  # on each mesh, the cell of each point: (axes, n)
    hats: Array  # the functions of that cell's corners: (scales, corners, n)
    dense: Array  # (p, n)
    offset: Array  # the function's value when every unknown is zero
    bubbles: Array  # quadratics at the corners, edges and centre of the finest cell
    outside: Array  # the step from the lattice's edge to the point: (axes, n)

    def _corners(self, scale: int) -> Array:
        """(axes, corners, n)."""
        return self.cells[scale][:, None, :] + window(self.pattern.axes, 0, 1)[:, :, None]

    def _nodes(self, scale: int) -> Array:
        return number(self._corners(scale), self.pattern.meshes.shapes[scale])

    def linear(self) -> tuple[Array, Array]:
        """The unknowns whose features are not zero, and those features: each (k, n)."""
        pattern, count = self.pattern, len(self.offset)
        nodes = [pattern.meshes.starts[k] + self._nodes(k) for k in range(len(self.cells))]
        rest = np.arange(pattern.nodes, pattern.size, dtype=np.int32)[:, None]
        return (
            jnp.concatenate([*nodes, jnp.broadcast_to(rest, (pattern.dense, count))]),
            jnp.concatenate([self.hats.reshape(-1, count), self.dense]),
        )

    def quadratic(self) -> tuple[Array, Array]:
        """The entries of φφᵀ that are not zero, and their values as a quadratic form."""
        pattern, axes, (unknowns, features) = self.pattern, self.pattern.axes, self.linear()
        corners, places, values = window(axes, 0, 1), [], []
        a, b = np.triu_indices(2**axes)
        step = number(corners[:, b] - corners[:, a], (5,) * axes)[:, None]
        for scale, hats in enumerate(self.hats):
            places.append(unknowns[scale * 2**axes + a] * pattern.half + step)
            values.append(np.where(a == b, 1.0, 2.0)[:, None] * hats[a] * hats[b])
        for fine, coarse, start in pattern.pairs():
            first = (self._corners(fine) - 1) // pattern.meshes.ratio ** (coarse - fine)
            within = number(self._corners(coarse)[:, None] - first[:, :, None], (3,) * axes)
            places.append(start + self._nodes(fine)[:, None] * 3**axes + within)
            values.append(2 * self.hats[fine][:, None] * self.hats[coarse][None])
        column = np.arange(pattern.dense, dtype=np.int32)[None, :, None]
        twice = np.where(np.arange(len(features)) < len(features) - pattern.dense, 2.0, 1.0)
        places.append(pattern.border_start + unknowns[:, None] * pattern.dense + column)
        values.append((twice[:, None] * features)[:, None] * self.dense[None])
        count = len(self.offset)
        return (
            jnp.concatenate([part.reshape(-1, count) for part in places]),
            jnp.concatenate([part.reshape(-1, count) for part in values]),
        )

    def value(self, weights: Array) -> Array:
        """The function for weights (..., unknowns), without the offset."""
        unknowns, features = self.linear()
        picked = weights.at[..., unknowns].get(**IN_BOUNDS)
        return jnp.einsum("...kn,kn->...n", picked, features)

    def variance(self, inverse: Array) -> Array:
        """φᵀSφ, given the covariance S at the entries of the pattern."""
        places, values = self.quadratic()
        return (inverse.at[places].get(**IN_BOUNDS) * values).sum(axis=0)


def bubble_variances(prior: Markov, lattice: Lattice) -> Array:
    """The prior variance of each of `Local.bubbles`: what interpolation between nodes misses."""
    halfway = prior.between_nodes(lattice)
    # At the centre of a cell a quarter of both is left, once the four edges have had their say.
    shares = [
        np.array(middle, float) / max(sum(middle), 1) ** 2
        for middle in itertools.product([False, True, False], repeat=len(halfway))
    ]
    return np.array(shares) @ halfway


def chunk_for(pattern: Pattern) -> int:
    """How many points to take at once."""
    width = pattern.meshes.scales * 2**pattern.axes + pattern.dense
    return max(power_below((1 << 19 if on_cpu() else 1 << 26) // width**2), 16)
