"""Priors on a standardised effect, each with a sharp peak at zero."""

import abc
import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jbayes._runtime.numbers import as_finite, as_positive

# The nodes of the trapezoid rule in `NEG._mixture`, and the step between them.
_NODES, _SPACING = np.linspace(-5, 7, 64, retstep=True)


class Penalty(NamedTuple):
    """P = log f(0) − log f(β), and its first two derivatives in |β|."""

    value: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray


class SparsePrior(abc.ABC):
    """A family of densities f, indexed by the `rate` ξ = P′(0) that a score must beat to enter."""

    # Whether P is convex, so that there is one mode.
    convex: ClassVar[bool]

    @abc.abstractmethod
    def penalty(self, size: np.ndarray, rate: np.ndarray) -> Penalty:
        """The penalty at effects of magnitude `size`."""

    @abc.abstractmethod
    def log_peak(self, rate: np.ndarray) -> np.ndarray:
        """log f(0)."""

    def log_prob(self, effect: Any, rate: Any) -> np.ndarray:
        """The log density of a standardised effect."""
        rate, size = as_positive(rate, "rate", rank=1), np.abs(as_finite(effect, "effect"))
        return self.log_peak(rate) - self.penalty(size, rate).value


@dataclasses.dataclass(frozen=True)
class Laplace(SparsePrior):
    """The double exponential prior, f = (ξ/2) exp(−ξ|β|). Its posterior mode is the lasso."""

    convex: ClassVar[bool] = True

    def penalty(self, size: np.ndarray, rate: np.ndarray) -> Penalty:
        value = rate * size
        return Penalty(value, np.broadcast_to(rate, value.shape), np.zeros_like(value))

    def log_peak(self, rate: np.ndarray) -> np.ndarray:
        return np.log(rate / 2)


@dataclasses.dataclass(frozen=True)
class NEG(SparsePrior):
    """The normal-exponential-gamma prior, with shape λ and a scale γ that the error rate sets.

    β ~ Normal(0, v), v ~ Exponential(ψ), ψ ~ Gamma(λ, γ²). The tails fall as |β|^−(2λ+1), so a
    small shape barely shrinks large effects. As the shape grows the prior becomes `Laplace`.
    """

    shape: float = 0.05
    convex: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", float(as_positive(self.shape, "shape", rank=0)))

    def scale(self, rate: Any) -> Any:
        """γ = √2 Γ(λ + 1) / (Γ(λ + ½) ξ)."""
        return 2**0.5 * math.exp(math.lgamma(self.shape + 1) - math.lgamma(self.shape + 0.5)) / rate

    def penalty(self, size: np.ndarray, rate: np.ndarray) -> Penalty:
        scale = self.scale(rate)
        log_integral, mean, variance = self._mixture(size / scale)
        return Penalty(
            self._log_integral_at_zero - log_integral, mean / scale, -variance / scale**2
        )

    def log_peak(self, rate: np.ndarray) -> np.ndarray:
        normaliser = self.shape * math.log(2) + math.lgamma(self.shape)
        return self._log_integral_at_zero - normaliser - np.log(self.scale(rate))

    @property
    def _log_integral_at_zero(self) -> float:
        return (self.shape - 0.5) * math.log(2) + math.lgamma(self.shape + 0.5)

    def _mixture(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """log ∫ t^2λ exp(−zt − t²/2) dt over t > 0, and the mean and variance of t.

        The integral is a parabolic cylinder function, which SciPy underflows at ordinary z. A
        trapezoid rule in log t, centred on the peak and stretched to the left, gives 12 digits.
        """
        power, z = 2 * self.shape + 1, np.asarray(z)[..., None]
        peak = 2 * power / (z + np.sqrt(z**2 + 4 * power))
        width, stretch = 1 / np.sqrt(power + peak**2), np.exp(-_NODES) / 4
        log_t = np.log(peak) + width * (_NODES + 0.25 - stretch)
        t = np.exp(log_t)
        terms = power * log_t - t * (z + t / 2) + np.log(_SPACING * width * (1 + stretch))
        top = terms.max(axis=-1, keepdims=True)
        weight = np.exp(terms - top)
        total = weight.sum(axis=-1)
        mean = (weight * t).sum(axis=-1) / total
        variance = (weight * (t - mean[..., None]) ** 2).sum(axis=-1) / total
        return top[..., 0] + np.log(total), mean, variance
