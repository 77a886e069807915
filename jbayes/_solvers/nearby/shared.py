"""A part of the process that all the rows inform at once, which neighbours alone would miss.

Where noise outweighs the detail of f, a few hundred neighbours say little of its broad shape. So f
is split in two: its regression on its values at some inducing points, and the rest. The first is a
sum of features F with standard normal weights. Only the rest, of covariance K - FFᵀ, is kriged.
"""

from typing import NamedTuple

import numpy as np

from jbayes._runtime import linalg
from jbayes._runtime.trees import Array
from jbayes.prior._process import Points, Process

# There are at most this many inducing points.
_MOST_POINTS = 512
# They are chosen among about this many sites.
_CANDIDATES = 2048
# No more are taken once what they leave has this share of the variance of the errors.
_ENOUGH = 1e-3
# Nor once it has this share of the variance of f, where rounding would take over.
_ROUNDING = 1e-7


class Shared(NamedTuple):
    """The inducing points, of which there may be none, and the posterior of the weights."""

    place: Array  # (points, d)
    root: Array  # the inverse of the Cholesky factor of their covariance
    weight_root: Array  # W, where WᵀW is the covariance of the weights
    weights: Array  # (points, k): their means, for each column of the values that are kriged

    @classmethod
    def none(cls, axes: int, columns: int) -> "Shared":
        return cls(np.zeros((0, axes)), np.zeros((0, 0)), np.zeros((0, 0)), np.zeros((0, columns)))

    @classmethod
    def among(cls, process: Process, place: Array, error: Array, columns: int) -> "Shared":
        """The prior, at sites that are drawn in proportion to the variance not yet explained."""
        rng, place = np.random.default_rng(0), place[:: 1 + len(place) // _CANDIDATES]
        left = np.array(process.variance(points := process.at_places(place)))
        enough = max(_ENOUGH * np.median(error), _ROUNDING * left.mean())
        features, chosen = np.zeros((_MOST_POINTS, len(place))), list[int]()
        while len(chosen) < _MOST_POINTS and left.mean() > enough:
            running, count = np.cumsum(left * (left > enough / 10)), len(chosen)
            chosen.append(k := int(np.searchsorted(running, rng.random() * running[-1], "right")))
            cross = process.covariance(process.at_places(place[k : k + 1]), points).values[0]
            features[count] = (cross - features[:count, k] @ features[:count]) / np.sqrt(left[k])
            features[count, k] = np.sqrt(left[k])  # with the detail that `cross` leaves unresolved
            left = (left - features[count] ** 2).clip(0)
        if not (count := len(chosen)):
            return cls.none(place.shape[1], columns)
        root = linalg.invert(np.triu(features[:count, chosen]).T, exact=True)
        return cls(place[chosen], root, np.eye(count), np.zeros((count, columns)))

    def leverage(self, process: Process, place: Array, error: Array) -> float:
        """About the mean leverage that the weights have at some sites."""
        step = 1 + len(place) // _CANDIDATES
        features = self.features(process, points := process.at_places(place[::step]))
        rest = error[::step] + (process.variance(points) - (features**2).sum(axis=1)).clip(0)
        information = np.linalg.eigvalsh(step * (features.T / rest) @ features)
        return float((information / (1 + information)).sum() / len(place))

    def features(self, process: Process, points: Points) -> Array:
        """F at (..., count) points, along a last axis."""
        if not len(self.place):
            return points.place[..., :0]
        flat = Points(*(a.reshape(points.place[..., 0].size, a.shape[-1]) for a in points))
        cross = process.covariance(flat, process.at_places(self.place)).values
        return (cross @ self.root.T).reshape(*points.place.shape[:-1], -1)


class Sequential:
    """The posterior of the shared weights, as the sites come in one after another."""

    def __init__(self, prior: Shared) -> None:
        self._prior, self._cross = prior, np.zeros(prior.weights.shape)
        self._precision = np.eye(len(prior.place))

    def take(self, log_root: Array, innovations: Array) -> tuple[Array, Array]:
        """From the next sites' innovations of the values and F, those with the weights unknown."""
        values, features = np.split(innovations, [self._cross.shape[1]], axis=1)
        lower = linalg.cholesky(self._precision)
        mean, spread = (linalg.solve_lower(lower, own) for own in (self._cross, features.T))
        root = linalg.cholesky(np.eye(len(values)) + spread.T @ spread)
        self._precision += features.T @ features
        self._cross += features.T @ values
        return log_root - np.log(np.diag(root)), linalg.solve_lower(root, values - spread.T @ mean)

    def posterior(self) -> Shared:
        root = linalg.invert(linalg.cholesky(self._precision), exact=True)
        return self._prior._replace(weight_root=root, weights=root.T @ (root @ self._cross))
