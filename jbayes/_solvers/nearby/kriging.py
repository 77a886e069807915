"""Kriging in batches of neighbourhoods. The leading axis of every array numbers those."""

import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jbayes._runtime import linalg
from jbayes._runtime.backend import xp
from jbayes._runtime.kernel import Mode, kernel
from jbayes._runtime.threads import in_threads
from jbayes._runtime.trees import Array, to_numpy
from jbayes._solvers.nearby.clusters import Clusters
from jbayes._solvers.nearby.scale import LocalScale
from jbayes._solvers.nearby.shared import Shared
from jbayes.prior._process import UNRESOLVED, Points, Process

T = TypeVar("T")

# From this many covariances, compiling a kernel saves more time than it takes.
_WORTH_COMPILING = 4e7
# Where noise outweighs it, this share of the variance of kriging is from smoothing f. That share
# stays, however quiet the nearby rows are.
_SMOOTHING = 0.25
# A batch has about this many covariances, which fit a cache: on NumPy, and compiled.
_ENTRIES: dict[Mode, int] = {"numpy": 1 << 16, "optimised": 1 << 18}


class Neighbours(NamedTuple):
    """The clusters of each neighbourhood, as observations of f."""

    place: Array  # (batch, size, d)
    error: Array  # (batch, size)
    values: Array  # (batch, size, k): each column is kriged

    @classmethod
    def among(cls, tree: Clusters, chosen: Array, values: Array) -> "Neighbours":
        return cls(tree.place[chosen], tree.error[chosen], values)


def pace(count: int, entries: int) -> tuple[Mode, int]:
    """The mode and the length of a batch, for some neighbourhoods of so many covariances each."""
    mode: Mode = "optimised" if count * entries > _WORTH_COMPILING else "numpy"
    return mode, max(min(_ENTRIES[mode] // entries, count), 1)


def in_batches(
    run: Callable[[np.ndarray], T], count: int, batch: int, task: str
) -> Iterator[tuple[np.ndarray, T]]:
    """The numbers below `count` in batches, each with the results that `run` gives for them.

    A short batch is padded. Threads take them in turn, so that no core or device waits.
    """

    def of_batch(own: np.ndarray) -> tuple[np.ndarray, T]:
        found = to_numpy(run(own.take(np.arange(batch), mode="clip")))
        return own, jax.tree.map(operator.itemgetter(slice(len(own))), found)

    numbers = np.split(np.arange(count), np.arange(batch, count, batch))[:count]
    return in_threads(of_batch, numbers, task)


def _whitened(
    process: Process, shared: Shared, near: Neighbours
) -> tuple[Points, Array, Array, Array]:
    """The clusters as points; their shared features F; and R, with R times some columns.

    R inverts the Cholesky factor of K - FFᵀ. The columns are what F leaves of the values, then F.
    """
    points, identity = process.at_places(near.place), np.eye(near.error.shape[1])[None]
    diagonal, values = near.error + UNRESOLVED * process.variance(points), near.values
    joint = process.covariance(points, points).values + identity * diagonal[:, None]
    if (features := shared.features(process, points)).size:
        joint = joint - features @ features.swapaxes(1, 2)
        values = xp.concatenate([values - features @ shared.weights, features], axis=-1)
    root = linalg.inverse_roots(joint)
    return points, features, root, root @ values


class InTurn(NamedTuple):
    """For each cluster, with K the covariance of its neighbourhood and v each column."""

    log_root: Array  # minus the log of its standard deviation, given those before it
    innovation: Array  # its residual given those, over that standard deviation
    alpha: Array  # K⁻¹v
    precision: Array  # the diagonal of K⁻¹


@kernel(mode="numpy")
def in_turn(process: Process, shared: Shared, near: Neighbours) -> InTurn:
    *_, root, whitened = _whitened(process, shared, near)
    log_root = xp.log(xp.diagonal(root, 0, 1, 2))
    return InTurn(
        log_root, whitened, root.swapaxes(1, 2) @ whitened, xp.einsum("bij,bij->bj", root, root)
    )


def _squares(loadings: Array) -> Array:
    return xp.einsum("bij,bij->bi", loadings, loadings)


class Kriged(NamedTuple):
    """Answers at some places, in the unit of the process."""

    fitted: Array  # with a last axis for the columns of the values
    variance: Array  # of the error of kriging, before the local scale
    noise: Array  # that of a new observation's error, with the local scale
    scale: Array  # the local factor on `variance`


@kernel(mode="numpy")
def krige(
    process: Process,
    shared: Shared,
    near: Neighbours,
    scale: LocalScale,
    place: Array,
    step: Array | None,
) -> Kriged:
    """f at (batch, count, d) places; or, given a step for each, the rise of f over that."""
    clusters, features, root, whitened = _whitened(process, shared, near)

    def against(points: Points) -> tuple[Array, Array]:
        return process.covariance(points, clusters).values, shared.features(process, points)

    points = process.at_places(place)
    if step is None:
        (cross, own), prior = against(points), process.variance(points)
    else:
        ends = [process.at_places(place + side * step) for side in (0.5, -0.5)]
        cross, own = (a - b for a, b in zip(*map(against, ends), strict=True))
        prior = process.variance_of_difference(*ends)
    cross = cross - own @ features.swapaxes(1, 2) if own.size else cross
    explained = cross @ root.swapaxes(1, 2)
    fitted, seen = xp.split(explained @ whitened, [near.values.shape[-1]], axis=-1)
    variance = prior - _squares(explained)
    if own.size:
        fitted = fitted + own @ shared.weights
        variance = variance - _squares(own) + _squares((own - seen) @ shared.weight_root.T)
    noise, local = process.noise(points), scale.at(place)
    fixed = _SMOOTHING * noise / (noise + xp.abs(variance))
    return Kriged(fitted, variance, local * noise, local + fixed * (scale.level - local))
