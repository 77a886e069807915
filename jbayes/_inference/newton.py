"""Newton's method in a trust region, steered from the host.

The objective's information stands for its Hessian, and BFGS updates correct it. Only the
objective's own kernels are compiled, and a search takes few steps.
"""

from collections.abc import Callable

import numpy as np

from jbayes._inference.objective import Optimum
from jbayes._model.protocols import Derivatives
from jbayes._runtime.trees import Array

_MOST_STEPS = 200
# The largest change in any coordinate that the first step may make. Most are logarithms.
_FIRST_RADIUS = 1.0
# The same for any step.
_WIDEST = 2.0
# The search gives up when no longer step than this gains anything.
_NARROWEST = 1e-7
# It also gives up after this many trials at which the objective is not finite.
_MOST_FAILURES = 16
# Added to the information, so that steps stay short where the objective is level.
_RIDGE = 1e-3
# A step that changes the objective by more than this says little about the curvature at its end.
_NEARBY = 50.0
# A search that rounding has stalled counts as converged if it expects to gain less than this.
CLOSE_ENOUGH = 1e-3
# Below this expected gain, slow progress means an optimum on a boundary, or rounding error.
_NEGLIGIBLE = 1e-8
# A coordinate with less information than this is on a plateau, such as that beside a bound.
_LEVEL = 1e-8


def _evaluate(objective: Callable[[Array], Derivatives], point: Array) -> Derivatives:
    *arrays, condition = objective(point)
    value, gradient, information = map(np.asarray, arrays)
    information = np.diag(information) if information.ndim == 1 else information
    is_finite = np.isfinite(value + gradient.sum() + information.sum())
    return Derivatives(value if is_finite else np.array(-np.inf), gradient, information, condition)


def _root(information: Array) -> Array:
    """The symmetric square root of the information, made positive definite."""
    values, vectors = np.linalg.eigh(information)
    return (vectors * np.sqrt(np.abs(values) + _RIDGE)) @ vectors.T


def _step(gradient: Array, root: Array, radius: float) -> tuple[Array, float]:
    """A step within a box, and its expected gain, under the curvature root · rootᵀ.

    It heads for the Newton point. A coordinate that reaches the box is held, and the rest go on.
    """
    root = np.asarray(root)
    step, free = np.zeros(len(gradient)), np.ones(len(gradient), bool)
    while free.any():
        inverse = np.linalg.inv(np.linalg.qr(root[free].T, mode="r"))
        towards = inverse @ ((gradient - root @ (step @ root))[free] @ inverse)
        room = (radius - np.sign(towards) * step[free]) / np.maximum(np.abs(towards), 1e-200)
        step[free] += min(room.min(), 1) * towards
        if not room.min() < 1:
            break
        free[np.flatnonzero(free)[room.argmin()]] = False
    return step, float(gradient @ step - np.sum((step @ root) ** 2) / 2)


def _corrected(correction: Array, step: Array, fall: Array) -> Array:
    """The BFGS update of the curvature correction · correctionᵀ, with Powell's damping.

    The step, and the fall in the gradient over it, are in units where the information is 1.
    """
    along = step @ correction
    expected, seen = along @ along, step @ fall
    if not expected > 0:
        return correction
    if seen < 0.2 * expected:
        share = 0.8 * expected / (expected - seen)
        fall, seen = share * fall + (1 - share) * (correction @ along), 0.2 * expected
    along *= np.sqrt(seen / expected)
    return correction + np.outer(fall - correction @ along, along) / seen


def _next_radius(radius: float, step: Array, share_gained: float) -> float:
    reach = float(np.abs(step).max())
    if share_gained < 0.2:
        return reach / 2
    return min(max(radius, 2 * reach), _WIDEST) if share_gained > 0.6 else radius


def _is_done(hopes: list[float], values: list[float], tolerance: float) -> bool:
    """Whether to stop, given the gain expected and the value reached before each step so far."""
    if hopes[-1] < tolerance:
        return True
    if len(values) > 3 and hopes[-1] < 10 * tolerance and values[-1] - values[-4] < 3 * tolerance:
        return True
    return len(hopes) > 2 and hopes[-3] / 10 < hopes[-1] < _NEGLIGIBLE


def _climb(
    objective: Callable[[Array], Derivatives], point: Array, tolerance: float, rounding: float
) -> Optimum:
    best, radius, failures = _evaluate(objective, point), _FIRST_RADIUS, 0
    correction: Array = np.eye(len(point))
    if not np.isfinite(best.value) or not len(point):
        return Optimum(point, best, np.isfinite(best.value))
    root, hopes, values = _root(best.information), list[float](), [float(best.value)]
    for _ in range(_MOST_STEPS):
        step, expected = _step(best.gradient, root @ correction, _WIDEST)
        hopes.append(expected)
        if _is_done(hopes, values, tolerance):
            return Optimum(point, best, np.array(True))
        if radius < _NARROWEST or failures == _MOST_FAILURES:
            break
        if np.abs(step).max() > radius:
            step, expected = _step(best.gradient, root @ correction, radius)
        trial = _evaluate(objective, point + step)
        gain, later = float(trial.value - best.value), root
        if abs(gain) < rounding:
            gain = float((best.gradient + trial.gradient) @ step) / 2  # by the trapezoid rule
        if np.isfinite(gain):
            later = _root(trial.information)
        else:
            failures += 1
        if abs(gain) < _NEARBY or (np.isfinite(gain) and (later == root).all()):
            middle, fall = (root + later) / 2, best.gradient - trial.gradient
            correction = _corrected(correction, middle @ step, np.linalg.solve(middle, fall))
        radius = _next_radius(radius, step, gain / max(expected, 1e-300))
        if gain > 0:
            point, best, root = point + step, trial, later
            values.append(float(best.value))
        del trial  # A lattice's is large, and the next is about to be made.
    return Optimum(point, best, np.bool_(hopes[-1] < CLOSE_ENOUGH))


def _way_back(
    objective: Callable[[Array], Derivatives], start: Array, end: Optimum, rounding: float
) -> Array | None:
    """A better point, if a coordinate ran onto a plateau whose faint slope now points back."""
    back = np.sign(start - end.point) * (np.abs(start - end.point) > _WIDEST)
    back *= (np.diag(end.at.information) < _LEVEL) & (back * end.at.gradient > 0)
    best, height = None, end.at.value + rounding
    for length in _WIDEST * np.arange(1, 33) if back.any() else ():
        trial = _evaluate(objective, point := end.point + length * back)
        if trial.value > height:
            best, height = point, trial.value
        if not back @ trial.gradient > 0 or height > end.at.value + 1:
            break
    return best


def newton(
    objective: Callable[[Array], Derivatives], start: Array, tolerance: float, rounding: float
) -> Optimum:
    """Climb until the next step is expected to gain less than `tolerance`.

    Values that differ by less than `rounding` cannot be told apart, and gradients then decide.
    """
    end = _climb(objective, start, tolerance, rounding)
    better = _way_back(objective, start, end, rounding) if end.converged else None
    return end if better is None else _climb(objective, better, tolerance, rounding)
