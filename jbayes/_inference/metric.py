"""The warm-up's estimate of the shape of a posterior: the inverse mass matrix of NUTS."""

import numpy as np

from jbayes._runtime.trees import Array

# The weight of the previous estimate, in draws.
_MEMORY = 1e-3
# The share of the gradients' variance that a normal distribution may leave unexplained.
_NEARLY_NORMAL = 0.1


def windows(size: int) -> list[int]:
    """The lengths of the stages of warm-up. The last one tunes only the step size."""
    return [24, 40 + 2 * size, 100 + 6 * size, 60]


def _power(matrix: np.ndarray, power: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    values = np.maximum(values, 1e-12 * values[..., -1:])
    return (vectors * values[..., None, :] ** power) @ vectors.mT


def _scatter(rows: Array) -> np.ndarray:
    centred = rows - rows.mean(axis=-2, keepdims=True)
    return np.asarray(centred.mT @ centred) + _MEMORY * np.eye(rows.shape[-1])


def estimate_metric(points: Array, gradients: Array, previous: np.ndarray) -> np.ndarray:
    """The geometric mean of the draws' covariance and the inverse of their gradients' covariance.

    For a normal posterior this is exact after a handful of draws, however they are placed, which
    is what lets the warm-up be short. Arrays are (chain, draw, size), and (chain, size, size).
    """
    frame = np.linalg.cholesky(previous)
    spread, slopes = _scatter(points @ np.linalg.inv(frame).mT), _scatter(gradients @ frame)
    root, inverse = _power(slopes, 0.5), _power(slopes, -0.5)
    half = frame @ inverse @ _power(root @ spread @ root, 0.25)
    return half @ half.mT


def is_nearly_normal(points: Array, gradients: Array, metric: np.ndarray) -> bool:
    """Whether, for every chain, the gradients are those of a normal with covariance `metric`."""
    frame = np.linalg.cholesky(metric)
    misfit = _scatter(points @ np.linalg.inv(frame).mT - gradients @ frame)
    return bool((np.linalg.eigvalsh(misfit)[:, -1] < _NEARLY_NORMAL * points.shape[1]).all())
