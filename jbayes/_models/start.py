"""Starting values for a search, found by scanning the evidence."""

import math
from statistics import NormalDist
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._model.model import Model
from jbayes._parameters.learn import Learn
from jbayes._parameters.space import clip, fill, log_hyperprior, scatter, unknowns, values_of
from jbayes._runtime.trees import Array, replace
from jbayes._solvers.dense.evidence import Problem, Reduced
from jbayes._solvers.dense.ray import energies, ray
from jbayes.prior import Prior

# Each round of the scan tries this many points, around the best of the round before.
_POINTS = 65
_ROUNDS = 3
# The greatest ratio of the prior's sum of squares to the noise that each kind of ray resolves.
_GRAM_REACH, _ROOT_REACH = 1e14, 1e30


def needs_start(value: object) -> bool:
    """Whether a hyperparameter is learned and has no start of its own."""
    return isinstance(value, Learn) and value.initial is None


def _first_guess(node: object, typical: Array) -> Array:
    if not isinstance(node, Learn):
        return node
    if node.initial is None:
        return clip(node, typical)
    start = node.initial.reshape(()) if node.initial.size == 1 else node.initial
    # A warm start may come from a pruned feature.
    return clip(node, jnp.broadcast_to(jnp.minimum(start, 1e100), typical.shape))


def typical(spec: Model, extent: Array, roughness: Array) -> Model:
    """The model with its priors and noise at their own starts, or else at typical values."""
    priors = []
    for prior, term, _ in spec.parts:
        values = prior.typical(term, extent, roughness).items()
        priors.append(replace(prior, **{k: _first_guess(getattr(prior, k), v) for k, v in values}))
    return Model(spec.basis, tuple(priors), _first_guess(spec.noise, jnp.ones(())))


def _amplify(prior: Prior, factor: Array) -> Prior:
    """`prior` with all its variances multiplied by `factor`."""
    if prior.amplitude is None:
        return prior
    name, power = prior.amplitude
    return replace(prior, **{name: getattr(prior, name) * factor**power})


def _scans_amplitude(prior: Prior) -> bool:
    return prior.amplitude is not None and needs_start(getattr(prior, prior.amplitude[0]))


def _balance(model: Model, energy: Array, shares: Array) -> Model:
    """Scale the priors so that each term expects to explain its share of a sum of squares of 1."""
    proper = model.directions()[1]
    explained = jnp.zeros(len(proper)).at[np.flatnonzero(proper)].set(energy)
    explained = explained * jnp.exp(model.log_variance())
    totals = jnp.stack([explained[part.place].sum() for part in model.parts])
    shares = jnp.where(totals > 0, shares, 1e-300)
    factors = shares / shares.sum() / jnp.where(totals > 0, totals, 1)
    return model._replace(priors=tuple(map(_amplify, model.priors, jnp.maximum(factors, 1e-200))))


class _Line(NamedTuple):
    """The models on one ray: `model` with its prior variances and its noise rescaled."""

    problem: Problem
    spec: Model
    guess: Model
    model: Model
    squares: Array  # y's sum of squares, less what flat weights explain
    reach: float

    @property
    def scans(self) -> tuple[bool, bool]:
        """Whether an amplitude, and whether the noise, is to be found."""
        return any(map(_scans_amplitude, self.spec.priors)), needs_start(self.spec.noise)

    def window(self) -> Array:
        """The range of the logarithm that is scanned: a ratio, an amplitude or a precision."""
        amplitude, noise = self.scans
        if amplitude and noise:
            return jnp.array([math.log(1e-6), math.log(self.reach)])
        if amplitude:
            return jnp.log(
                jnp.array(
                    [
                        1e-8 * jnp.minimum(self.guess.total_noise(), self.squares),
                        1e14 * self.squares,
                    ]
                )
            )
        return jnp.array([-1, math.log(self.reach)]) - jnp.log(self.squares / self.problem.freedom)

    def ratio(self, scanned: Array) -> Array:
        """The factor on the prior variances, over the noise with the prior's remainder."""
        amplitude, noise = self.scans
        if noise:
            return scanned
        factor = scanned if amplitude else jnp.ones_like(scanned)
        return factor / jnp.maximum(self.guess.noise + factor * self.model.remainder(), 1e-100)

    def at(self, scanned: Array, log_det: Array, misfit: Array) -> tuple[Array, list[Array]]:
        """The log posterior of one model, and its values."""
        (amplitude, noise), ratio, freedom = self.scans, self.ratio(scanned), self.problem.freedom
        misfit, share = misfit + self.problem.floor, 1 - ratio * self.model.remainder()
        total = misfit / freedom if amplitude and noise else (scanned if amplitude else 1) / ratio
        priors = tuple(_amplify(prior, ratio * total) for prior in self.model.priors)
        found = values_of(self.spec, Model(self.spec.basis, priors, total * share))
        choices = zip(unknowns(self.spec), found, values_of(self.spec, self.guess), strict=True)
        values = [clip(node, new) if needs_start(node) else old for node, new, old in choices]
        score = -0.5 * (freedom * jnp.log(total) + misfit / total + log_det)
        score += log_hyperprior(self.spec, values)
        valid = share > 0 if noise else (ratio <= self.reach) | (not amplitude)
        return jnp.where(valid & jnp.isfinite(score), score, -jnp.inf), values


def _scan(
    problem: Problem, reduced: Reduced, spec: Model, guess: Model, shares: Array
) -> tuple[Array, list[Array]]:
    """The best score on the ray through `guess`, and the values that reach it."""
    energy, reach = energies(reduced), _GRAM_REACH if reduced.root is None else _ROOT_REACH
    model = (
        _balance(guess, energy[:-1], shares) if any(map(_scans_amplitude, spec.priors)) else guess
    )
    line = _Line(problem, spec, guess, model, energy[-1] + problem.floor, reach)
    along = ray(reduced, jnp.exp(model.log_variance()[np.flatnonzero(spec.directions()[1])]))

    def zoom(window: Array, _: None) -> tuple[Array, tuple[Array, list[Array]]]:
        grid = window[0] + (window[1] - window[0]) * np.linspace(0, 1, _POINTS)
        scores, values = jax.vmap(line.at)(jnp.exp(grid), *along(line.ratio(jnp.exp(grid))))
        near = jnp.clip(jnp.argmax(scores) + np.array([-1, 0, 1]), 0, _POINTS - 1)
        # The top of the parabola through the best three, as weights on them.
        before, best, after = scores[near]
        shift = jnp.nan_to_num(0.5 * (after - before) / (2 * best - before - after)).clip(-0.5, 0.5)
        blend = jnp.array([-shift / 2, 1, shift / 2])
        window = blend @ grid[near] + 0.5 * (grid[1] - grid[0]) * np.array([-1.0, 1.0])
        # A neighbour with no weight may lie where the remainder leaves no room for any noise.
        logs = [jnp.log(jnp.maximum(v[near], 1e-300)) for v in values]
        return window, (best, [jnp.exp(jnp.tensordot(blend, x, axes=1)) for x in logs])

    score, values = jax.tree.map(
        lambda rounds: rounds[-1], jax.lax.scan(zoom, line.window(), length=_ROUNDS)[1]
    )
    return score, list(map(clip, unknowns(spec), values))


def normals(count: int, like: list[Array]) -> list[np.ndarray]:
    """Fixed, evenly spread normal deviates for `count` starts. Those of the first are zero."""
    rng, spread = np.random.default_rng(0), max(count - 1, 1)
    quantiles = np.array([NormalDist().inv_cdf((k + 0.5) / spread) for k in range(count - 1)])
    columns = (np.broadcast_to(quantiles, (*value.shape, count - 1)) for value in like)
    shuffled = (np.moveaxis(rng.permuted(column, axis=-1), -1, 0) for column in columns)
    return [np.concatenate([np.zeros((1, *z.shape[1:])), z]) for z in shuffled]


def count_trials(spec: Model, size: int) -> int:
    """How many rays to scan: one if it holds every model, and otherwise the more the cheaper."""
    terms = [
        (prior, term) for prior, term, _ in spec.parts if any(map(needs_start, unknowns(prior)))
    ]
    if not any(
        prior.has_shape or len(terms) > 1 or (prior.rotates and len(term.reads) > 1)
        for prior, term in terms
    ):
        return 1
    return 8 if size <= 160 else 2 if size <= 640 else 1


def starting_values(
    problem: Problem, reduced: Reduced, spec: Model, extent: Array, trials: int, keep: int
) -> list[Array]:
    """For each `Learn` in `spec`, values from the best `keep` of up to `trials` rays, in order."""
    nodes, middle = unknowns(spec), values_of(spec, typical(spec, extent, jnp.array(0.6)))
    if not any(map(needs_start, nodes)):
        return [value[None] for value in middle]
    if not spec.directions()[1].any():
        return [clip(spec.noise, (energies(reduced)[-1] + problem.floor) / problem.freedom)[None]]

    def trial(choice: tuple[Array, list[Array], Array]) -> tuple[Array, list[Array]]:
        roughness, jitters, shares = choice
        values = values_of(spec, typical(spec, extent, roughness))
        # Only differences between axes matter here; the ray supplies the common factor.
        values = [
            clip(node, value * jnp.exp(z - z.mean())) if needs_start(node) else value
            for node, value, z in zip(nodes, values, jitters, strict=True)
        ]
        return _scan(problem, reduced, spec, fill(spec, values), jnp.exp(4 * shares))

    roughness = np.array([0.6, 0.15, 0.9, 0.4, 0.0, 0.75, 0.3, 1.0])[:trials]
    *jitters, shares = normals(trials, [*middle, np.zeros(len(spec.priors))])
    strengths = [(trials > 2) * (1.0 if _is_length(spec, node) else 4.0) for node in nodes]
    jitters = [strength * z for strength, z in zip(strengths, jitters, strict=True)]
    scores, values = jax.lax.map(trial, (roughness, jitters, shares))
    best = jnp.argmax(scores)[None] if keep == 1 else jnp.argsort(-scores)[:keep]
    return [value[best] for value in values]


def _is_length(spec: Model, node: Learn) -> bool:
    return any(node is getattr(prior, "lengthscale", None) for prior in spec.priors)


def restarted(spec: Model, values: list[Array], count: int) -> list[Array]:
    """`count` starts: those in `values`, then others scattered around the first."""
    best = [value[0] for value in values]
    more = count - len(values[0])
    if more <= 0:
        return [value[:count] for value in values]
    return [
        jnp.concatenate([value, jax.vmap(lambda z, n=node, v=first: scatter(n, v, z))(z[1:])])
        for node, value, first, z in zip(
            unknowns(spec), values, best, normals(more + 1, best), strict=True
        )
    ]
