"""Independence Metropolis-Hastings, for a posterior of few dimensions that is costly to evaluate.

NUTS takes about six gradients for each draw. This takes one value, whose factorisation also gives
the weights, and since no proposal depends on the chain, all are evaluated at once.

A proposal has density t(x) exp s(x). There t is a multivariate Student-t, and s interpolates the
log ratio of the posterior to t between a floor and a ceiling. So proposals are drawn exactly by
rejection, and keep the heavy tails of t. They are accepted or not by the true posterior, so a poor
interpolant can only slow the chain.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from scipy import special

from jbayes._inference.diagnostics import ENOUGH_DRAWS, faults

# From points, in rows, to the log density at each, and a pytree of arrays with a row for each.
Evaluate = Callable[[np.ndarray], tuple[np.ndarray, Any]]

# In more dimensions than this, a few hundred values no longer pin a posterior down.
MOST_DIMENSIONS = 8
# The Student-t's degrees of freedom.
_DF = 3.0
# Its scale, over the posterior's standard deviation.
_WIDER = 1.3
# How many proposals each round of learning evaluates.
_ROUND = 192
# Rounds that explore start from a Student-t this many times as wide.
_REACH = 2.0
# They aim at this power of the posterior, so that they find its shoulders and lesser modes.
_TEMPERING = 0.6
# They choose among this many candidates.
_CANDIDATES = 4096
# A proposal is good if its importance weights are worth this share of independent draws.
_GOOD = 0.6
# How many rounds may fall short of that before the sampler gives up.
_TRIALS = 3
# How far below its typical value the floor of s lies.
_DEPTH = 4.0
# How far above it the ceiling may lie. This bounds the share of candidates that are rejected.
_HEIGHT = 3.5
# How many proposals a chain takes to forget its start.
_BURN_IN = 16
# The most candidates to interpolate at once.
_BLOCK = 128


class _Student(NamedTuple):
    centre: np.ndarray
    root: np.ndarray  # of the scale matrix

    def standardise(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ np.linalg.inv(self.root).T

    def log_density(self, points: np.ndarray) -> np.ndarray:
        squares = (self.standardise(points) ** 2).sum(axis=1)
        return -(_DF + len(self.centre)) / 2 * np.log1p(squares / _DF)

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        normals = random.standard_normal((count, len(self.centre)))
        stretch = np.sqrt(_DF / random.chisquare(_DF, (count, 1)))
        return self.centre + stretch * normals @ self.root.T


def _cubes(points: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The cube of the distance from each point to each knot."""
    squares = points @ (-2 * knots.T) + (knots**2).sum(axis=1)
    squares += (points**2).sum(axis=1)[:, None]
    return squares * np.sqrt(abs(squares))


class _Tried(NamedTuple):
    """Proposals that have been evaluated."""

    points: np.ndarray
    log_density: np.ndarray
    log_weight: np.ndarray  # the log ratio of the posterior to the proposal, up to a constant
    results: Any

    @classmethod
    def of(cls, evaluate: Evaluate, points: np.ndarray, log_proposal: np.ndarray) -> Self:
        found, results = evaluate(points)
        found = np.where(np.isfinite(found), found, -np.inf)
        return cls(points, found, found - log_proposal, results)

    @property
    def efficiency(self) -> float:
        """Kish's effective sample size, as a share of the actual one."""
        if np.isinf(self.log_weight).all():
            return 0.0
        return float(1 / (special.softmax(self.log_weight) ** 2).sum() / len(self.points))


class _Proposal(NamedTuple):
    student: _Student
    knots: np.ndarray  # standardised
    coefficients: np.ndarray  # of s: a cubic for each knot, then a slope for each axis, then 1
    ceiling: float

    @classmethod
    def learned_from(cls, rounds: list[_Tried]) -> Self:
        live = [one for one in rounds if one.efficiency]
        points, heights = map(np.concatenate, zip(*(one[:2] for one in live), strict=True))
        weights = np.concatenate([special.softmax(r.log_weight) * r.efficiency for r in live])
        # The equal part keeps the scale from collapsing onto a few heavy points.
        covariance = np.cov(points.T, aweights=weights + weights.max() / len(points))
        root = _WIDER * np.linalg.cholesky(np.atleast_2d(covariance))
        student = _Student(np.average(points, 0, weights), root)
        ratios, knots = heights - student.log_density(points), student.standardise(points)
        ratios = np.logaddexp(
            ratios - np.average(ratios[weights > 0], 0, weights[weights > 0]), -_DEPTH
        )
        # The radial part must be orthogonal to the linear one. The ridge is for close knots.
        linear = np.c_[knots, np.ones(len(knots))]
        corner, ridge = np.zeros((linear.shape[1],) * 2), 1e-6 * np.eye(len(knots))
        system = np.block([[_cubes(knots, knots) + ridge, linear], [linear.T, corner]])
        coefficients = np.linalg.solve(system, np.pad(ratios, (0, len(corner))))
        return cls(student, knots, coefficients, min(ratios.max() + 0.5, _HEIGHT))

    def tilt(self, points: np.ndarray) -> np.ndarray:
        """s."""
        radial, linear = np.split(self.coefficients[:-1], [len(self.knots)])
        blocks = np.split(self.student.standardise(points), range(_BLOCK, len(points), _BLOCK))
        found = np.concatenate([_cubes(x, self.knots) @ radial + x @ linear for x in blocks])
        return np.clip(found + self.coefficients[-1], -_DEPTH, self.ceiling)

    def explore(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A round of points that lie more widely than proposals, and roughly their log density."""
        wide = self.student._replace(root=_REACH * self.student.root)
        points = wide.draw(random, _CANDIDATES)
        base = wide.log_density(points)
        odds = _TEMPERING * (self.tilt(points) + self.student.log_density(points) - base)
        chosen = np.argsort(odds + random.gumbel(size=_CANDIDATES))[-_ROUND:]
        return points[chosen], (base + odds)[chosen]

    def draw(self, random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Independent proposals, and their log density up to a constant."""
        kept: list[np.ndarray] = []
        while sum(map(len, kept)) < count:
            tilt = self.tilt(points := self.student.draw(random, _CANDIDATES))
            rows = np.c_[points, tilt + self.student.log_density(points)]
            kept.append(rows[random.uniform(size=_CANDIDATES) < np.exp(tilt - self.ceiling)])
        found = np.concatenate(kept)[:count]
        return found[:, :-1], found[:, -1]


def _learn(
    random: np.random.Generator, evaluate: Evaluate, information: np.ndarray
) -> _Proposal | None:
    """A proposal close to the posterior, by rounds of importance sampling, if one is found."""
    values, vectors = np.linalg.eigh(information)
    first = _Student(np.zeros(len(values)), _WIDER * vectors / np.sqrt(abs(values)))
    points = first.draw(random, _ROUND)
    rounds = [_Tried.of(evaluate, points, first.log_density(points))]
    if not rounds[0].efficiency:
        return None
    for _ in range(3 * len(values) // 2):
        rounds.append(_Tried.of(evaluate, *_Proposal.learned_from(rounds).explore(random)))
    # A trial of real proposals shows a failure early. One heavy weight alone does not mean that.
    for _ in range(_TRIALS):
        rounds.append(_Tried.of(evaluate, *_Proposal.learned_from(rounds).draw(random, _ROUND)))
        if rounds[-1].efficiency > _GOOD:
            return _Proposal.learned_from(rounds)
    return None


def _walk(random: np.random.Generator, log_weight: np.ndarray) -> np.ndarray:
    """Which proposal each chain holds after each step. Both arrays are (chain, step)."""
    places = np.arange(log_weight.size).reshape(log_weight.shape)
    hopes = log_weight + random.exponential(size=log_weight.shape)
    for step in range(1, len(places.T)):
        held = places[:, step - 1]
        places[:, step] = np.where(hopes[:, step] > log_weight.flat[held], places[:, step], held)
    return places


def run_independence(
    random: np.random.Generator, evaluate: Evaluate, information: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, Any] | None:
    """Points, their log densities and their results, by (chain, draw); or None if they mix poorly.

    The posterior's mode is at zero, and `information` is a guess at its curvature there.
    """
    if (proposal := _learn(random, evaluate, information)) is None:
        return None
    chains, draws = shape
    tried = _Tried.of(evaluate, *proposal.draw(random, chains * (_BURN_IN + draws)))
    places = _walk(random, tried.log_weight.reshape(chains, -1))[:, _BURN_IN:]
    points = tried.points[places]
    if draws >= ENOUGH_DRAWS and faults(points, np.zeros(shape)):
        return None
    results = jax.tree.map(lambda rows: rows[places], tried.results)
    # Results may be random, so a chain that stays where it was gets new ones.
    if (stayed := np.diff(places, prepend=-1) == 0).any():
        again = evaluate(points[stayed])[1]
        for whole, part in zip(*map(jax.tree.leaves, (results, again)), strict=True):
            whole[stayed] = part
    return points, tried.log_density[places], results
