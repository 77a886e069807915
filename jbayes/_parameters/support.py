"""What a search needs to know of a NumPyro distribution: its bounds, and a value within them."""

import contextlib
from typing import Any

import jax
import numpy as np

from jbayes._runtime.numbers import as_float
from jbayes._runtime.trees import Array, namespace

# A distribution with no finite mean starts at the median of this many draws.
_DRAWS = 101


def _declared(distribution: Any) -> tuple[Array, Array]:
    support = getattr(distribution, "support", None)
    while hasattr(support, "base_constraint"):  # as `to_event` wraps it
        support = getattr(support, "base_constraint", None)
    low, high = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
    return as_float(low, "hyperprior"), as_float(high, "hyperprior")


def _inherited(distribution: Any) -> tuple[Array, Array]:
    """The bounds of the distribution that this one wraps, carried through any transforms."""
    low, high = _bounds(distribution.base_dist)
    for transform in getattr(distribution, "transforms", ()):
        try:
            rises = as_float(transform.sign, "hyperprior") > 0
        except NotImplementedError:  # It is not monotone.
            return np.array(-np.inf), np.array(np.inf)
        first, last = (as_float(transform(end), "hyperprior") for end in (low, high))
        where = namespace(rises, first, last).where
        low, high = where(rises, first, last), where(rises, last, first)
    return low, high


def _bounds(distribution: Any) -> tuple[Array, Array]:
    low, high = _declared(distribution)
    if not hasattr(distribution, "base_dist"):
        return low, high
    # A transformed distribution declares the range of its last transform, which may be far wider.
    least, most = _inherited(distribution)
    library = namespace(low, high, least, most)
    return library.fmax(low, least), library.fmin(high, most)


def bounds_of(distribution: Any) -> tuple[Array, Array]:
    """The least and the greatest value of each entry of a draw."""
    with jax.enable_x64(True), jax.ensure_compile_time_eval(), jax.numpy_rank_promotion("allow"):
        low, high = _bounds(distribution)
    shape = (*getattr(distribution, "batch_shape", ()), *getattr(distribution, "event_shape", ()))
    zero = np.zeros(shape)
    return low + zero, high + zero


def mean_of(distribution: Any) -> Array | None:
    """The mean, if it is known and finite."""
    with jax.enable_x64(True), contextlib.suppress(NotImplementedError, AttributeError):
        mean = as_float(distribution.mean, "hyperprior")
        return mean if np.isfinite(mean).all() else None
    return None


def median_of(distribution: Any) -> Array | None:
    """Roughly the median, if the distribution can be drawn from."""
    with jax.enable_x64(True), contextlib.suppress(NotImplementedError, AttributeError):
        return np.asarray(np.median(distribution.sample(jax.random.key(0), (_DRAWS,)), axis=0))
    return None
