"""Equal mixtures of normal, Student-t and beta densities, in NumPy.

Every field has shape (components, cells). One component is a plain distribution.
"""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from scipy import special

from jbayes._distributions.gamma import log_beta_density, log_rising_excess
from jbayes._distributions.roots import find_roots
from jbayes._runtime.placement import stays

# With both counts above this, a normal corrected for skewness gives beta tails to ten digits.
_HUGE_COUNT = 1e11
# An interval is one-sided once the log ratio of its two tail areas reaches this.
_ONE_SIDED = 30.0


def pool_moments(mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of an equal mixture over the first axis."""
    shift = mean - mean[:1]
    centre = shift.mean(axis=0)
    spread = np.einsum("k...,k...->...", shift, shift) / len(shift) - centre**2
    return mean[0] + centre, variance.mean(axis=0) + np.maximum(spread, 0)


@dataclasses.dataclass
class Components(abc.ABC):
    """What mixtures of every family share."""

    def __post_init__(self) -> None:
        fields = vars(self)
        # Large fields on an accelerator stay there, since they only pass through to a distribution.
        xp = jnp if any(map(stays, fields.values())) else np
        fields.update(zip(list(fields), xp.broadcast_arrays(*fields.values()), strict=True))

    def select(self, cells: Any) -> Self:
        """The mixtures in some of the cells."""
        return type(self)(*(field[:, cells] for field in vars(self).values()))

    @abc.abstractmethod
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each component."""

    @abc.abstractmethod
    def _log_densities(self, value: np.ndarray) -> np.ndarray: ...

    def log_density(self, value: np.ndarray) -> np.ndarray:
        each = np.asarray(self._log_densities(value))
        return special.logsumexp(each, axis=0) - math.log(len(each))


class Continuous(Components):
    """Mixtures with a density, whose quantiles are found by searching."""

    support = (-np.inf, np.inf)

    @abc.abstractmethod
    def _tails(self, value: np.ndarray, upper: Any) -> np.ndarray: ...

    @abc.abstractmethod
    def _from_standard(self) -> Callable[[np.ndarray, Any], np.ndarray]:
        """A map from t and cells to values, under which t is roughly standard normal."""

    def tail(self, value: np.ndarray, upper: Any) -> np.ndarray:
        return self._tails(value, upper).mean(axis=0)

    def _locate(
        self, score: np.ndarray, start: np.ndarray, to_value: Any, cells: Any
    ) -> np.ndarray:
        """The t at which each of `cells` has the cumulative probability of a normal `score`."""
        upper, whole = score > 0, next(iter(vars(self).values())).shape[1]

        def gap(t: np.ndarray, active: np.ndarray) -> np.ndarray:
            # Not copying every component, while all cells are active, saves a quarter of the time.
            chosen = self if len(active) == whole else self.select(cells[active])
            reached = special.ndtri(chosen.tail(to_value(t, cells[active]), upper[active]))
            return np.where(upper[active], -reached, reached) - score[active]

        return find_roots(gap, start)

    def quantile(self, p: np.ndarray) -> np.ndarray:
        to_value, cells = self._from_standard(), np.arange(len(p))
        score = special.ndtri(np.where((p > 0) & (p < 1), p, 0.5))
        inner = to_value(self._locate(score, score, to_value, cells), cells)
        return np.where(p == 0, self.support[0], np.where(p == 1, self.support[1], inner))

    def interval(self, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Share what is left out between the tails so that the ends have equal density."""
        to_value, outside = self._from_standard(), np.clip(1 - mass, 1e-16, 1 - 1e-9)
        ends, drift = np.empty((2, len(mass))), np.zeros((2, len(mass)))

        def imbalance(odds: np.ndarray, cells: np.ndarray) -> np.ndarray:
            for side, sign in enumerate((1, -1)):
                score = sign * special.ndtri(outside[cells] * special.expit(sign * odds))
                t = self._locate(score, score + drift[side, cells], to_value, cells)
                ends[side, cells], drift[side, cells] = to_value(t, cells), t - score
            low, high = map(self.select(cells).log_density, ends[:, cells])
            return np.where(low == high, 0, low - high)

        odds = find_roots(imbalance, np.zeros(len(mass)), _ONE_SIDED)
        return (
            np.where((odds <= -_ONE_SIDED) | (mass == 1), self.support[0], ends[0]),
            np.where((odds >= _ONE_SIDED) | (mass == 1), self.support[1], ends[1]),
        )


@dataclasses.dataclass
class Normals(Continuous):
    """Normal components. A variance of zero is a point mass."""

    mean: np.ndarray
    square: np.ndarray

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.mean, self.square

    def draw(self, random: np.random.Generator) -> np.ndarray:
        return self.mean + np.sqrt(self.square) * random.standard_normal(self.mean.shape)

    def _standard(self, value: np.ndarray) -> np.ndarray:
        z = (value - self.mean) / np.sqrt(self.square)
        return np.where(np.isnan(z) & (value == self.mean), np.inf, z)

    def _below(self, z: np.ndarray) -> np.ndarray:
        return special.ndtr(z)

    def _log_shape(self, z: np.ndarray) -> np.ndarray:
        return -0.5 * z * z

    def _tails(self, value: np.ndarray, upper: Any) -> np.ndarray:
        return self._below(self._standard(value) * np.where(upper, -1, 1))

    def _log_densities(self, value: np.ndarray) -> np.ndarray:
        smooth = self._log_shape(self._standard(value)) - 0.5 * np.log(2 * np.pi * self.square)
        return np.where(self.square == 0, np.where(value == self.mean, np.inf, -np.inf), smooth)

    def _from_standard(self) -> Callable[[np.ndarray, Any], np.ndarray]:
        centre, square = pool_moments(self.mean, self.square)
        return lambda t, cells: centre[cells] + np.sqrt(square[cells]) * t


@dataclasses.dataclass
class Students(Normals):
    """Student-t components, with squared scales `square`."""

    df: np.ndarray

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        finite = self.df > 2
        return self.mean, np.where(
            finite, self.square / np.where(finite, 1 - 2 / self.df, 1), np.inf
        )

    def _below(self, z: np.ndarray) -> np.ndarray:
        return special.stdtr(self.df, z)

    def _log_shape(self, z: np.ndarray) -> np.ndarray:
        normaliser = np.asarray(log_rising_excess(self.df / 2, 0.5))
        return normaliser - (self.df + 1) / 2 * np.log1p(z * z / self.df)


@dataclasses.dataclass
class Betas(Continuous):
    """Beta components."""

    support = (0.0, 1.0)

    a: np.ndarray
    b: np.ndarray

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return beta_moments(self.a, self.b)

    def _tails(self, value: np.ndarray, upper: Any) -> np.ndarray:
        a, b, x, upper = np.broadcast_arrays(self.a, self.b, np.clip(value, 0, 1), upper)
        huge, tails = np.minimum(a, b) > _HUGE_COUNT, np.empty(a.shape)
        # The complement function is slow, so it serves only where 1 - x would lose digits.
        careful = upper & (x < 1e-3) & ~huge
        plain = ~(careful | huge)
        mirrored = (np.where(upper, *pair)[plain] for pair in ((b, a), (a, b), (1 - x, x)))
        tails[plain] = special.betainc(*mirrored)
        tails[careful] = special.betaincc(a[careful], b[careful], x[careful])
        a, b, x, total = a[huge], b[huge], x[huge], (a + b)[huge]
        z = np.clip((x - a / total) * total * np.sqrt(total / a / b), -50, 50)
        z -= (b - a) / np.sqrt(a * b * total) * (z * z - 1) / 3
        tails[huge] = special.ndtr(np.where(upper[huge], -z, z))
        return tails

    def _log_densities(self, value: np.ndarray) -> np.ndarray:
        return np.asarray(log_beta_density(value, self.a, self.b))

    def _from_standard(self) -> Callable[[np.ndarray, Any], np.ndarray]:
        centre, square = pool_moments(np.log(self.a / self.b), 1 / self.a + 1 / self.b)
        return lambda t, cells: special.expit(centre[cells] + np.sqrt(square[cells]) * t)


def beta_moments(a: Any, b: Any) -> tuple[Any, Any]:
    """The mean and variance of Beta(a, b)."""
    total = a + b
    return a / total, a / total * (b / total) / (total + 1)
