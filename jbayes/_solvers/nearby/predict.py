"""The posterior at any sites, for a process that is held through its rows' neighbours."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.blas import blas_on_one_thread
from jbayes._runtime.trees import Array, in_trace, to_numpy
from jbayes._solvers.dense.routes import masked
from jbayes._solvers.dense.single import narrowed
from jbayes._solvers.nearby.blending import blended
from jbayes._solvers.process.posterior import ProcessPosterior, columns_of, design_of, process_of
from jbayes.basis._sites import Sites

# Places are answered in blocks of about this many values.
_MOST_VALUES = 1 << 24


class Question(NamedTuple):
    """What is wanted at each place, if it is not just f."""

    step: Array | None = None  # in X: the rise of f over it is wanted
    alone: bool = False  # whether to leave the other terms out


class Answers(NamedTuple):
    """The posterior at some places, in the unit of the process."""

    place: Array
    mean: Array
    added: Array  # the loadings of its error on the other terms' weights
    further: Array  # the kriging of any columns that were added to the solution
    doubt: Array  # the variance that is due to missing values
    variance: Array  # this and the rest are those of `Kriged`
    noise: Array
    scale: Array


def _answers(fit: ProcessPosterior, question: Question, X: Array) -> Answers:
    model, found, process = fit.model, fit.solution, process_of(fit.model)
    place, design, step = (
        process.frame.placed(columns := columns_of(model, X)),
        design_of(model, X),
        None,
    )
    if question.step is not None:
        ends = X + question.step[None] / 2, X - question.step[None] / 2
        design = xp.subtract(*(design_of(model, end) for end in ends))
        step = xp.subtract(*(process.frame.placed(columns_of(model, end)) for end in ends))
    fitted, variance, noise, scale = blended(process, found, place, step)
    doubt = process.doubt(columns) * float(step is None)
    own, further = xp.split(fitted, [1 + len(found.beta)], axis=1)
    mean, added = found.with_other_terms(own, 0 * design if question.alone else design)
    return Answers(place, mean, added, further, doubt, variance, noise, scale)


def _in_blocks(function: Callable[[Array], Array], X: Array, wanted: Array, width: int) -> Array:
    """A function of the wanted rows of X, which needs about `width` values for each."""
    numbers = np.flatnonzero(wanted)
    with blas_on_one_thread():
        blocks = np.array_split(numbers, 1 + len(numbers) * width // _MOST_VALUES)
        parts = [function(X[block]) for block in blocks]
    results = np.zeros((len(parts[0]), len(X)))
    results[:, numbers] = np.hstack(parts)
    return results


def over_places(
    fit: ProcessPosterior, sites: Sites, function: Callable[[Answers], Array], question: Question
) -> Array:
    """A function from the answers at some places to (k, places) results, as (k, *sites.shape)."""
    X = xp.asarray(sites.points(), float)
    wanted = xp.ones(len(X), bool) if sites.mask is None else xp.ravel(sites.mask)
    if in_trace():
        results = function(_answers(fit, question, xp.where(wanted[:, None], X, fit.rows.X[:1])))
    else:
        answer = functools.partial(_answers, *to_numpy((fit, question)))
        width = 4 + fit.solution.values.shape[1]
        results = _in_blocks(lambda block: function(answer(block)), X, np.asarray(wanted), width)
    results = masked(results.reshape(len(results), *sites.shape), sites)
    narrowed(results[-1], sites.dtype, may_vanish=False)  # a variance must not round to zero
    return narrowed(results, sites.dtype, may_vanish=True)
