"""The prior covariance of a lattice's fields far from its edges, where it depends only on the lag.

There each field has one stencil, and the reciprocal of its Fourier transform is the spectrum.
"""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.blocks import aligned
from jbayes._runtime.trees import Array
from jbayes._solvers.lattice.local import IN_BOUNDS
from jbayes._solvers.lattice.pattern import number

# By the number of axes: the side of the torus that stands for an endless mesh, a power of two.
_SIDE = {1: 8192, 2: 256}
# By the number of axes: how many hyperparameters one mesh can have.
_OWN = {1: 3, 2: 7}
# The longest lag that is read from the torus, as a share of its side.
_USABLE = 2 / 3


def _by_lag(stencils: np.ndarray, axes: int) -> np.ndarray:
    """The covariance under the first stencil, then its change with each other: (lags, stencils)."""
    side = _SIDE[axes]
    waves = np.exp(2j * np.pi / side * np.outer(np.arange(-2, 3), np.arange(side)))
    last = waves[:, : side // 2 + 1]
    rows = stencils if axes == 1 else waves.T @ stencils.reshape(-1, 5, 5)
    # Products this small keep BLAS to one thread. Its others would spin on, and slow XLA down.
    symbols = rows.real @ last.real.copy() - rows.imag @ last.imag.copy()
    spectrum = 1 / symbols[:1]
    spectra = np.concatenate([spectrum, -symbols[1:] * spectrum**2])
    return np.fft.irfftn(spectra, (side,) * axes, range(1, 1 + axes)).reshape(len(stencils), -1).T


def _rows(array: Array, which: Array) -> Array:
    return jnp.asarray(array).at[which].get(**IN_BOUNDS)


def _between(tables: Array, one: Array, other: Array) -> Array:
    """Each mesh's table between pairs of points (axes, pair, mesh), which lie among its nodes."""
    axes, (meshes, _, layers) = len(one), tables.shape
    (cell, s), (next_cell, t) = ((jnp.floor(end), end - jnp.floor(end)) for end in (one, other))
    lag, side = (next_cell - cell).astype(np.int32), _SIDE[axes]
    mesh = np.arange(meshes, dtype=np.int32)[None, :]
    # Along each axis, the corners of two cells lie at three lags.
    shares = {-1: s * (1 - t), 0: s * t + (1 - s) * (1 - t), 1: (1 - s) * t}
    # Points a whole turn of the torus apart must not pass for neighbours. So the region is cut
    # into smaller boxes, which are taken as independent.
    together = (jnp.floor(one / (_USABLE * side)) == jnp.floor(other / (_USABLE * side))).all(
        axis=0
    )
    total = jnp.zeros(())
    for steps in itertools.product(shares, repeat=axes):
        lags = [(lag[k] + step) & (side - 1) for k, step in enumerate(steps)]
        places = number([jnp.asarray(mesh), *lags], (meshes, *(side,) * axes))
        weight = jnp.where(together, math.prod(shares[step][k] for k, step in enumerate(steps)), 0)
        total += _rows(tables.reshape(-1, layers), places) * weight[..., None]
    return total


class Tables(NamedTuple):
    """Each field's covariance by lag, and its changes with that field's own hyperparameters.

    These are the layers. Weighted by `values` they add up to the lattice's covariance, and weighted
    by a column of `changes`, to one of its derivatives.
    """

    layers: Array  # (mesh, lag, layer of that mesh)
    values: Array
    changes: Array

    @classmethod
    def of(cls, stencils: np.ndarray, changes: np.ndarray, axes: int) -> "Tables":
        """The tables for a stencil of each mesh, and for several changes in them all."""
        layers = aligned((len(stencils), _SIDE[axes] ** axes, 1 + _OWN[axes]))
        picks = np.zeros((len(stencils), 1 + _OWN[axes], len(changes)))
        for mesh, (stencil, moves) in enumerate(zip(stencils, changes.swapaxes(0, 1), strict=True)):
            own = np.flatnonzero(moves.any(axis=1))[: _OWN[axes]]
            picks[mesh, 1 + np.arange(len(own)), own] = 1
            layers[mesh] = _by_lag(np.vstack([stencil, picks[mesh, 1:] @ moves]), axes)
        values = np.tile(np.eye(1 + _OWN[axes])[0], len(stencils))
        return cls(layers, values, picks.reshape(len(values), -1))

    def within(self, position: Array) -> Array:
        """The layers for each two rows of a patch: (row, row, layer).

        `position` is in each mesh's cells, from a node just below the patch: (row, axis, mesh).
        """
        first, second = np.array(np.triu_indices(size := len(position)), np.int32)
        pairs = np.zeros((size, size), np.int32)
        pairs[first, second] = pairs[second, first] = np.arange(len(first))
        ends = (_rows(position, which).swapaxes(0, 1) for which in (first, second))
        # The barrier keeps XLA from working out each pair twice.
        found = jax.lax.optimization_barrier(_between(self.layers, *ends))
        return _rows(found.reshape(len(first), -1), pairs)
