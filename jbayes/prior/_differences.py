"""The operator -∇·H∇ by finite differences: its matrix on the smallest mesh, and its spectrum.

H is given by its diagonal `h`, in cells, and its correlation `tilt`.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.trees import Array
from jbayes.basis._lattice import FEWEST_NODES

# By the number of axes: the Robin coefficient that gives an edge the variance of the interior.
_EDGE = {1: 0.5, 2: 0.55}
_FREQUENCIES = 96

_STEP = np.diff(np.eye(FEWEST_NODES), axis=0)
_BEND, _SKEW = _STEP.T @ _STEP, np.abs(_STEP).T @ _STEP / 2
_ENDS = np.diag([1.0, 0, 0, 0, 1])
_MASS = np.eye(FEWEST_NODES) - _ENDS / 2

# The diagonal of H, and its correlation.
Operator = tuple[Array, Array]


def _along_each(matrix: np.ndarray, axes: int) -> list[np.ndarray]:
    return [matrix] if axes == 1 else [np.kron(matrix, _MASS), np.kron(_MASS, matrix)]


def _weights(h: Array, tilt: Array) -> Array:
    """Of the second difference on each axis; and in a plane, of the mixed one and of its square."""
    if len(h) == 1:
        return h
    cross = tilt * jnp.sqrt(h[0] * h[1])
    # At full tilt the last leaves differences along one diagonal alone. It keeps the sum definite.
    return jnp.stack([h[0], h[1], cross, -(cross**2) / h.sum()])


def precision(outer: Operator, inner: Operator) -> Array:
    """1 + 2L + L'² on the smallest mesh, where L is the operator of `outer` and L' of `inner`."""
    axes = len(outer[0])
    mixed = [np.kron(_SKEW.T, _SKEW) + np.kron(_SKEW, _SKEW.T), np.kron(_BEND, _BEND)]
    matrices = np.stack(_along_each(_BEND, axes) + mixed * (axes - 1) + _along_each(_ENDS, axes))
    # Both operators ask for the same slope at an edge.
    slope = _EDGE[axes] / jnp.sqrt(jnp.maximum(outer[0], inner[0]))
    first, second = (
        jnp.tensordot(jnp.concatenate([_weights(*one), one[0] * slope]), matrices, 1)
        for one in (outer, inner)
    )
    mass = _along_each(_MASS, axes)[0]
    return mass + 2 * first + (second / np.diag(mass)[None, :]) @ second


def _spectrum(outer: Operator, inner: Operator) -> tuple[Array, list[Array]]:
    """The same field on an endless mesh, as the variances of waves; and their frequencies by axis.

    The frequencies are those of the midpoint rule, crowded towards zero, where the peak is.
    """
    axes, frequencies, shares = len(outer[0]), [], []
    for axis, h in enumerate(jnp.maximum(outer[0], inner[0])):
        steps = np.arange(0.5 - axis * _FREQUENCIES, _FREQUENCIES)
        tangent = np.tan(math.pi / 2 * steps / _FREQUENCIES)
        tangent, crowding = (
            tangent.reshape((1,) * axis + (-1,) + (1,) * (axes - axis - 1)),
            (1 + 4 * h) ** -0.25,
        )
        frequencies.append(2 * jnp.arctan(crowding * tangent))
        shares.append(crowding * (1 + tangent**2) / (1 + (crowding * tangent) ** 2) / len(steps))
    terms = [4 * jnp.sin(frequency / 2) ** 2 for frequency in frequencies]
    if axes == 2:
        terms += [2 * jnp.sin(frequencies[0]) * jnp.sin(frequencies[1]), terms[0] * terms[1]]
    first, second = (sum(map(jnp.multiply, _weights(*one), terms)) for one in (outer, inner))
    return functools.reduce(jnp.multiply, shares) / (1 + 2 * first + second**2), frequencies


def _in_reverse(function: Callable[..., Array]) -> Callable[..., Array]:
    """A function of many operations and few results, with one Jacobian for all its tangents."""
    wrapped = jax.custom_jvp(function)

    @wrapped.defjvp
    def _(values: tuple[Operator, ...], tangents: tuple[Operator, ...]) -> tuple[Array, Array]:
        slopes = jax.tree.leaves(jax.jacrev(lambda values: function(*values))(values))
        pairs = zip(slopes, jax.tree.leaves(tangents), strict=True)
        return function(*values), sum(jnp.tensordot(a, b, b.ndim) for a, b in pairs)

    return wrapped


@_in_reverse
def variance(outer: Operator, inner: Operator) -> Array:
    """The variance that `precision` gives the field on an endless mesh."""
    return _spectrum(outer, inner)[0].sum()


@_in_reverse
def halfway(outer: Operator, inner: Operator) -> Array:
    """The share of that variance that interpolation misses, halfway along each axis.

    It is measured over two cells and over four, and carried on to one in the same ratio.
    """
    variances, frequencies = _spectrum(outer, inner)
    two, four = (
        jnp.stack([(variances * (1 - jnp.cos(step * one)) ** 2).sum() for one in frequencies])
        for step in (1, 2)
    )
    return two**2 / (four * variances.sum())
