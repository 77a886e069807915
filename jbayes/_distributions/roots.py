"""The roots of many increasing functions at once, on the host."""

from collections.abc import Callable

import numpy as np

# A function value this close to zero marks a root.
_TOLERANCE = 1e-11
# The search returns its latest point after this many steps.
_MOST_STEPS = 200


def find_roots(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray],
    start: np.ndarray,
    limit: float = 1e300,
) -> np.ndarray:
    """For each i, the t within ±`limit` that brings `function(t, i)` nearest to zero.

    It takes secant steps, guarded by bisection, on the entries that have not yet settled. It is
    quickest for nearly straight functions of slope near 1.
    """
    found, t = np.full(len(start), np.nan), start
    active: np.ndarray = np.arange(len(start))
    low, high, old, older = (np.full(len(t), end) for end in (-np.inf, np.inf, np.inf, np.inf))
    last_t = last_value = None
    for _ in range(_MOST_STEPS):
        value = function(t, active)
        low, high = np.where(value < 0, t, low), np.where(value > 0, t, high)
        secant = -value if last_t is None else value * (last_t - t) / (value - last_value)
        step = _guard(secant, t, value, low, high, older)
        following = np.clip(t + step, -limit, limit)
        found[active] = np.where(np.isnan(value), np.nan, t)
        unsettled = (abs(value) > _TOLERANCE) & (high - low > 1e-15 * (1 + abs(t)))
        keep = np.flatnonzero(unsettled & (following != t))
        if not len(keep):
            break
        state = active, following, t, value, low, high, abs(step), old
        active, t, last_t, last_value, low, high, old, older = (part[keep] for part in state)
    return found


def _guard(
    step: np.ndarray,
    t: np.ndarray,
    value: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    older: np.ndarray,
) -> np.ndarray:
    """`step` if it stays in the bracket and is shrinking; or else a bisection, or a stride out."""
    reach = 2 + abs(t)
    sound = (t + step > low) & (t + step < high) & (abs(step) < np.minimum(older / 2, reach))
    fallback = np.where(high - low < np.inf, (low + high) / 2 - t, -np.sign(value) * reach)
    return np.where(sound, step, fallback)
