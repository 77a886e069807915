"""Starting values for a search, found by scanning the evidence."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._foundation.learn import Learn, is_learned
from jbayes._foundation.trees import Array, replace
from jbayes._gaussian.evidence import Problem, Reduced
from jbayes._gaussian.model import Model
from jbayes._gaussian.ray import energies, ray
from jbayes._inference.parameters import clip, log_hyperprior, unknowns, values_of
from jbayes.prior import Prior

# Each round of the scan tries this many ratios, and the next one zooms in on the best.
_POINTS = 129
_ROUNDS = 3


def _is_open(value: object) -> bool:
    """Whether a hyperparameter is learned and has no start of its own."""
    return isinstance(value, Learn) and value.initial is None


def _first_guess(node: object, typical: Array) -> Array:
    if not isinstance(node, Learn):
        return node
    if node.initial is None:
        return clip(node, typical)
    start = node.initial.reshape(()) if node.initial.size == 1 else node.initial
    return clip(node, jnp.broadcast_to(start, typical.shape))


def _typical(spec: Model, extent: Array, roughness: Array) -> Model:
    """The model with every `Learn` replaced by its own start, or else by a typical value."""
    priors = []
    for prior, term, _ in spec.parts:
        typical = prior.typical(term, extent, roughness).items()
        priors.append(replace(prior, **{k: _first_guess(getattr(prior, k), v) for k, v in typical}))
    return Model(spec.basis, tuple(priors), _first_guess(spec.noise, jnp.ones(())))


def _amplify(prior: Prior, factor: Array) -> Prior:
    """`prior` with all its variances multiplied by `factor`."""
    if prior.amplitude is None:
        return prior
    name, power = prior.amplitude
    return replace(prior, **{name: getattr(prior, name) * factor**power})


def _has_open_amplitude(prior: Prior) -> bool:
    return prior.amplitude is not None and _is_open(getattr(prior, prior.amplitude[0]))


def _balance(model: Model, energy: Array) -> Model:
    """Scale the priors so that each term expects to explain the same sum of squares, 1."""
    proper = model.directions()[1]
    explained = jnp.zeros(len(proper)).at[np.flatnonzero(proper)].set(energy)
    explained = explained * jnp.exp(model.log_variance())
    totals = [explained[part.place].sum() for part in model.parts]
    factors = [1 / jnp.where(total > 0, total, 1) for total in totals]
    return model._replace(priors=tuple(map(_amplify, model.priors, factors)))


def _scan(
    problem: Problem, reduced: Reduced, spec: Model, guess: Model
) -> tuple[Array, list[Array]]:
    """The best score on the ray through `guess`, and the values that reach it."""
    energy = energies(reduced)
    amplitude, noise = any(map(_has_open_amplitude, spec.priors)), _is_open(spec.noise)
    model = _balance(guess, energy[:-1]) if amplitude else guess
    along = ray(reduced, jnp.exp(model.log_variance()[np.flatnonzero(spec.directions()[1])]))
    remainder, nodes, first = model.remainder(), unknowns(spec), values_of(spec, guess)

    def candidate(ratio: Array, log_det: Array, misfit: Array) -> tuple[Array, list[Array]]:
        # The ratio is factor / total, and total = the noise + factor · remainder.
        misfit, share = misfit + problem.floor, 1 - ratio * remainder
        if not amplitude:
            total = 1 / ratio
        else:
            total = misfit / problem.freedom if noise else (guess.noise + problem.floor) / share
        priors = tuple(_amplify(prior, ratio * total) for prior in model.priors)
        found = values_of(spec, Model(spec.basis, priors, total * share))
        values = [
            clip(n, v) if _is_open(n) else f for n, v, f in zip(nodes, found, first, strict=True)
        ]
        score = -0.5 * (problem.freedom * jnp.log(total) + misfit / total + log_det)
        score += log_hyperprior(spec, values)
        return jnp.where(
            ((share > 0) | ~np.bool_(amplitude or noise)) & jnp.isfinite(score), score, -jnp.inf
        ), values

    def zoom(window: Array, _: None) -> tuple[Array, tuple[Array, list[Array]]]:
        grid = window[0] + (window[1] - window[0]) * np.linspace(0, 1, _POINTS)
        scores, values = jax.vmap(candidate)(jnp.exp(grid), *along(jnp.exp(grid)))
        best = jnp.argmax(scores)
        window = grid[jnp.clip(best + np.array([-1, 1]), 0, _POINTS - 1)]
        return window, (scores[best], [value[best] for value in values])

    reach = math.log(1e30 if reduced.root is not None else 1e14)
    window: Array
    if amplitude:
        window = jnp.array([math.log(1e-6), reach])
    elif noise:
        window = np.array([-1, reach]) - jnp.log((energy[-1] + problem.floor) / problem.freedom)
    else:
        window = jnp.full(2, -jnp.log(guess.noise + remainder))
    rounds = jax.lax.scan(zoom, window, length=_ROUNDS)[1]
    return jax.tree.map(lambda results: results[-1], rounds)


def _roughnesses(spec: Model, reduced: Reduced) -> np.ndarray:
    """Where to try the lengthscales: the cheaper a try, the more of them."""
    shapes = [
        replace(p, **{p.amplitude[0]: None}) if p.amplitude else p
        for p in spec.priors
        if p.has_shape
    ]
    if not any(map(_is_open, unknowns(shapes))):
        return np.array([0.5])
    size = len(reduced.gram if reduced.root is None else reduced.root)
    return np.linspace(0, 1, 7) if size <= 160 else np.array([0.15, 0.75] if size <= 640 else [0.6])


def starting_values(problem: Problem, reduced: Reduced, spec: Model, extent: Array) -> list[Array]:
    """A value for each `Learn` in `spec`, in order."""
    if not any(map(_is_open, unknowns(spec))):
        return values_of(spec, _typical(spec, extent, jnp.zeros(())))
    if not spec.directions()[1].any():
        assert is_learned(spec.noise)
        return [clip(spec.noise, (energies(reduced)[-1] + problem.floor) / problem.freedom)]
    scores, values = jax.lax.map(
        lambda roughness: _scan(problem, reduced, spec, _typical(spec, extent, roughness)),
        _roughnesses(spec, reduced),
    )
    return [value[jnp.argmax(scores)] for value in values]
