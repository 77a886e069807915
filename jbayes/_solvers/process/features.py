"""The mean and variance of a process of one or two columns, as forms in one vector of features.

The features F of a point are the `tangents` of its covariances along α, then the features of the
other terms, then its covariances with the rows. In the unit of the process,

    mean = wᵀF,    variance = prior + FᵀQF.

This is NumPy, with points along the last axis, which is quickest where only a few rows are wanted.
"""

import functools

import numpy as np

from jbayes._runtime.trees import Array
from jbayes._solvers.process.posterior import ProcessPosterior, design_of, process_of
from jbayes.prior._components import (
    COMPONENTS,
    SCALED,
    SMOOTHNESS,
    correlation_of,
    metric_root,
    metric_slopes,
)
from jbayes.prior._process import OF_FUNCTION


class Forms:
    """The features, with w and Q. Unless it `has_variance`, there are no tangents and no Q."""

    def __init__(self, fit: ProcessPosterior, *, has_variance: bool, noisy: bool) -> None:
        process, found = process_of(fit.model), fit.solution
        self.process, self.found = process, found
        self.has_variance, self.noisy = has_variance, noisy
        self.names = [name for name in COMPONENTS if name in process.parts]
        sizes = (len(process.parts.get(name, ())) for name in OF_FUNCTION)
        self.tangents, columns = sum(sizes) * has_variance, process.frame.axes
        self.shared = self.tangents + len(found.beta)  # the features that belong to no one row
        self.weights = np.r_[np.zeros(self.tangents), found.beta[:, 0], found.alpha[:, 0]]
        self.sizes = np.zeros(len(self.weights))  # of the other terms' features, at the rows
        self.sizes[self.tangents : self.shared] = np.abs(design_of(fit.model, fit.rows.X)).max(
            axis=0
        )
        lengths = {k: process.parts[k][1:] for k in self.names if k in SMOOTHNESS}
        self.roots = {k: metric_root(own, columns) for k, own in lengths.items()}
        self._slopes = {k: metric_slopes(own, columns) for k, own in lengths.items()}
        self._heights = process.field("amplitude", found.points)

    @functools.cached_property
    def added(self) -> np.ndarray:
        """The loadings of each feature on the weights and the hyperparameters."""
        found, doubt = self.found, self.process.uncertainty[: self.tangents]
        rows = -found.root.T @ found.seen @ found.weight_root.T
        by_weights = np.r_[np.zeros((len(doubt), len(found.beta))), found.weight_root.T, rows]
        return np.c_[by_weights, np.r_[doubt, -found.beta[:, 1:], -found.alpha[:, 1:]]]

    @functools.cached_property
    def square(self) -> np.ndarray:
        """Q."""
        square = self.added @ self.added.T
        square[self.shared :, self.shared :] -= self.found.root.T @ self.found.root
        return square

    def active(self, rows: np.ndarray) -> np.ndarray:
        """The places in F of the shared features, and of those of some rows."""
        return np.concatenate([np.arange(self.shared), self.shared + rows])

    def _component(
        self, name: str, place: np.ndarray, rows: np.ndarray, steps: np.ndarray, alpha: Array
    ) -> tuple[Array, list[Array]]:
        """The covariances of one component, and their tangents. `steps` has products of gaps."""
        parameters = self.process.parts[name]
        if name not in SMOOTHNESS:
            values, tangents = self.process.component(name, place, self.found.points.place[rows])
            return values.T, [tangents(alpha[None]).T] if self.has_variance else []
        root, variance = self.roots[name], np.exp(parameters[0])
        square = ((root @ root).ravel() @ steps.reshape(len(steps), -1)).reshape(steps.shape[1:])
        values, slope = correlation_of(square, SMOOTHNESS[name])
        values = variance * values
        if not self.has_variance:
            return values, []
        sums = np.einsum("kjp,jp->kp", steps, slope() * (variance * alpha)[:, None])
        return values, [alpha[None] @ values, self._slopes[name].reshape(-1, len(sums)) @ sums]

    def features(self, place: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The share of F that is due to some rows, at (count, d) points. Other terms get zeros."""
        process, alpha, heights = self.process, self.found.alpha[rows, 0], self._heights[rows]
        result = np.zeros((self.shared + len(rows), len(place)))
        tangents: list[Array] = []
        if not len(rows):
            return result
        gaps = np.ascontiguousarray(place.T)[:, None] - self.found.points.place[rows].T[..., None]
        steps = (gaps[:, None] * gaps[None]).reshape(-1, *gaps.shape[1:])
        scaled = cross = result[self.shared :]
        if has_field := "amplitude" in process.parts:
            points, scaled = process.at_places(place), np.zeros_like(cross)
            field = process.field("amplitude", points)
        for name in self.names:
            is_scaled = has_field and name in SCALED
            values, found = self._component(name, place, rows, steps, alpha * heights**is_scaled)
            tangents += [field * one for one in found] if is_scaled else found
            np.add(total := scaled if is_scaled else cross, values, out=total)
        if has_field:
            cross += (scaled := scaled * heights[:, None] * field)
            if self.has_variance:
                at_rows = process.field_slopes("amplitude", self.found.points)[rows].T * alpha
                tangents.append(
                    process.field_slopes("amplitude", points).T * (alpha @ scaled)
                    + at_rows @ scaled
                )
        if tangents:
            np.concatenate(tangents, out=result[: self.tangents])
        return result

    def exactly(self, place: np.ndarray, near: np.ndarray) -> tuple[np.ndarray, float]:
        """The mean, the variance and the `active` part of QF, with the other terms' features at 0.

        Also returns a lower bound on the variance at these points, whatever those features are.
        """
        process, root = self.process, self.found.root
        features = self.features(place, np.arange(len(root)))
        mean = self.weights[None] @ features
        if not self.has_variance:
            return mean, float(process.noise(self.found.points).min()) / len(root)
        points = process.at_places(place)
        explained, added = root @ features[self.shared :], self.added.T @ features
        least = process.variance(points) - (explained**2).sum(axis=0)
        least += process.noise(points) if self.noisy else 0
        slopes = self.added[self.active(near)] @ added
        slopes[self.shared :] -= root[:, near].T @ explained
        return np.vstack([mean, least + (added**2).sum(axis=0), slopes]), float(least.min())
