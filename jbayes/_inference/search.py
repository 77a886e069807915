"""The one search for hyperparameters."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._inference.lbfgs import lbfgs
from jbayes._inference.newton import CLOSE_ENOUGH, newton
from jbayes._inference.objective import Optimum
from jbayes._model.protocols import Derivatives
from jbayes._runtime.backend import xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, in_trace, to_numpy

# With more unknowns than this, the cube of their number makes Newton's steps too slow.
_MANY = 128
# Each of several starts is followed until it expects to gain less than this, and then the best on.
_ROUGH_TOLERANCE = 1e-3


def _best(values: Array, converged: Array) -> Array:
    """The highest end. Among equal ones, it prefers one that converged, and then the earliest."""
    rank = values - xp.where(converged, 0, CLOSE_ENOUGH) - 1e-9 * np.arange(len(values))
    return xp.argmax(xp.where(xp.isnan(rank), -np.inf, rank))


@kernel()
def _compiled(
    objective: Callable[[Array], Derivatives], starts: Array, tolerance: Array, rounding: Array
) -> Optimum:
    def search(start: Array) -> Optimum:
        return lbfgs(objective, start, tolerance, rounding, diagonal=len(start) > _MANY)

    if len(starts) == 1:
        return search(starts[0])
    ends = jax.lax.map(search, starts)
    best = _best(ends.at.value, ends.converged)
    return jax.tree.map(lambda array: jnp.asarray(array)[best], ends)


def maximise(
    objective: Callable[[Array], Derivatives],
    starts: Array,
    tolerance: float,
    *,
    rounding: Array | float = 0.0,
    traceable: bool = True,
) -> Optimum:
    """The best optimum reached from some starts, which are the rows of a matrix.

    Args:
        objective: A pytree that can be called, such as an `Objective`.
        starts: Unconstrained vectors.
        tolerance: The gain that is not worth another step.
        rounding: The error in the objective's value.
        traceable: Whether JAX can trace the objective.
    """
    if in_trace():
        return _compiled(objective, starts, np.asarray(tolerance), xp.asarray(rounding))
    if traceable and starts.shape[1] > _MANY:
        return to_numpy(_compiled(objective, starts, np.asarray(tolerance), xp.asarray(rounding)))

    def climb(start: Array, tolerance: float) -> Optimum:
        with np.errstate(all="ignore"):
            return newton(objective, np.asarray(start), tolerance, float(rounding))

    starts = starts[np.sort(np.unique(np.round(starts, 3), axis=0, return_index=True)[1])]
    if len(starts) == 1:
        return climb(starts[0], tolerance)
    best = climb(starts[0], rough := max(tolerance, _ROUGH_TOLERANCE))
    for start in starts[1:]:  # Only the best end is kept, since a lattice's is large.
        ends = best, climb(start, rough)
        best = ends[_best(*np.array([(end.at.value, end.converged) for end in ends]).T)]
    return best if rough == tolerance else climb(best.point, tolerance)
