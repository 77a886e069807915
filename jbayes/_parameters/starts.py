"""Several starts for a search, scattered the same way every time."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from jbayes._parameters.space import Space, scatter, unknowns
from jbayes._runtime.backend import map_each, xp
from jbayes._runtime.trees import Array


def spread_normals(count: int, like: Sequence[Array]) -> list[np.ndarray]:
    """Evenly spread normal deviates for `count` starts, in each shape. The first are zero."""
    if count == 1:
        return [np.zeros((1, *value.shape)) for value in like]
    rng = np.random.default_rng(0)
    quantiles = np.array([NormalDist().inv_cdf((k + 0.5) / (count - 1)) for k in range(count - 1)])
    columns = (np.broadcast_to(quantiles, (*value.shape, count - 1)) for value in like)
    shuffled = (np.moveaxis(rng.permuted(column, axis=-1), -1, 0) for column in columns)
    return [np.concatenate([np.zeros((1, *z.shape[1:])), z]) for z in shuffled]


def starting_points(space: Space, values: Sequence[Array], count: int) -> Array:
    """`count` points: those along the first axis of `values`, then others around the first."""
    values, best = list(map(xp.asarray, values)), [value[0] for value in values]
    points = map_each(space.pack, [value[:count] for value in values])
    if (more := count - len(points)) == 0:
        return points

    def scattered(normals: list[np.ndarray]) -> Array:
        return space.pack(list(map(scatter, unknowns(space.tree), best, normals)))

    others = map_each(scattered, [z[1:] for z in spread_normals(more + 1, best)])
    return xp.concatenate([points, others])
