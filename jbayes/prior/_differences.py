"""The operator -∇·H∇ by finite differences: its matrix on the smallest mesh, and its spectrum.

Every function takes several meshes at once, along the first axis of each array. They all take
complex numbers too, so that a complex step gives their derivatives.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array
from jbayes.basis._lattice import FEWEST_NODES

# By the number of axes: the Robin coefficient that gives an edge the variance of the interior.
_EDGE = {1: 0.5, 2: 0.55}
# The points of the quadrature over frequency, from 0 to π.
_FREQUENCIES = 96


class Operator(NamedTuple):
    """H on each mesh."""

    diagonal: Array  # in squared cells: (meshes, axes)
    tilt: Array  # its correlation: (meshes,)

    def weights(self) -> Array:
        """Of each axis's second difference; in a plane, also of the mixed one and its square."""
        if self.diagonal.shape[1] == 1:
            return self.diagonal
        h, k = self.diagonal.T
        cross = self.tilt * (h * k) ** 0.5
        # At full tilt the last leaves differences along one diagonal. It keeps the sum definite.
        return xp.stack([h, k, cross, -(cross**2) / (h + k)], axis=1)


def _larger(outer: Operator, inner: Operator) -> Array:
    """The larger diagonal, by real part. At a tie each has half of the derivative."""
    gap = outer.diagonal - inner.diagonal
    return (outer.diagonal + inner.diagonal + xp.sign(gap.real) * gap) / 2


@functools.cache
def _matrices(axes: int) -> tuple[np.ndarray, np.ndarray]:
    """The mass matrix; and the matrices for `Operator.weights`, then for the edges of each axis."""
    step, ends = np.diff(np.eye(FEWEST_NODES), axis=0), np.diag([1.0, 0, 0, 0, 1])
    bend, skew, mass = step.T @ step, np.abs(step).T @ step / 2, np.eye(FEWEST_NODES) - ends / 2
    if axes == 1:
        return mass, np.stack([bend, ends])
    bends, edges = ([np.kron(one, mass), np.kron(mass, one)] for one in (bend, ends))
    mixed = [np.kron(skew.T, skew) + np.kron(skew, skew.T), np.kron(bend, bend)]
    return np.kron(mass, mass), np.stack(bends + mixed + edges)


def precision(outer: Operator, inner: Operator) -> Array:
    """1 + 2L + L'² on the smallest mesh, where L is the operator of `outer` and L' of `inner`."""
    axes = outer.diagonal.shape[1]
    mass, matrices = _matrices(axes)
    # Both operators ask for the same slope at an edge.
    slope = _EDGE[axes] / _larger(outer, inner) ** 0.5
    first, second = (
        xp.tensordot(xp.concatenate([one.weights(), one.diagonal * slope], axis=1), matrices, 1)
        for one in (outer, inner)
    )
    return mass[None] + 2 * first + (second / np.diag(mass)[None, None, :]) @ second


class _Quadrature(NamedTuple):
    """Frequencies ω along one axis. Each array has the shape (meshes, frequencies)."""

    share: Array  # the weight of each
    bend: Array  # 2 - 2 cos ω, the transform of a second difference
    sine: Array

    @classmethod
    def of(cls, diagonal: Array, *, both_signs: bool) -> "_Quadrature":
        """The midpoint rule, crowded towards zero, where the spectrum has its peak."""
        steps = np.arange(0.5 - both_signs * _FREQUENCIES, _FREQUENCIES)
        even = np.tan(math.pi / 2 * steps / _FREQUENCIES)[None, :]
        crowding = (1 + 4 * diagonal[:, None]) ** -0.25
        tangent = crowding * even  # of ω / 2
        scale = 1 / (1 + tangent**2)
        share = crowding * (1 + even**2) * scale / len(steps)
        return cls(share, 4 * tangent**2 * scale, 2 * tangent * scale)

    def filters(self) -> Array:
        """The shares times 1, (1 - cos ω)² and (1 - cos 2ω)²: (meshes, 3, frequencies)."""
        gains = self.share, self.share * self.bend**2 / 4, self.share * 4 * (self.sine**2) ** 2
        return xp.stack(gains, axis=1)


def _transform(weights: Array, down: _Quadrature, across: _Quadrature) -> Array:
    """That of an operator in a plane, at each pair of frequencies."""
    h, k, cross, square = weights.T[:, :, None]
    left = xp.stack([h * down.bend, k + square * down.bend, 2 * cross * down.sine], axis=2)
    return left @ xp.stack([xp.ones_like(across.bend), across.bend, across.sine], axis=1)


def variances(outer: Operator, inner: Operator) -> tuple[Array, Array]:
    """The variance that `precision` gives the field on an endless mesh: (meshes,).

    Also the share of it that interpolation misses halfway along each axis: (meshes, axes). That is
    measured over two cells and over four, and carried on to one in the same ratio.
    """
    larger = _larger(outer, inner).T
    rules = [_Quadrature.of(one, both_signs=axis > 0) for axis, one in enumerate(larger)]
    if len(rules) == 1:
        first, second = ((one.diagonal * rules[0].bend)[:, :, None] for one in (outer, inner))
    else:
        first, second = (_transform(one.weights(), *rules) for one in (outer, inner))
    sums = rules[0].filters() @ (1 / (1 + 2 * first + second**2))
    if len(rules) == 2:
        pairs = sums @ rules[1].filters().mT
        sums = xp.stack([pairs[:, :, 0], pairs[:, 0, :]], axis=2)
    total, two, four = sums.swapaxes(0, 1)
    return total[:, 0], two**2 / (four * total)
