"""Stationary processes of unit variance, as finite sums of waves.

They give the variance that a basis cannot express a covariance, so that draws, averages and
derivatives agree with it. Frequencies are a fixed quadrature of the spectrum.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from jbayes._runtime.backend import special, xp
from jbayes._runtime.trees import Array
from jbayes._runtime.trigonometry import sin_pi
from jbayes.basis._sites import Sites

# Nodes of the quadrature over frequencies beyond a box.
_FINE = 256
# Nodes of the one over frequencies within it.
_BROAD = 768


class Waves(NamedTuple):
    """Σⱼ √weightⱼ (aⱼ cos ωⱼ·x + bⱼ sin ωⱼ·x), for standard normal a and b."""

    indices: tuple[int, ...]  # the columns of x
    origin: Array  # (d,): phases count from here, to keep their digits
    frequencies: Array  # (J, d), in half turns for each unit of x
    weights: Array  # (J,), summing to 1

    def slope_variance(self, index: int) -> Array:
        """The variance of the derivative along a column."""
        if index not in self.indices:
            return xp.zeros(())
        return self.weights @ (np.pi * self.frequencies[:, self.indices.index(index)]) ** 2

    def features(self, X: Array) -> Array:
        """The (2J, n) functions that a and b multiply."""
        phase = self.frequencies @ (X[:, np.array(self.indices)] - self.origin[None, :]).T
        return (xp.sqrt(self.weights)[None, :, None] * _cos_and_sin(phase)).reshape(-1, len(X))

    def _along(self, sites: Sites, axis: int) -> Array:
        """cos and sin of the share of each phase that one axis of a grid gives: (2, J, length)."""
        assert sites.layout is not None
        if sites.layout[axis] not in self.indices:
            return _cos_and_sin(xp.zeros((len(self.weights), sites.shape[axis])))
        k = self.indices.index(sites.layout[axis])
        return _cos_and_sin(xp.outer(self.frequencies[:, k], sites.axes[axis] - self.origin[k]))

    def at(self, sites: Sites, normals: Array) -> Array:
        """The process for coefficients of shape (2J,)."""
        if sites.layout is None:
            return normals @ self.features(sites.points())
        # A shift along one axis rotates each (a, b), so a grid costs one matrix product.
        a, b = normals.reshape(2, -1) * xp.sqrt(self.weights)[None, :]
        for axis in range(len(sites.shape) - 1):
            cos, sin = (part.T[(None,) * axis] for part in self._along(sites, axis))
            a, b = a[..., None, :], b[..., None, :]
            a, b = a * cos + b * sin, b * cos - a * sin
        last = self._along(sites, len(sites.shape) - 1)
        return xp.concatenate([a, b], axis=-1) @ last.reshape(-1, sites.shape[-1])


def _cos_and_sin(phase: Array) -> Array:
    return sin_pi(phase[None] + np.array([0.5, 0])[:, None, None])


@functools.cache
def _nodes(count: int, dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spread numbers in (0, 1), each with a unit vector, by an additive recurrence."""

    primes = [p for p in range(2, 9 * dimensions) if all(p % q for q in range(2, p))][:dimensions]
    steps = np.arange(0.5, count)[:, None]
    if dimensions == 2:
        angle = steps * np.pi * (np.sqrt(5) - 1) / 2
        return steps[:, 0] / count, np.c_[np.cos(angle), np.sin(angle)]
    normals = scipy.special.ndtri(steps * np.sqrt(primes) % 1)
    return steps[:, 0] / count, normals / np.linalg.norm(normals, axis=1, keepdims=True)


def quadrature(
    log_density: Callable[[Array, int], Array],
    dimensions: int,
    cutoffs: Array | None,
    *,
    beyond: bool,
) -> tuple[Array, Array]:
    """Frequencies times lengthscales, with weights, for a spectrum within a box or `beyond` it."""
    u, directions = _nodes(_FINE if beyond else _BROAD, dimensions)
    edge = (
        np.inf if cutoffs is None else -xp.log((np.abs(directions) / cutoffs[None, :]).max(axis=1))
    )
    if beyond:
        log_radius, log_step = edge - 0.5 * np.log1p(-u), -np.log1p(-u)
    else:
        # A logistic spread in the log radius, cut off at the edge.
        middle, width = 0.5 * np.log(dimensions), 0.7
        inside = special.expit((edge - middle) / width)
        log_radius = middle + width * (xp.log(u * inside) - xp.log1p(-u * inside))
        log_step = -np.log(u) - xp.log1p(-u * inside)
    radius = xp.exp(log_radius)
    weights = special.softmax(
        log_density(radius**2, dimensions) + dimensions * log_radius + log_step
    )
    # The floor keeps the root of a weight differentiable.
    return radius[:, None] * directions, weights + 1e-300
