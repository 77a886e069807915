"""Scores of a predictive distribution at held-out values. They assume nothing of its family."""

import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

# The probability that a scored interval should hold.
MASS = 0.95
# The number of quantiles behind a CRPS.
_QUANTILES = 64


@dataclass(frozen=True)
class Normal:
    """Normal predictions, with all that `pointwise` asks of a distribution."""

    mean: np.ndarray
    variance: np.ndarray

    def log_prob(self, value: np.ndarray) -> np.ndarray:
        return -0.5 * (np.log(2 * np.pi * self.variance) + (value - self.mean) ** 2 / self.variance)

    def quantile(self, p: float) -> np.ndarray:
        return self.mean + statistics.NormalDist().inv_cdf(p) * np.sqrt(self.variance)

    def interval(self, mass: float) -> tuple[np.ndarray, np.ndarray]:
        return self.quantile((1 - mass) / 2), self.quantile((1 + mass) / 2)


def crps(distribution: Any, truth: np.ndarray) -> np.ndarray:
    """Twice the integral over p of the pinball loss of the p-quantile, by Gauss–Legendre."""
    nodes, weights = np.polynomial.legendre.leggauss(_QUANTILES)
    total = np.zeros(len(truth))
    # The weights sum to 2, which is the factor that the integral needs.
    for p, weight in zip((nodes + 1) / 2, weights, strict=True):
        error = truth - np.asarray(distribution.quantile(float(p)), float)
        total += weight * error * (p - (error < 0))
    return total


def pointwise(distribution: Any, truth: np.ndarray) -> np.ndarray:
    """A row for each value: CRPS, log density, squared error, and whether the interval holds it."""
    mean = np.asarray(distribution.mean, float)
    if mean.shape != truth.shape:
        raise ValueError(f"the prediction has shape {mean.shape}; give it shape {truth.shape}.")
    lower, upper = (np.asarray(end, float) for end in distribution.interval(MASS))
    density = np.asarray(distribution.log_prob(truth), float)
    covered = (lower <= truth) & (truth <= upper)
    return np.c_[crps(distribution, truth), density, (truth - mean) ** 2, covered]


def pool(points: np.ndarray, roughness: np.ndarray) -> dict[str, Any]:
    """A set's scores from the rows of `pointwise`. The fifths run from smooth to rough."""
    loss, density, square, covered = points.T
    fifths = np.array_split(covered[np.argsort(roughness, kind="stable")], 5)
    return {
        "crps": float(loss.mean()),
        "log_score": float(density.mean()),
        "rmse": float(np.sqrt(square.mean())),
        "coverage": float(covered.mean()),
        "fifths": [float(fifth.mean()) for fifth in fifths],
    }
