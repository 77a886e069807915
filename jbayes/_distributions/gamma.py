"""Ratios of gamma functions that keep their digits when the arguments are huge.

Subtracting log-gammas of 1e18 leaves nothing. Here Stirling's leading terms are cancelled on paper,
as in Loader (2000), "Fast and accurate computation of binomial probabilities".
"""

import functools
import math

import numpy as np
import scipy  # which loads `scipy.special` on first use

from jbayes._runtime.numbers import everywhere
from jbayes._runtime.trees import Array, namespace

_STIRLING = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
# Below this, SciPy's log-gammas cancel to within 1e-12, in a tenth of the operations.
_MODERATE = 1e3


def _is_moderate(largest: Array, *others: Array) -> bool:
    return namespace(largest, *others) is np and everywhere(np.less(largest, _MODERATE))


def _log_beta(a: Array, b: Array) -> Array:
    """`scipy.special.betaln` for moderate arguments, in half the time."""
    log_gamma = scipy.special.gammaln
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


def stirling_error(x: Array) -> Array:
    """log Γ(x) - (x - ½) log x + x - ½ log 2π, by the series at x + 8."""
    xp, step = namespace(x), 1 / (x + 8)
    series = functools.reduce(lambda total, term: total * step**2 + term, _STIRLING) * step
    ratio = math.prod((x + k) * step for k in range(1, 8))
    return series + (x + 0.5) * xp.log1p(8 / x) - 8 - xp.log(ratio)


def log_rising_excess(x: Array, count: Array) -> Array:
    """log Γ(x + count) - log Γ(x) - count · log x, which tends to zero as x grows."""
    if _is_moderate(x + count):
        return scipy.special.gammaln(x + count) - scipy.special.gammaln(x) - count * np.log(x)
    leading = (x + count - 0.5) * namespace(x, count).log1p(count / x) - count
    return leading + stirling_error(x + count) - stirling_error(x)


def deviance(x: Array, expected: Array) -> Array:
    """x log(x / expected) + expected - x, accurate when the two are close."""
    xp = namespace(x, expected)
    v = (x - expected) / (x + expected)
    series = functools.reduce(lambda total, k: (total + 1 / k) * v * v, range(15, 1, -2), 0.0)
    near = (x - expected) * v + 2 * x * v * series
    return xp.where(abs(v) < 0.1, near, x * xp.log(x / expected) + expected - x)


def log_beta_kernel(rate: Array, complement: Array, a: Array, b: Array) -> Array:
    """log of rateᵃ · complementᵇ / B(a, b), where the two add to 1 and neither is zero."""
    total = a + b
    if _is_moderate(total, rate):
        return a * np.log(rate) + b * np.log(complement) - _log_beta(a, b)
    errors = stirling_error(total) - stirling_error(a) - stirling_error(b)
    misfit = deviance(a, total * rate) + deviance(b, total * complement)
    return errors - misfit + 0.5 * namespace(a, b).log(a / total * b / (2 * math.pi))


def log_beta_density(rate: Array, a: Array, b: Array) -> Array:
    """The log density of Beta(a, b), at the ends of its support and beyond them too."""
    xp, inside = namespace(rate), (rate > 0) & (rate < 1)
    is_plain = xp is np and everywhere(np.asarray(inside))
    safe = rate if is_plain else xp.where(inside, rate, 0.5)
    interior = log_beta_kernel(safe, rest := 1 - safe, a, b) - xp.log(safe * rest)
    if is_plain:
        return interior
    near, far = xp.where(rate == 0, a, b), xp.where(rate == 0, b, a)
    end = xp.where(near == 1, xp.log(far), xp.where(near < 1, xp.inf, -xp.inf))
    outside = xp.where(xp.isnan(rate), xp.nan, -xp.inf)
    return xp.where(inside, interior, xp.where((rate == 0) | (rate == 1), end, outside))


def log_beta_binomial(successes: Array, trials: Array, a: Array, b: Array) -> Array:
    """The log probability of a count: likelihood × prior / posterior, at the posterior mean."""
    xp, failures = namespace(a), trials - successes
    after = a + successes, b + failures
    if _is_moderate(a + b + trials, successes):
        ways = np.log1p(trials) + _log_beta(successes + 1, failures + 1)
        return np.where(trials > 0, _log_beta(*after) - _log_beta(a, b) - ways, 0)
    rate, complement = (count / (a + b + trials) for count in after)
    likelihood = log_beta_kernel(rate, complement, successes + 1, failures + 1)
    likelihood -= xp.log(rate * complement * (trials + 1))
    prior, posterior = (log_beta_kernel(rate, complement, *pair) for pair in ((a, b), after))
    return xp.where(trials > 0, likelihood + prior - posterior, 0)
