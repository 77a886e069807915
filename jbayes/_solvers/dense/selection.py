"""The `ARD` priors of a model, as seen by the coordinate search that prunes their features."""

from typing import cast

import jax
import numpy as np

from jbayes._model.model import Model
from jbayes._parameters.learn import Learn, is_learned
from jbayes._parameters.space import clip
from jbayes._runtime.backend import put, xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, is_traced, replace
from jbayes._solvers.dense.evidence import whitening
from jbayes._solvers.dense.one_pass import OnePass
from jbayes._solvers.dense.relevance import Choice, select
from jbayes.prior import ARD, Flat, Prior

# With fewer rows than this for each feature, irrelevant ones can take up much of the noise.
_ROWS_PER_FEATURE = 3


def prunes(prior: Prior) -> bool:
    """Whether a prior's precisions are learned with nothing to keep them from infinity."""
    return (
        isinstance(prior, ARD)
        and is_learned(prior.precision)
        and prior.precision.hyperprior is None
    )


def count_candidates(spec: Model) -> int:
    """The number of features that may be pruned."""
    return sum(term.size for prior, term, _ in spec.parts if prunes(prior))


def count_kept(spec: Model, model: Model) -> Array:
    """How many of those `model` keeps."""
    pairs = zip(spec.priors, model.priors, strict=True)
    return sum((xp.sum(cast(ARD, b).kept) for a, b in pairs if prunes(a)), start=xp.zeros(()))


def has_few_rows(spec: Model, freedom: Array) -> Array:
    """Whether there are few rows, beyond those that flat weights take, for each such feature."""
    return freedom < _ROWS_PER_FEATURE * count_candidates(spec)


def first_selection(spec: Model, model: Model) -> Model:
    """`model` with no feature kept, unless the search has its own start or an upper bound."""
    priors = list(model.priors)
    for k, given in enumerate(spec.priors):
        if isinstance(given, ARD) and prunes(given):
            node, shape = given.precision, cast(ARD, priors[k]).precision.shape
            started = np.False_ if node.initial is None else xp.isfinite(node.initial)
            kept = xp.broadcast_to(xp.isfinite(node.high), shape) | started
            priors[k] = replace(priors[k], kept=kept.astype(float))
    return model._replace(priors=tuple(priors))


def with_selection(spec: Model, model: Model) -> Model:
    """`spec`, keeping the features that `model` keeps."""
    pairs = zip(spec.priors, model.priors, strict=True)
    return spec._replace(
        priors=tuple(
            replace(a, kept=b.kept) if isinstance(a, ARD) and isinstance(b, ARD) else a
            for a, b in pairs
        )
    )


def without_selection(model: Model) -> Model:
    """`model` as users see it, with infinite precisions for pruned features."""

    def plain(prior: Prior) -> Prior:
        if not isinstance(prior, ARD) or prior.kept is None:
            return prior
        return replace(
            prior, precision=xp.where(prior.kept > 0, prior.precision, xp.inf), kept=None
        )

    return model._replace(priors=tuple(map(plain, model.priors)))


def _is_bounded(node: Learn) -> bool:
    """Whether a hyperparameter has bounds. Those that are traced may be any."""
    return is_traced(node) or bool(node.low.any() or np.isfinite(node.high).any())


def covers(spec: Model) -> bool:
    """Whether the coordinate search learns everything, so that no gradient search is needed."""
    return all(prunes(prior) or isinstance(prior, Flat) for prior in spec.priors) and not (
        is_learned(spec.noise) and (spec.noise.hyperprior is not None or _is_bounded(spec.noise))
    )


@np.errstate(all="ignore")
def reselect(
    solver: OnePass, spec: Model, model: Model, tolerance: float, cost: Array
) -> tuple[Model, Array]:
    """The model after the coordinate search, and whether that came to rest."""
    problem = solver.problem
    gram = problem.full_gram()
    log_scale, log_noise = map(xp.asarray, whitening(model))
    ridge = xp.where(spec.directions()[0], 0, xp.exp(-2 * log_scale))
    low = high = xp.zeros_like(ridge)
    for prior, _, place in spec.parts:
        if isinstance(prior, ARD) and prunes(prior):
            low = put(low, place, prior.precision.low)
            high = put(high, place, prior.precision.high)
    # The noise can follow only if every prior variance is free to scale with it.
    follows = is_learned(spec.noise) and all(prunes(p) or isinstance(p, Flat) for p in spec.priors)
    # A feature that is all but pruned has no digits left with which to come back.
    ridge = xp.where(xp.isinf(high) & (ridge > 1e6 * xp.diag(gram)[:-1]), xp.inf, ridge)
    start = Choice(ridge, xp.exp(log_noise), np.zeros(()))
    found = select(
        gram,
        start,
        (low, high),
        problem.freedom if follows else None,
        problem.floor,
        np.array(tolerance),
        cost,
    )
    found = jax.tree.map(xp.asarray, found)
    priors = list(model.priors)
    for k, (prior, _, place) in enumerate(spec.parts):
        if isinstance(prior, ARD) and prunes(prior):
            kept = xp.isfinite(found.ridge[place])
            precision = clip(prior.precision, xp.where(kept, found.ridge[place] / found.noise, 1))
            priors[k] = replace(priors[k], precision=precision, kept=kept.astype(float))
    noise = clip(spec.noise, found.noise) if follows else model.noise
    return Model(model.basis, tuple(priors), noise), found.gain <= tolerance


@kernel(mode="numpy")
def revived(model: Model, lengths: Array) -> Model:
    """`model` with each pruned feature given a little room, so that a gradient can reach it."""

    def revive(prior: Prior, place: slice) -> Prior:
        if not (isinstance(prior, ARD) and prior.precision.ndim):
            return prior
        room = 3 * xp.where(lengths[place] > 0, lengths[place], 1) / model.total_noise()
        precision = xp.where(xp.isinf(prior.precision), room, prior.precision)
        return replace(prior, precision=precision)

    return model._replace(priors=tuple(revive(prior, place) for prior, _, place in model.parts))


def keeping_pruned(spec: Model, pilot: Model, freedom: Array) -> Model:
    """`spec`, without the features that a pilot fit pruned if they could take up the noise."""
    if not (is_learned(spec.noise) and any(map(prunes, spec.priors))):
        return spec
    is_held = has_few_rows(spec, freedom)
    priors = (
        replace(given, kept=(xp.isfinite(found.precision) | ~is_held).astype(float))
        if prunes(given) and isinstance(found, ARD)
        else given
        for given, found in zip(spec.priors, pilot.priors, strict=True)
    )
    return spec._replace(priors=tuple(priors))


def reopened(spec: Model, model: Model) -> Model:
    """`model` with the precisions that `spec` prunes to be learned again, from where they are."""
    priors = [
        replace(given, precision=replace(given.precision, initial=found.precision))
        if prunes(given) and isinstance(given, ARD) and isinstance(found, ARD)
        else found
        for given, found in zip(spec.priors, model.priors, strict=True)
    ]
    return model._replace(priors=tuple(priors))
