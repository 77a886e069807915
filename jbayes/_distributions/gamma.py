"""Ratios of gamma functions that keep their digits when the arguments are huge.

Subtracting log-gammas of 1e18 leaves nothing. Here Stirling's leading terms are cancelled on paper,
as in Loader (2000), "Fast and accurate computation of binomial probabilities".
"""

import math

from jbayes._runtime.trees import Array, namespace

# The coefficients of Stirling's series in 1/x², highest power first.
_STIRLING = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
# Those of (artanh(v) - v) / v³ in v².
_ARTANH = tuple(1 / k for k in range(15, 1, -2))


def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Horner's rule, with the highest power first."""
    total = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        total *= x
        total += coefficient
    return total


def stirling_error(x: Array) -> Array:
    """log Γ(x) - (x - ½) log x + x - ½ log 2π, by the series at x + 8."""
    xp, step = namespace(x), 1 / (x + 8)
    series = _polynomial(_STIRLING, step**2) * step
    ratio = math.prod((x + k) * step for k in range(1, 8))
    return series + (x + 0.5) * xp.log1p(8 / x) - 8 - xp.log(ratio)


def log_rising_excess(x: Array, count: Array | float) -> Array:
    """log Γ(x + count) - log Γ(x) - count · log x, which tends to zero as x grows."""
    leading = (x + count - 0.5) * namespace(x, count).log1p(count / x) - count
    return leading + stirling_error(x + count) - stirling_error(x)


def deviance(x: Array, expected: Array) -> Array:
    """x log(x / expected) + expected - x, accurate when the two are close."""
    xp = namespace(x, expected)
    v = (x - expected) / (x + expected)
    series = _polynomial(_ARTANH, v * v) * v * v
    near = (x - expected) * v + 2 * x * v * series
    return xp.where(abs(v) < 0.1, near, x * xp.log(x / expected) + expected - x)


def log_beta_kernel(rate: Array, complement: Array, a: Array, b: Array) -> Array:
    """log of rateᵃ · complementᵇ / B(a, b), where the two add to 1 and neither is zero."""
    total = a + b
    errors = stirling_error(total) - stirling_error(a) - stirling_error(b)
    misfit = deviance(a, total * rate) + deviance(b, total * complement)
    return errors - misfit + 0.5 * namespace(a, b).log(a / total * b / (2 * math.pi))


def log_beta_density(rate: Array, a: Array, b: Array) -> Array:
    """The log density of Beta(a, b), at the ends of its support and beyond them too."""
    xp, inside = namespace(rate), (rate > 0) & (rate < 1)
    safe = xp.where(inside, rate, 0.5)
    interior = log_beta_kernel(safe, 1 - safe, a, b) - xp.log(safe * (1 - safe))
    near, far = xp.where(rate == 0, a, b), xp.where(rate == 0, b, a)
    end = xp.where(near == 1, xp.log(far), xp.where(near < 1, xp.inf, -xp.inf))
    outside = xp.where(xp.isnan(rate), xp.nan, -xp.inf)
    return xp.where(inside, interior, xp.where((rate == 0) | (rate == 1), end, outside))


def log_beta_binomial(successes: Array, trials: Array, a: Array, b: Array) -> Array:
    """The log probability of a count: likelihood × prior / posterior, at the posterior mean."""
    xp, failures = namespace(a), trials - successes
    after = a + successes, b + failures
    rate, complement = (count / (a + b + trials) for count in after)
    likelihood = log_beta_kernel(rate, complement, successes + 1, failures + 1)
    likelihood -= xp.log(rate * complement * (trials + 1))
    prior, posterior = (log_beta_kernel(rate, complement, *pair) for pair in ((a, b), after))
    return xp.where(trials > 0, likelihood + prior - posterior, 0)
