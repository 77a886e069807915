"""Starting values for a search, found by scanning profiles of the evidence."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jbayes._model.model import Model, as_unit
from jbayes._parameters.learn import Learn, is_learned, needs_start
from jbayes._parameters.space import clip, fill, log_hyperprior, unknowns, values_of
from jbayes._parameters.starts import spread_normals
from jbayes._runtime.backend import fold, map_each, put, xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, replace
from jbayes._solvers.dense.evidence import Problem, Reduced
from jbayes._solvers.dense.profile import energies, profile
from jbayes.prior import ARD, Prior

# Each round of a scan tries this many points, around the best of the round before.
_POINTS = 65
_ROUNDS = 3
# The greatest ratio of the prior's sum of squares to the noise that a Gram matrix resolves.
_GRAM_REACH = 1e14
# The same for its root.
_ROOT_REACH = 1e30
# The evidence is level where a term's prior expects less than this share of the noise in all.
_PLATEAU = 1e-2
# The roughness of the shapes that successive profiles try.
_ROUGHNESS = np.array([0.6, 0.15, 0.9, 0.4, 0.0, 0.75, 0.3, 1.0])


def _first_guess(node: object, typical: Array) -> object:
    if not isinstance(node, Learn):
        return node
    if node.initial is None:
        return clip(node, xp.asarray(typical))
    start = node.initial.reshape(()) if node.initial.size == 1 else node.initial
    # A warm start may come from a pruned feature.
    return clip(node, xp.broadcast_to(xp.where(xp.isinf(start), 1e100, start), typical.shape))


def typical(spec: Model, extent: Array, roughness: Array) -> Model:
    """The model with its priors and noise at their own starts, or else at typical values."""
    priors = []
    for prior, term, _ in spec.parts:
        values = prior.typical(term, extent, roughness).items()
        priors.append(replace(prior, **{k: _first_guess(getattr(prior, k), v) for k, v in values}))
    return Model(spec.basis, tuple(priors), _first_guess(spec.noise, xp.ones(())))


def _amplify(prior: Prior, factor: Array) -> Prior:
    """`prior` with all its variances multiplied by `factor`."""
    if prior.amplitude is None:
        return prior
    name, power = prior.amplitude
    return replace(prior, **{name: getattr(prior, name) * factor**power})


def _amplitude(prior: Prior) -> object:
    return prior.amplitude and getattr(prior, prior.amplitude[0])


def _roles(spec: Model) -> list[tuple[str, int]]:
    """The name of each unknown, and the power of it that scales its prior's variances, or 0."""
    roles = []
    for prior in spec.priors:
        name, power = prior.amplitude or ("", 0)
        for path, leaf in jax.tree.leaves_with_path(prior, is_leaf=is_learned):
            roles += [(path[0].name, power * (path[0].name == name))] * is_learned(leaf)
    return roles + [("noise", 0)] * is_learned(spec.noise)


def _expected_squares(model: Model, problem: Problem, energy: Array) -> Array:
    """The sum of squares that each prior expects its term to add to y."""
    each = put(xp.zeros(model.basis.size), problem.proper, energy[:-1])
    each = each * xp.exp(model.log_variance())
    return xp.stack([each[part.place].sum() for part in model.parts])


def _balance(model: Model, totals: Array, shares: Array) -> Model:
    """Scale the priors so that each term expects to explain its share of a sum of squares of 1."""
    shares = xp.where(totals > 0, shares, 1e-300)
    factors = xp.where(totals > 0, shares / shares.sum() / totals, 1e-200)
    return model._replace(priors=tuple(map(_amplify, model.priors, factors)))


class _Line(NamedTuple):
    """The models on one profile: `model`, with its prior variances and its noise rescaled.

    What is scanned is the amplitude of the priors, the precision of the noise, or their product.
    """

    problem: Problem
    spec: Model
    guess: Model
    model: Model
    remainder: Array  # of `model`
    squares: Array  # y's sum of squares, less what flat weights explain
    reach: float
    scans_amplitude: bool
    scans_noise: bool

    def window(self) -> Array:
        """The range of the logarithm that is scanned."""
        if self.scans_amplitude and self.scans_noise:
            return xp.array([math.log(1e-6), math.log(self.reach)])
        if self.scans_amplitude:
            least = 1e-8 * xp.minimum(self.guess.total_noise(), self.squares)
            return xp.log(xp.array([least, 1e14 * self.squares]))
        return xp.array([-1, math.log(self.reach)]) - xp.log(self.squares / self.problem.freedom)

    def ratio(self, scanned: Array) -> Array:
        """The factor on the prior variances, over the noise with the prior's remainder."""
        if self.scans_noise:
            return scanned
        factor = scanned if self.scans_amplitude else xp.ones_like(scanned)
        return factor / as_unit(self.guess.noise + factor * self.remainder)

    def total_noise(self, scanned: Array, misfit: Array) -> Array:
        if self.scans_amplitude and self.scans_noise:
            return (misfit + self.problem.floor) / self.problem.freedom
        return (scanned if self.scans_amplitude else 1) / self.ratio(scanned)

    def values(self, scanned: Array, total: Array) -> list[Array]:
        """Each unknown, with a first axis of the points scanned."""
        ratio, found = self.ratio(scanned), []
        pairs = values_of(self.spec, self.guess), values_of(self.spec, self.model)
        for node, (name, power), guess, unit in zip(
            unknowns(self.spec), _roles(self.spec), *pairs, strict=True
        ):
            if not needs_start(node):
                found.append(xp.broadcast_to(guess, (len(scanned), *guess.shape)))
            elif name == "noise":
                found.append(clip(node, xp.maximum(total * (1 - ratio * self.remainder), 1e-300)))
            else:
                found.append(clip(node, xp.tensordot((ratio * total) ** power, unit, axes=0)))
        return found

    def score(self, scanned: Array, log_det: Array, misfit: Array) -> Array:
        """The log posterior at each point scanned."""
        ratio, total = self.ratio(scanned), self.total_noise(scanned, misfit)
        misfit = misfit + self.problem.floor
        score = -0.5 * (self.problem.freedom * xp.log(total) + misfit / total + log_det)
        if any(node.hyperprior is not None for node in unknowns(self.spec)):
            score += log_hyperprior(self.spec, self.values(scanned, total), scanned.shape)
        if self.scans_noise:
            valid = ratio * self.remainder < 1
        else:
            valid = (ratio <= self.reach) | (not self.scans_amplitude)
        return xp.where(valid & xp.isfinite(score), score, -np.inf)


def _scan(
    problem: Problem, reduced: Reduced, spec: Model, guess: Model, shares: Array
) -> tuple[Array, list[Array]]:
    """The best score on the profile through `guess`, and the values that reach it."""
    energy, reach = energies(reduced), _ROOT_REACH if reduced.is_root else _GRAM_REACH
    scans = any(needs_start(_amplitude(prior)) for prior in spec.priors), needs_start(spec.noise)
    model = (
        _balance(guess, _expected_squares(guess, problem, energy), shares) if scans[0] else guess
    )
    squares = energy[-1] + problem.floor
    line = _Line(problem, spec, guess, model, model.remainder(), squares, reach, *scans)
    along = profile(reduced, xp.exp(model.log_variance()[problem.proper]))

    def zoom(state: tuple[Array, ...], _: Array) -> tuple[Array, ...]:
        grid = state[0] + state[1] * np.linspace(-0.5, 0.5, _POINTS)
        log_det, misfit = along(line.ratio(xp.exp(grid)))
        scores = line.score(xp.exp(grid), log_det, misfit)
        near = xp.clip(xp.argmax(scores) + np.array([-1, 0, 1]), 0, _POINTS - 1)
        # The top of the parabola through the best three, as weights on them.
        before, best, after = scores[near]
        shift = xp.nan_to_num(0.5 * (after - before) / (2 * best - before - after)).clip(-0.5, 0.5)
        blend = xp.array([-shift / 2, 1, shift / 2])
        return blend @ grid[near], grid[1] - grid[0], best, blend @ xp.nan_to_num(misfit[near])

    low, high = line.window()
    first: tuple[Array, ...] = (low + high) / 2, high - low, xp.zeros(()), xp.zeros(())
    peak, _, score, misfit = fold(zoom, first, np.arange(_ROUNDS))
    scanned = xp.exp(peak)[None]
    values = line.values(scanned, line.total_noise(scanned, xp.maximum(misfit, 0)[None]))
    return score, [value[0] for value in values]


@kernel(mode="numpy")
def off_plateaus(
    problem: Problem, reduced: Reduced, spec: Model, values: list[Array]
) -> list[Array]:
    """The values, with each amplitude raised until the evidence has a slope that leads away."""
    if not len(problem.proper):
        return values
    model = fill(spec, values)
    totals = _expected_squares(model, problem, energies(reduced))
    factors = xp.maximum(_PLATEAU * model.total_noise() / xp.where(totals > 0, totals, np.inf), 1)
    priors = [
        _amplify(prior, factor)
        if is_learned(_amplitude(given)) and not isinstance(given, ARD)
        else prior
        for given, prior, factor in zip(spec.priors, model.priors, factors, strict=True)
    ]
    return list(map(clip, unknowns(spec), values_of(spec, model._replace(priors=tuple(priors)))))


def count_profiles(spec: Model, size: int) -> int:
    """How many profiles to scan: one if it holds every model, and otherwise more for small ones."""
    terms = [
        (prior, term) for prior, term, _ in spec.parts if any(map(needs_start, unknowns(prior)))
    ]
    if not any(
        prior.has_shape or len(terms) > 1 or (prior.rotates and len(term.reads) > 1)
        for prior, term in terms
    ):
        return 1
    return 8 if size <= 160 else 2 if size <= 640 else 1


@kernel("profiles", "keep", mode="numpy")
def starting_values(
    problem: Problem, reduced: Reduced, spec: Model, extent: Array, *, profiles: int, keep: int
) -> list[Array]:
    """For each `Learn` in `spec`, its values on the best `keep` of some profiles, best first."""
    nodes, energy = unknowns(spec), energies(reduced)
    middle = values_of(spec, typical(spec, extent, xp.asarray(_ROUGHNESS[0])))
    if not any(map(needs_start, nodes)):
        return [value[None] for value in off_plateaus(problem, reduced, spec, middle)]
    if not len(problem.proper):
        return [clip(spec.noise, (energy[-1] + problem.floor) / problem.freedom)[None]]

    def scan(choice: tuple[Array, list[Array], Array]) -> tuple[Array, list[Array]]:
        roughness, jitters, shares = choice
        values = values_of(spec, typical(spec, extent, roughness))
        # Only differences between axes matter here; the scan supplies the common factor.
        values = [
            clip(node, value * xp.exp(z - z.mean())) if needs_start(node) else value
            for node, value, z in zip(nodes, values, jitters, strict=True)
        ]
        score, values = _scan(problem, reduced, spec, fill(spec, values), xp.exp(4 * shares))
        is_scanned = all(map(needs_start, nodes))
        return score, values if is_scanned else off_plateaus(problem, reduced, spec, values)

    *jitters, shares = spread_normals(profiles, [*middle, np.zeros(len(spec.priors))])
    spreads = [(profiles > 2) * (1.0 if name == "lengthscale" else 4.0) for name, _ in _roles(spec)]
    jitters = [spread * z for spread, z in zip(spreads, jitters, strict=True)]
    choices: tuple[Array, list[Array], Array] = _ROUGHNESS[:profiles], list(jitters), shares
    scores, values = map_each(scan, choices)
    best = xp.argmax(scores)[None] if keep == 1 else xp.argsort(-scores)[:keep]
    return [value[best] for value in values]
