"""Kriging at any places: each box that reaches a place answers, and their answers are blended."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.trees import Array, in_trace
from jbayes._solvers.nearby.kriging import Kriged, Neighbours, in_batches, krige, pace
from jbayes._solvers.nearby.layout import Layout
from jbayes._solvers.nearby.posterior import Nearby
from jbayes.prior._process import Process

# The numbers of places that may share one factorisation.
_LENGTHS = np.array([1, 4, 16, 32, 64, 128, 192, 256, 384, 512, 1024])
# Factorising a neighbourhood costs as much as predicting this many places for each of its clusters.
_OVERHEAD = 2.0
# Under a trace, a place is answered by this many boxes for each axis, up to so many axes.
_OVERLAPS, _MOST_AXES = 6, 4


class Tile(NamedTuple):
    """Some of the places in one box."""

    places: Array  # their numbers
    weight: Array  # that of the box at each. Those of all the boxes add up to 1
    clusters: Array


def _boxes(layout: Layout, place: Array) -> list[Tile]:
    """Each box that reaches any of the places, with all of those."""
    regions, total = layout.regions, np.zeros(len(place))
    points = regions.within(place @ layout.root)
    members = [member for member in regions.members(points) if len(member[1])]
    for _, own, weight in members:
        total[own] += weight
    boxes = np.array([box for box, _, _ in members], int)
    each = zip(members, layout.around(boxes), strict=True)
    return [Tile(own, weight / total[own], near) for (_, own, weight), near in each]


def _evenly(boxes: list[Tile], size: int) -> tuple[list[Tile], int]:
    """The boxes cut into tiles of at most one length, which costs least; and that length."""
    counts = np.array([len(box.places) for box in boxes], int)
    costs = np.ceil(counts[:, None] / _LENGTHS).sum(axis=0) * (_LENGTHS + _OVERHEAD * size)
    length = int(_LENGTHS[costs.argmin()])
    starts = ((box, k) for box in boxes for k in range(0, len(box.places), length))
    cut = [
        Tile(box.places[k : k + length], box.weight[k : k + length], box.clusters)
        for box, k in starts
    ]
    return cut, length


def answered(
    process: Process,
    found: Nearby,
    place: Array,
    values: Callable[[Array], Array],
    step: Array | None = None,
) -> Iterator[tuple[Tile, Kriged]]:
    """The answers of every box. `values` gives the columns to krige, for a batch of clusters."""
    tree, size = found.layout.tree, found.layout.size
    tiles, length = _evenly(_boxes(found.layout, place), size)
    mode, batch = pace(len(tiles), (size + len(found.shared.place)) * (size + length))

    def run(numbers: np.ndarray) -> Kriged:
        near = np.stack([tiles[k].clusters for k in numbers])
        places = np.stack([tiles[k].places.take(np.arange(length), mode="clip") for k in numbers])
        given = found.shared, Neighbours.among(tree, near, values(near)), found.scale.among(near)
        return krige.using(mode)(
            process, *given, place[places], None if step is None else step[places]
        )

    for numbers, answers in in_batches(run, len(tiles), batch, "predicting"):
        for k, tile in enumerate(tiles[number] for number in numbers):
            yield tile, Kriged(*(part[k, : len(tile.places)] for part in answers))


def _at_one(process: Process, found: Nearby, asked: tuple[Array, Array | None]) -> Kriged:
    """Under a trace no shape may depend on the places, so each is on its own."""
    (tree, root, regions, _), place = found.layout, asked[0]
    weights = regions.weight(np.arange(len(regions.low)), regions.within(place[None] @ root)[None])
    most = min(_OVERLAPS * min(len(place), _MOST_AXES), len(weights))
    weights, boxes = jax.lax.top_k(jnp.where(regions.halves == 0, weights[:, 0], 0), most)
    near = found.layout.around(jnp.where(weights > 0, boxes, boxes[0]))
    given = found.shared, Neighbours.among(tree, near, found.values[near]), found.scale.among(near)
    answers = krige(process, *given, *jax.tree.map(lambda own: jnp.tile(own, (most, 1, 1)), asked))
    return jax.tree.map(lambda part: weights @ part[:, 0] / weights.sum(), answers)


def blended(process: Process, found: Nearby, place: Array, step: Array | None = None) -> Kriged:
    """The kriging of each column of the clusters' values at some places, with any step for each.

    The variance is the blend of the boxes' own, which is never less than that of their blend.
    """
    if in_trace():
        one = functools.partial(_at_one, process, jax.tree.map(jnp.asarray, found))
        return jax.lax.map(one, (place, step))
    results = Kriged(np.zeros((len(place), found.values.shape[1])), *np.zeros((3, len(place))))
    for tile, answers in answered(process, found, place, found.values.__getitem__, step):
        for result, answer in zip(results, answers, strict=True):
            result[tile.places] += (tile.weight * answer.T).T
    return results
