"""The textbook formulas that every answer is checked against, in NumPy and SciPy alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import integrate, linalg, special, stats

BOX = -0.25, 1.25
NU = 2.5
_LENGTH = BOX[1] - BOX[0]


def sines(x: np.ndarray, m: int) -> np.ndarray:
    """The design matrix of `Sine(*BOX, m)`."""
    return np.sqrt(2 / _LENGTH) * np.sin(
        np.outer(x - BOX[0], np.arange(1, m + 1) * np.pi / _LENGTH)
    )


def sine_products(X: np.ndarray, m: int) -> np.ndarray:
    """The design matrix of a product of two such bases."""
    return (sines(X[:, 0], m)[:, :, None] * sines(X[:, 1], m)[:, None, :]).reshape(len(X), -1)


def matern(m: int, lengths: np.ndarray, variance: float) -> tuple[np.ndarray, float]:
    """The prior variance of each product of sines, and that of the detail beyond them all."""
    first, second = (np.arange(1, m + 1) * np.pi / _LENGTH * length for length in lengths)
    square = np.add.outer(first**2, second**2).ravel()
    density = 2 * np.pi * np.prod(lengths) * (1 + square / (2 * NU)) ** -(NU + 1)
    cutoffs = (m + 0.5) * np.pi / _LENGTH * np.asarray(lengths)

    # Frequencies are Student-t: the first alone, and the second given the first.
    def second_is_beyond(w: float) -> float:
        scale = np.sqrt((2 * NU + w**2) / (2 * NU + 1))
        return 2 * stats.t.pdf(w, 2 * NU) * 2 * special.stdtr(2 * NU + 1, -cutoffs[1] / scale)

    mass = 2 * special.stdtr(2 * NU, -cutoffs[0])
    mass += integrate.fixed_quad(second_is_beyond, 0, cutoffs[0], n=200)[0]
    return variance * density, variance * mass


class Sums(NamedTuple):
    """Sufficient statistics."""

    gram: np.ndarray
    projection: np.ndarray
    squares: float
    rows: int

    @classmethod
    def of(cls, design: np.ndarray, y: np.ndarray) -> "Sums":
        return cls(design.T @ design, y @ design, y @ y, len(y))

    def times(self, copies: int) -> "Sums":
        """The sums over several copies of each row."""
        return Sums(*(copies * field for field in self))


class Posterior:
    """Bishop (2006), equations 3.53 to 3.59 and 3.86, for independent weights."""

    def __init__(self, sums: Sums, variances: np.ndarray, noise: float) -> None:
        precision = sums.gram / noise
        precision[np.diag_indices_from(precision)] += 1 / variances
        self.noise = noise
        self.lower = linalg.cholesky(precision.T, lower=True, overwrite_a=True, check_finite=False)
        self.weights = linalg.cho_solve((self.lower, True), sums.projection / noise)
        misfit = (sums.squares - sums.projection @ self.weights) / noise
        log_det = np.log(variances).sum() + 2 * np.log(np.diag(self.lower)).sum()
        self.log_evidence = -0.5 * (sums.rows * np.log(2 * np.pi * noise) + misfit + log_det)

    def predict(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of a new observation at each row."""
        whitened = linalg.solve_triangular(self.lower, design.T, lower=True)
        return design @ self.weights, (whitened**2).sum(axis=0) + self.noise


def error(found: np.ndarray, wanted: np.ndarray) -> float:
    """The largest difference, relative to the largest wanted magnitude."""
    return float(np.abs(np.asarray(found, float) - wanted).max() / np.abs(wanted).max())


def moment_errors(
    found: tuple[np.ndarray, ...], wanted: tuple[np.ndarray, ...]
) -> dict[str, float]:
    """The errors of a mean and a variance. Each variance is judged against its own size."""
    return {"mean": error(found[0], wanted[0]), "variance": error(found[1] / wanted[1], np.ones(1))}


def shortfall(
    function: Callable[[np.ndarray], float], point: np.ndarray, value: float, steps: np.ndarray
) -> float:
    """How far a function rises above its `value` at a supposed maximum, along some steps.

    Each line is taken to be the parabola through the point and a step to either side.
    """
    gains = []
    for step in steps:
        before, after = function(point - step) - value, function(point + step) - value
        bend = -(before + after)
        gains.append((after - before) ** 2 / (8 * bend) if bend > 0 else np.inf)
    return float(np.max(gains))
