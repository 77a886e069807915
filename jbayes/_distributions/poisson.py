"""Poisson counts whose log mean is normal."""

import dataclasses
from typing import Any

import numpy as np
import scipy  # which loads `scipy.special` on first use

from jbayes._distributions.gamma import stirling_error
from jbayes._distributions.skewed import Skewed, take
from jbayes._runtime.trees import Array, namespace

# Integrals run over this many points, by the trapezoid rule.
_POINTS = 129
# They stop where the integrand has fallen to exp(-this) of its peak.
_DEPTH = 32.0
# Halving an interval this many times finds any count that float64 can hold exactly.
_HALVINGS = 54


def _log_integral(log_integrand: Any, start: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The logarithm of the integral over the real line of a log-concave function.

    `start` must be a point at which it does not underflow, and `scale` no more than its width.
    """
    reach = scale[:, None] * np.sinh(np.linspace(-12, 12, _POINTS))
    nodes = start[:, None] + reach
    for _ in range(3):  # Each pass closes in on the region that holds the mass.
        heights = log_integrand(nodes)
        inside = heights >= heights.max(axis=1, keepdims=True) - _DEPTH
        first, last = inside.argmax(axis=1) - 1, _POINTS - inside[:, ::-1].argmax(axis=1)
        low, high = (nodes[np.arange(len(nodes)), k.clip(0, _POINTS - 1)] for k in (first, last))
        nodes = np.linspace(low, high, _POINTS, axis=1)
    step = np.log((high - low) / (_POINTS - 1))
    return np.asarray(scipy.special.logsumexp(log_integrand(nodes), axis=1) + step)


@dataclasses.dataclass
class _Cells:
    """Some of the distributions, in NumPy."""

    location: np.ndarray
    scale: np.ndarray

    def _log_normal(self, f: np.ndarray) -> np.ndarray:
        z = (f - self.location[:, None]) / self.scale[:, None]
        return -0.5 * z * z - np.log(np.sqrt(2 * np.pi) * self.scale[:, None])

    def _integral(self, log_integrand: Any, count: np.ndarray) -> np.ndarray:
        precisions = self.scale**-2, count + 1
        start = (precisions[0] * self.location + precisions[1] * np.log1p(count)) / sum(precisions)
        return _log_integral(log_integrand, start, sum(precisions) ** -0.5)

    def log_density(self, value: np.ndarray) -> np.ndarray:
        possible = (value >= 0) & (value % 1 == 0)
        count = np.where(possible, value, 0)
        found = self._integral(
            lambda f: self._log_normal(f) + count[:, None] * f - np.exp(f), count
        )
        impossible = np.where(np.isnan(value), np.nan, -np.inf)
        found = np.where(possible, found - scipy.special.gammaln(count + 1), impossible)
        return found + 0 * self.location  # which is NaN where a grid is masked

    def tail(self, value: np.ndarray, upper: bool) -> np.ndarray:
        """y ≤ k exactly when f < log G, where G is Gamma(k + 1): one variable against the other.

        The narrower of the two is integrated over, so that the other's tail is smooth on its scale.
        """
        count = np.floor(np.clip(value, 0, 2.0**_HALVINGS))
        shape, sign, special = count[:, None] + 1, -1 if upper else 1, scipy.special
        by_f = (self.scale**2 * (count + 1) < 1)[:, None]

        def log_integrand(t: np.ndarray) -> np.ndarray:
            gamma_tail = (special.gammainc if upper else special.gammaincc)(shape, np.exp(t))
            normal_tail = special.log_ndtr(
                sign * (t - self.location[:, None]) / self.scale[:, None]
            )
            # The density of log G, in a form that keeps its digits for large counts.
            gap = t - np.log(shape)
            log_gamma = shape * (gap - np.expm1(gap)) + 0.5 * np.log(shape / (2 * np.pi))
            log_gamma -= stirling_error(shape)
            return np.where(by_f, self._log_normal(t) + np.log(gamma_tail), log_gamma + normal_tail)

        found = np.minimum(np.exp(self._integral(log_integrand, count)), 1)
        return np.where(value < 0, float(upper), found) + 0 * self.location

    def quantile(self, p: np.ndarray) -> np.ndarray:
        """The least count whose cumulative probability reaches p, by bisection."""
        # Chebyshev's inequality for the count, at quantiles of f that are further out than p.
        spread = np.sqrt(2 / np.minimum(p, 1 - p).clip(1e-30))
        rates = np.exp(self.location + self.scale * scipy.special.ndtri([p / 2, (1 + p) / 2]))
        ends = rates + np.array([-1, 1])[:, None] * spread * np.sqrt(rates)
        low, high = np.floor(ends).clip(0, 2.0**_HALVINGS) + np.array([-1, 1])[:, None]
        for _ in range(_HALVINGS):
            if not (unsettled := np.flatnonzero(high - low > 1)).size:
                break
            middle = np.floor((low + high)[unsettled] / 2)
            some = _Cells(self.location[unsettled], self.scale[unsettled])
            reached = some.tail(middle, False) >= p[unsettled]
            high[unsettled[reached]], low[unsettled[~reached]] = middle[reached], middle[~reached]
        return np.where(p == 1, np.inf, high) + 0 * self.location

    def interval(self, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.quantile((1 - mass) / 2), self.quantile((1 + mass) / 2)


class PoissonLogNormal(Skewed):
    """A Poisson count with mean exp(f), where f is normal. Its intervals have equal tails."""

    log_mean: Array  # the mean of f
    log_variance: Array  # the variance of f

    _per_element = ("log_mean", "log_variance")
    _discrete = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.log_mean.shape

    @property
    def _block(self) -> int:
        return 1 << 10

    def _moments(self) -> tuple[Array, Array]:
        xp = namespace(self.log_mean, self.log_variance)
        with np.errstate(over="ignore"):
            mean = xp.exp(self.log_mean + self.log_variance / 2)
            return mean, mean + mean**2 * xp.expm1(self.log_variance)

    def _cells(self, cells: np.ndarray) -> _Cells:
        location, variance = take(self.shape, cells, self.log_mean, self.log_variance)
        return _Cells(location.astype(float), np.sqrt(variance.astype(float)).clip(1e-9))
