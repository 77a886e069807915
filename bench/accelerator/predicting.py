"""Kernels that go from a posterior to means and variances."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jbayes as jb
from bench.accelerator import counts, dense, problems
from bench.accelerator.kernel import TOLERANCE, Kernel, Trial
from bench.accelerator.problems import Bumps, Model, Process

_CHECKED = 256


def checked(count: int) -> np.ndarray:
    """The places to check, out of `count`: the two ends, and others at random."""
    return np.r_[0, count - 1, np.random.default_rng(2).integers(count, size=_CHECKED - 2)]


@jax.jit
def _sample(mean: jax.Array, variance: jax.Array, places: jax.Array) -> tuple[jax.Array, ...]:
    """A few results, and whether all are sound, so that no large array leaves the device."""
    sound = (jnp.isfinite(mean) & jnp.isfinite(variance) & (variance > 0)).all()
    return mean.ravel()[places], variance.ravel()[places], sound


def _trial(model: Model, where: Any, places: np.ndarray, X: np.ndarray, precision: str) -> Trial:
    """`X` holds the coordinates of the flat `places` in `where`."""
    post = problems.posterior(model)

    def run() -> tuple[jax.Array, jax.Array]:
        found = post.predict(where, dtype=np.dtype(precision))
        return found.mean, found.variance

    def errors(result: tuple[jax.Array, jax.Array]) -> dict[str, float]:
        if {array.dtype.name for array in result} != {precision}:
            raise TypeError(f"The prediction is in {result[1].dtype}, and not {precision}.")
        *found, sound = jax.device_get(_sample(*result, places))
        wanted = problems.reference(model).predict(model.design(X))
        return dense.moment_errors(found, wanted) | ({} if sound else {"finite": np.inf})

    return Trial(run, errors)


def _on_grid(model: Model, side: int, precision: str) -> Trial:
    axis, places = np.linspace(0, 1, side), checked(side**2)
    where = jb.Grid(*[jax.device_put(axis)] * 2)
    return _trial(model, where, places, axis[np.c_[np.divmod(places, side)]], precision)


def _at_points(model: Model, count: int, precision: str) -> Trial:
    where, places = jax.random.uniform(jax.random.key(0), (count, 2)), checked(count)
    X = np.asarray(jax.jit(partial(jnp.take, axis=0))(where, places))
    return _trial(model, where, places, X, precision)


def grid(side: int, m: int, precision: str) -> Kernel:
    work = counts.grid(side, m, np.dtype(precision).itemsize)
    prepare = partial(_on_grid, Process(m), side, precision)
    return Kernel(
        "grid-variance", f"M={m}x{m}", side, "side", prepare, work, precision, TOLERANCE[precision]
    )


def points(count: int, m: int, precision: str) -> Kernel:
    work = counts.points(count, m, np.dtype(precision).itemsize)
    prepare, limit = partial(_at_points, Process(m), count, precision), TOLERANCE[precision]
    return Kernel(
        "scattered-variance", f"M={m}x{m}", count, "points", prepare, work, precision, limit
    )


def general_variance(count: int, size: int, precision: str) -> Kernel:
    work = counts.general_variance(count, size, np.dtype(precision).itemsize)
    prepare, limit = partial(_at_points, Bumps(size), count, precision), TOLERANCE[precision]
    return Kernel(
        "custom-variance",
        f"points={count}",
        size,
        "M",
        prepare,
        work,
        precision,
        limit,
        80 * size**2,
    )
