"""Newton's method on the few terms that are in the model.

The set changes size at nearly every step and its matrices are small, so this runs on the host,
where a new shape compiles nothing.
"""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import lapack

from jbayes.gwas._priors import SparsePrior

# A score within this share of its threshold ties with it, as that of a duplicate SNP does.
TIE = 1e-7
# A climb has converged once the gradient is below this times √n, the scale of a score.
_FLAT = 1e-9
# The most Newton steps in one climb.
_MOST_STEPS = 500
# The most times that one step is halved.
_MOST_HALVINGS = 40
# The prior precision of a standardised covariate's log odds ratio. It changes the seventh digit
# of an ordinary estimate, and keeps that of a group with no controls finite.
_COVARIATE_PRECISION = 1e-4
# Added to the curvature, so that collinear terms give a long step in place of a failure.
_JITTER = 1e-11


class Likelihood(NamedTuple):
    """Logistic, or normal with unit variance, in a linear predictor that includes `basis`."""

    y: np.ndarray
    binary: bool
    basis: np.ndarray  # (k, n): a row of ones, then orthogonal rows of the same length

    def log_value(self, predictor: np.ndarray) -> float:
        if self.binary:
            return self.y @ predictor - np.logaddexp(0, predictor).sum()
        return -0.5 * ((self.y - predictor) ** 2).sum()

    def mean(self, predictor: np.ndarray) -> np.ndarray:
        return special.expit(predictor) if self.binary else predictor

    def weight(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean) if self.binary else np.ones_like(mean)

    def step(self, mean: np.ndarray, direction: np.ndarray, slope: float) -> float:
        """Newton's step along `direction`, shortened so that it cannot pass the peak."""
        newton = slope / (direction**2 @ self.weight(mean))
        # A logistic weight grows by at most a factor exp(d) when its predictor moves by d.
        reach = abs(direction).max()
        return np.log1p(reach * newton) / reach if self.binary else newton

    @property
    def precision(self) -> np.ndarray:
        return _COVARIATE_PRECISION * self.binary * (np.arange(len(self.basis)) > 0)


class Active(NamedTuple):
    """Terms with their signs taken into their columns, so that no coefficient is negative."""

    term: np.ndarray
    sign: np.ndarray
    rate: np.ndarray
    size: np.ndarray
    column: np.ndarray  # (terms, n)

    def take(self, chosen: np.ndarray) -> "Active":
        return Active(*(field[chosen] for field in self))

    def join(self, other: "Active") -> "Active":
        return Active(*map(np.concatenate, zip(self, other, strict=True)))


class Point(NamedTuple):
    """Coefficients, and the fit that they give."""

    nuisance: np.ndarray  # of the likelihood's basis
    active: Active
    predictor: np.ndarray
    mean: np.ndarray
    log_posterior: float
    converged: bool = True


def _evaluate(
    likelihood: Likelihood, prior: SparsePrior, nuisance: np.ndarray, active: Active
) -> Point:
    predictor = nuisance @ likelihood.basis + active.size @ active.column
    penalty = prior.penalty(active.size, active.rate).value.sum()
    penalty += likelihood.precision @ nuisance**2 / 2
    value = likelihood.log_value(predictor) - penalty
    return Point(nuisance, active, predictor, likelihood.mean(predictor), value)


def _solve_on(matrix: np.ndarray, target: np.ndarray, inside: np.ndarray) -> np.ndarray:
    solution = np.zeros_like(target)
    solution[inside] = lapack.dposv(matrix[inside][:, inside], target[inside])[1]
    return solution


def _best_in_orthant(
    matrix: np.ndarray, gradient: np.ndarray, start: np.ndarray, slack: np.ndarray
) -> np.ndarray:
    """Maximise a quadratic with its last entries non-negative, by Lawson and Hanson's method.

    Those entries leave zero only for a gradient above their `slack`.
    """
    bounded = np.arange(len(start)) >= len(start) - len(slack)
    slack = np.concatenate([np.zeros(len(start) - len(slack)), slack])
    target, point = gradient + matrix @ start, start
    inside = ~bounded | (start > 0)
    for _ in range(10 * len(start)):
        trial = _solve_on(matrix, target, inside)
        blocked = np.flatnonzero(bounded & (trial < 0))
        if blocked.size:
            reach = point[blocked] / (point[blocked] - trial[blocked])
            inside[blocked[reach.argmin()]] = False
            point = inside * (point + reach.min() * (trial - point))
            continue
        point = trial
        pull = ~inside * (target - matrix @ point - slack)
        if pull.max() <= 0:
            break
        inside[pull.argmax()] = True
    return point


def _newton_target(likelihood: Likelihood, prior: SparsePrior, point: Point) -> np.ndarray | None:
    """Where the local quadratic model peaks, or None at a mode."""
    active, free = point.active, len(point.nuisance)
    design = np.concatenate([likelihood.basis, active.column])
    penalty = prior.penalty(active.size, active.rate)
    pull = np.concatenate([likelihood.precision * point.nuisance, penalty.slope])
    gradient = design @ (likelihood.y - point.mean) - pull
    if abs(gradient).max() <= _FLAT * len(point.mean) ** 0.5:
        return None
    design *= np.sqrt(likelihood.weight(point.mean))
    matrix = design @ design.T
    matrix += np.diag(
        _JITTER * matrix.diagonal() + np.pad(likelihood.precision, (0, len(active.size)))
    )
    if not prior.convex:
        # Without the penalty's curvature the model is its tangent, a bound that always ascends.
        full = matrix + np.diag(np.pad(penalty.curvature, (free, 0)))
        matrix = matrix if lapack.dpotrf(full)[1] else full
    start = np.concatenate([point.nuisance, active.size])
    return _best_in_orthant(matrix, gradient, start, TIE / 2 * active.rate)


def climb(
    likelihood: Likelihood, prior: SparsePrior, nuisance: np.ndarray, active: Active
) -> Point:
    """Ascend to a mode over `active`. A term that reaches zero, or stays there, is dropped."""
    point, free = _evaluate(likelihood, prior, nuisance, active), len(nuisance)
    for _ in range(_MOST_STEPS):
        target = _newton_target(likelihood, prior, point)
        if target is None:
            return point
        start = np.concatenate([point.nuisance, point.active.size])
        for halving in range(_MOST_HALVINGS):
            moved = target + (1 - 0.5**halving) * (start - target)
            kept = point.active._replace(size=moved[free:]).take(moved[free:] > 0)
            trial = _evaluate(likelihood, prior, moved[:free], kept)
            if trial.log_posterior >= point.log_posterior - 1e-12 * len(point.mean):
                break
        point = trial
    return point._replace(converged=False)
