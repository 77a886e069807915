"""Newton's method in a trust region, on the host, for objectives that take seconds to evaluate."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")
# A step, and the fall in the gradient over it.
Secant = tuple[np.ndarray, np.ndarray]

_MOST_STEPS = 80
# The largest change in any one coordinate: at first, at most, and when the search gives up.
_FIRST_RADIUS, _WIDEST, _NARROWEST = 1.0, 2.0, 1e-5
# How many secants are kept, and the change in value beyond which they are from another region.
_MEMORY, _NEARBY = 4, 50.0


class Trial(NamedTuple, Generic[T]):
    """An objective at one point."""

    value: float
    gradient: np.ndarray
    information: np.ndarray  # stands for minus the Hessian
    found: T

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(part).all() for part in self[:3])


def _step(gradient: np.ndarray, curvature: np.ndarray, radius: float) -> tuple[np.ndarray, float]:
    """The best step within a box, and the gain that it promises."""
    from scipy import optimize

    values, vectors = np.linalg.eigh(curvature)
    roots = np.sqrt(np.abs(values) + 1e-3)
    matrix, target = roots[:, None] * vectors.T, gradient @ vectors / roots
    step = vectors @ (target / roots)
    if np.abs(step).max() > radius:
        step = optimize.lsq_linear(matrix, target, (-radius, radius), method="bvls").x
    return step, float(gradient @ step - np.sum((matrix @ step) ** 2) / 2)


def _stiffened(curvature: np.ndarray, secants: list[Secant]) -> np.ndarray:
    """A BFGS update wherever the gradient fell faster than expected, lest steps zigzag there."""
    for step, fall in secants[-_MEMORY:]:
        expected = curvature @ step
        if 0 < step @ expected < step @ fall:
            curvature = curvature - np.outer(expected, expected) / (step @ expected)
            curvature = curvature + np.outer(fall, fall) / (step @ fall)
    return curvature


def _next_radius(radius: float, step: np.ndarray, share_kept: float) -> float:
    reach = float(np.abs(step).max())
    if share_kept < 0.2:
        return reach / 2
    return min(max(radius, 2 * reach), _WIDEST) if share_kept > 0.6 else radius


def first_step(trial: Trial[T]) -> tuple[np.ndarray, float]:
    """The step with which a search from a trial would begin, and the gain that it promises."""
    return _step(trial.gradient, trial.information, _FIRST_RADIUS)


def maximise(
    objective: Callable[[np.ndarray], Trial[T]], point: np.ndarray, settled: float
) -> tuple[Trial[T], bool]:
    """The best trial, and whether further steps would gain less than `settled` each."""
    best, radius, secants = objective(point), _FIRST_RADIUS, list[Secant]()
    if not best.is_finite or not len(point):
        return best, best.is_finite
    reached = [-np.inf] * 3 + [best.value]
    for _ in range(_MOST_STEPS):
        curvature = _stiffened(best.information, secants)
        hoped = _step(best.gradient, curvature, _WIDEST)[1]
        if hoped < settled or (hoped < 10 * settled and best.value - reached[-4] < 3 * settled):
            return best, True
        if radius < _NARROWEST:
            break
        step, promised = _step(best.gradient, curvature, radius)
        trial = objective(point + step)
        gain = trial.value - best.value if trial.is_finite else -np.inf
        radius = _next_radius(radius, step, gain / max(promised, 1e-300))
        secants = [*secants, (step, best.gradient - trial.gradient)] * bool(abs(gain) < _NEARBY)
        if gain > 0:
            point, best = point + step, trial
            reached.append(best.value)
        del trial  # before the next is made
    return best, False
