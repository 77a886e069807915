"""The `ARD` priors of a model, as seen by the coordinate search that prunes their features."""

from typing import cast

import jax.numpy as jnp
import numpy as np

from jbayes._model.model import Model
from jbayes._parameters.learn import is_learned
from jbayes._parameters.space import clip
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, replace
from jbayes._solvers.dense.evidence import Problem, whitening
from jbayes._solvers.dense.relevance import Choice, select
from jbayes.prior import ARD, Flat, Prior


def prunes(prior: Prior) -> bool:
    """Whether a prior's precisions are learned with nothing to keep them from infinity."""
    return (
        isinstance(prior, ARD)
        and is_learned(prior.precision)
        and prior.precision.hyperprior is None
    )


def first_selection(spec: Model, model: Model) -> Model:
    """`model` with no feature kept, unless the search has its own start or an upper bound."""
    priors = list(model.priors)
    for k, given in enumerate(spec.priors):
        if isinstance(given, ARD) and prunes(given):
            node, shape = given.precision, cast(ARD, priors[k]).precision.shape
            started = False if node.initial is None else jnp.isfinite(node.initial)
            kept = jnp.broadcast_to(jnp.isfinite(node.high), shape) | started
            priors[k] = replace(priors[k], kept=kept.astype(float))
    return model._replace(priors=tuple(priors))


def with_selection(spec: Model, model: Model) -> Model:
    """`spec`, keeping the features that `model` keeps."""
    pairs = zip(spec.priors, model.priors, strict=True)
    return spec._replace(
        priors=tuple(
            replace(a, kept=b.kept) if prunes(a) and isinstance(b, ARD) else a for a, b in pairs
        )
    )


def without_selection(model: Model) -> Model:
    """`model` as users see it, with infinite precisions for pruned features."""

    def plain(prior: Prior) -> Prior:
        if not isinstance(prior, ARD) or prior.kept is None:
            return prior
        return replace(
            prior, precision=jnp.where(prior.kept > 0, prior.precision, jnp.inf), kept=None
        )

    return model._replace(priors=tuple(map(plain, model.priors)))


def reselect(problem: Problem, spec: Model, model: Model, tolerance: Array) -> tuple[Model, Array]:
    """The model after the coordinate search, and whether that came to rest."""
    log_scale, log_noise = whitening(model)
    ridge = jnp.where(spec.directions()[0], 0, jnp.exp(-2 * log_scale))
    low = high = jnp.zeros_like(ridge)
    for prior, _, place in spec.parts:
        if isinstance(prior, ARD) and prunes(prior):
            low = low.at[place].set(prior.precision.low)
            high = high.at[place].set(prior.precision.high)
    # The noise can follow only if every prior variance is free to scale with it.
    follows = is_learned(spec.noise) and all(prunes(p) or isinstance(p, Flat) for p in spec.priors)
    # A feature that is all but pruned has no digits left with which to come back.
    ridge = jnp.where(jnp.isinf(high) & (ridge > 1e6 * jnp.diag(problem.gram)[:-1]), jnp.inf, ridge)
    start = Choice(ridge, jnp.exp(log_noise), np.zeros(()))
    found = select(
        problem.gram,
        start,
        (low, high),
        problem.freedom if follows else None,
        problem.floor,
        tolerance,
    )
    priors = list(model.priors)
    for k, (prior, _, place) in enumerate(spec.parts):
        if isinstance(prior, ARD) and prunes(prior):
            kept = jnp.isfinite(found.ridge[place])
            precision = clip(prior.precision, jnp.where(kept, found.ridge[place] / found.noise, 1))
            priors[k] = replace(priors[k], precision=precision, kept=kept.astype(float))
    noise = clip(spec.noise, found.noise) if follows else model.noise
    return Model(model.basis, tuple(priors), noise), found.gain <= tolerance


@kernel()
def revived(model: Model, lengths: Array) -> Model:
    """`model` with each pruned feature given a little room, so that a gradient can reach it."""

    def revive(prior: Prior, place: slice) -> Prior:
        if not (isinstance(prior, ARD) and prior.precision.ndim):
            return prior
        room = 3 * (lengths[place] + 1e-100) / model.total_noise()
        precision = jnp.where(jnp.isinf(prior.precision), room, prior.precision)
        return replace(prior, precision=precision)

    return model._replace(priors=tuple(revive(prior, place) for prior, _, place in model.parts))


def reopened(spec: Model, model: Model) -> Model:
    """`model` with the precisions that `spec` prunes to be learned again, from where they are."""
    priors = [
        replace(given, precision=replace(given.precision, initial=found.precision))
        if prunes(given) and isinstance(given, ARD) and isinstance(found, ARD)
        else found
        for given, found in zip(spec.priors, model.priors, strict=True)
    ]
    return model._replace(priors=tuple(priors))
