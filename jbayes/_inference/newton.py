"""Newton's method in a trust region, on the host, for objectives that take seconds to evaluate."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

_MOST_STEPS = 60
# The largest change in any one coordinate: at first, at most, and when the search gives up.
_FIRST_RADIUS, _WIDEST, _NARROWEST = 1.5, 2.5, 1e-4


class Trial(NamedTuple, Generic[T]):
    """An objective at one point."""

    value: float
    gradient: np.ndarray
    information: np.ndarray  # stands for minus the Hessian
    found: T

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(part).all() for part in self[:3])


def _step(gradient: np.ndarray, curvature: np.ndarray, radius: float) -> np.ndarray:
    """The Newton step, damped just enough that no coordinate moves further than `radius`."""
    values, vectors = np.linalg.eigh(curvature)
    damping = np.geomspace(1e-6, 1e12, 250)
    steps = (gradient @ vectors / (np.abs(values)[None, :] + damping[:, None])) @ vectors.T
    return steps[np.argmax(np.abs(steps).max(axis=1) <= radius)]


def maximise(
    objective: Callable[[np.ndarray], Trial[T]], point: np.ndarray, settled: float
) -> tuple[Trial[T], bool]:
    """The best trial, and whether another step promised to gain less than `settled`."""
    best, radius = objective(point), _FIRST_RADIUS
    if not best.is_finite or not len(point):
        return best, best.is_finite
    curvature = best.information
    for _ in range(_MOST_STEPS):
        free = _step(best.gradient, curvature, _WIDEST)
        if best.gradient @ free - free @ curvature @ free / 2 < settled:
            return best, True
        step = _step(best.gradient, curvature, radius)
        promised = best.gradient @ step - step @ curvature @ step / 2
        trial = objective(point + step)
        ratio = (trial.value - best.value) / promised if trial.is_finite else -1.0
        reach = np.abs(step).max()
        radius = (
            reach / 3
            if ratio < 0.2
            else min(max(radius, 2 * reach), _WIDEST)
            if ratio > 0.6
            else radius
        )
        if ratio > 0:
            curvature = trial.information
            point, best = point + step, trial
        elif promised < settled or radius < _NARROWEST:
            return best, promised < settled
        del trial
    return best, False
