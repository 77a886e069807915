"""Kriging at any places: each box that reaches a place answers, and their answers are blended."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.blas import numpy_on_one_thread
from jbayes._runtime.progress import progress_bar
from jbayes._runtime.trees import Array, in_trace, namespace, to_numpy
from jbayes._solvers.dense.routes import masked
from jbayes._solvers.dense.single import narrowed
from jbayes._solvers.nearby.kriging import Kriged, Neighbours, krige, pace
from jbayes._solvers.nearby.posterior import BOXES, Nearby, size_of
from jbayes._solvers.process.posterior import ProcessPosterior, columns_of, design_of, process_of
from jbayes.basis._sites import Sites
from jbayes.prior._process import Process

T = TypeVar("T")

# The numbers of places that may share one factorisation.
_LENGTHS = 2 ** np.arange(11)
# Choosing and factorising a neighbourhood costs as much as predicting this many places a cluster.
_OVERHEAD = 2.0
# Under a trace, a place is answered by this many boxes for each column. More never overlap.
_OVERLAPS = 4
# Places are answered in blocks of about this many values.
_MOST_VALUES = 1 << 24


class Tile(NamedTuple):
    """Some of the places in one box, with its answers there."""

    places: np.ndarray  # their numbers
    weight: np.ndarray  # that of the box at each. Those of all the boxes add up to 1
    clusters: np.ndarray
    answers: Kriged


def _boxes(found: Nearby, place: np.ndarray) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Each box that reaches any of the places, with the numbers of those and its weight at each."""
    points, total, boxes = found.regions.within(place @ found.scale.frame), np.zeros(len(place)), []
    for box, own in found.regions.members(points):
        boxes.append((box, own, weight := found.regions.weight(box, points[own])))
        total[own] += weight
    return [(box, own, weight / total[own]) for box, own, weight in boxes]


def tiles(
    process: Process,
    found: Nearby,
    place: np.ndarray,
    values: Callable[[np.ndarray], np.ndarray],
    step: Array | None = None,
) -> Iterator[Tile]:
    """The answers of every box. `values` gives the columns to krige, for a batch of clusters."""
    boxes, size, tree = _boxes(found, place), size_of(process, found.tree.sites), found.tree
    counts = np.array([len(own) for _, own, _ in boxes], int)
    numbers = (-(-counts[:, None] // _LENGTHS)).sum(axis=0)
    length = _LENGTHS[best := np.argmin(numbers * (_LENGTHS + _OVERHEAD * size))]
    mode, batch = pace(max(numbers[best], 1), size * (size + length))

    def pieces() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for some in _batches(boxes, BOXES):
            corners = (corner[[box for box, _, _ in some]] for corner in found.regions[:2])
            for (_, own, weight), near in zip(some, tree.around(*corners, size), strict=True):
                for start in range(0, len(own), length):
                    yield own[start : start + length], weight[start : start + length], near

    for some in _batches(progress_bar("predicting", iterable=pieces(), total=numbers[best]), batch):
        padded = some + some[-1:] * (batch - len(some))
        near = np.stack([near for _, _, near in padded])
        places = place[np.stack([own.take(np.arange(length), mode="clip") for own, _, _ in padded])]
        given = Neighbours.among(tree, near, values(near)), found.scale.among(near)
        answers = to_numpy(krige.using(mode)(process, *given, places, step))
        for k, piece in enumerate(some):
            yield Tile(*piece, Kriged(*(part[k, : len(piece[0])] for part in answers)))


def _batches(items: Iterable[T], length: int) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, length)), [])


def _at_one(
    process: Process, found: Nearby, values: Array, step: Array | None, place: Array
) -> Kriged:
    """Under a trace, where no shape may depend on the places, each is on its own."""
    regions, point = found.regions, found.regions.within(place[None] @ found.scale.frame)
    weights = jnp.where(
        regions.halves == 0, regions.weight(np.arange(len(regions.low)), point[None])[:, 0], 0
    )
    weights, boxes = jax.lax.top_k(weights, min(_OVERLAPS * len(place), len(weights)))
    near = found.tree.around(
        regions.low[boxes], regions.high[boxes], size_of(process, found.tree.sites)
    )
    given = Neighbours.among(found.tree, near, values[near]), found.scale.among(near)
    answers = krige(process, *given, jnp.tile(place, (len(boxes), 1, 1)), step)
    return jax.tree.map(lambda part: weights @ part[:, 0] / weights.sum(), answers)


def blended(
    process: Process, found: Nearby, place: Array, values: Array, step: Array | None = None
) -> Kriged:
    """The kriging of each column of the clusters' `values` at some places.

    The variance is the blend of the boxes' own, which is never less than that of their blend.
    """
    if in_trace():
        found, values = jax.tree.map(jnp.asarray, (found._replace(at_rows=None), values))
        return jax.lax.map(functools.partial(_at_one, process, found, values, step), place)
    results = Kriged(np.zeros((len(place), values.shape[1])), *np.zeros((3, len(place))))
    for own, weight, _, answers in tiles(process, found, place, values.__getitem__, step):
        for result, answer in zip(results, answers, strict=True):
            result[own] += (weight * answer.T).T
    return results


class Answers(NamedTuple):
    """The posterior at some places, in the unit of the process."""

    place: Array
    mean: Array
    added: Array  # the loadings of its error on the other terms' weights
    further: Array  # the kriging of any further values
    variance: Array  # this and the rest are those of `Kriged`
    noise: Array
    scale: Array


def _answers(
    fit: ProcessPosterior, values: Array, X: Array, step: Array | None, alone: bool
) -> Answers:
    model, found, process = fit.model, fit.solution, process_of(fit.model)
    place, design = process.placed(columns_of(model, X)), design_of(model, X)
    if step is not None:
        design = design_of(model, X + step[None] / 2) - design_of(model, X - step[None] / 2)
        step = columns_of(model, step[None])[0] @ process.matrix
    fitted, *rest = blended(process, found, place, values, step)
    own, further = xp.split(fitted, [found.values.shape[1]], axis=1)
    return Answers(
        place, *found.with_other_terms(own, 0 * design if alone else design), further, *rest
    )


def over_places(
    fit: ProcessPosterior,
    sites: Sites,
    function: Callable[[Answers], Array],
    *,
    further: Array | None = None,
    step: Array | None = None,
    alone: bool = False,
) -> Array:
    """(k, places) results of a function of the answers, at all the sites, as (k, *shape).

    Args:
        fit: A posterior whose solution is `Nearby`.
        sites: Where to answer.
        function: It is given some of the places at a time.
        further: More columns of values at the clusters.
        step: A step in X. The answers are then for the rise of f over it.
        alone: Whether to leave the other terms out.
    """
    fit, values = fit if in_trace() else to_numpy(fit), fit.solution.values
    values, X = (
        xp.asarray(values) if further is None else xp.hstack([values, further]),
        xp.asarray(sites.points(), float),
    )
    if in_trace():
        X = (
            X
            if sites.mask is None
            else jnp.where(jnp.ravel(sites.mask)[:, None], X, fit.rows.X[:1])
        )
        results = function(_answers(fit, values, X, step, alone))
    else:
        wanted = np.arange(len(X)) if sites.mask is None else np.flatnonzero(sites.mask)
        blocks = np.array_split(wanted, 1 + len(wanted) * (values.shape[1] + 4) // _MOST_VALUES)
        with numpy_on_one_thread():
            parts = [function(_answers(fit, values, X[block], step, alone)) for block in blocks]
        results = np.zeros((len(parts[0]), len(X)))
        results[:, wanted] = np.hstack(parts)
    results = masked(results.reshape(len(results), *sites.shape), sites)
    return (
        namespace(results).stack(
            [
                narrowed(r, sites.dtype, may_vanish=k < len(results) - 1)
                for k, r in enumerate(results)
            ]
        )
        if sites.dtype != "float64"
        else results
    )
