"""A rate, learned from successes in trials."""

from typing import Any

import numpy as np
from scipy import special

from jbayes._distributions.components import Betas, beta_moments
from jbayes._distributions.counts import BetaBinomial, read_counts, read_trials
from jbayes._distributions.elementwise import common_shape, elementwise
from jbayes._distributions.gamma import log_beta_binomial, log_beta_density
from jbayes._distributions.roots import find_roots
from jbayes._distributions.skewed import Skewed, take
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_positive
from jbayes._runtime.placement import as_data
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import Array, namespace, replace
from jbayes.conjugate._units import Units

# SciPy's inverse beta function is used where both counts are above this,
_LEAST = 0.1
# their sum is below this,
_MOST = 1e5
# and the probability is above this. There it is accurate, and quicker than a search.
_RAREST = 1e-12

_moments, _log_density = elementwise(beta_moments), elementwise(log_beta_density)


@elementwise
def _update(
    successes: Array, trials: Array, a: Array, b: Array, so_far: Array
) -> tuple[Array, ...]:
    evidence = so_far + log_beta_binomial(successes, trials, a, b)
    return a + successes, b + (trials - successes), evidence


@elementwise
def _log_binomial(rate: Array, successes: Array, trials: Array) -> Array:
    density = log_beta_density(rate, successes + 1, trials - successes + 1)
    return density - namespace(trials).log1p(trials)


class _Single(Betas):
    """Beta distributions that are not mixed, whose intervals need only one search."""

    def quantile(self, p: np.ndarray) -> np.ndarray:
        counts = (self.a > _LEAST) & (self.b > _LEAST) & (self.a + self.b < _MOST)
        ordinary = (counts & (p > _RAREST)).all()
        return special.betaincinv(self.a[0], self.b[0], p) if ordinary else super().quantile(p)

    def interval(self, mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        a, b = self.a[0], self.b[0]
        if (hollow := (a < 1) & (b < 1) & (mass < 1)).any():
            raise InputError(
                f"Beta({a[hollow][0]:g}, {b[hollow][0]:g}) is densest at both 0 and 1, so its "
                "highest-density region is not one interval. Use quantile for a central interval."
            )
        peaked = (a > 1) & (b > 1) & (mass < 1)
        # A density with no peak inside leaves all the rest of its mass on its low side.
        below = ((1 - mass) * (1 + np.sign(a - b)) / 2)[~peaked]
        ends, rest = np.empty((2, len(mass))), self.select(~peaked)
        ends[:, ~peaked] = rest.quantile(below), rest.quantile(np.minimum(below + mass[~peaked], 1))
        ends[1, (a > b) & ~peaked] = 1
        ends[:, peaked] = _around_peak(self.select(peaked), mass[peaked])
        return ends[0], ends[1]


def _around_peak(betas: Betas, mass: np.ndarray) -> np.ndarray:
    """Ends of equal density, at which (a - 1) log(high / low) = s, are explicit in s."""
    a, b, z = betas.a[0], betas.b[0], special.erfinv(np.maximum(mass, 1e-9))

    def ends(log_s: np.ndarray, cells: Any) -> np.ndarray:
        left, right = (-np.exp(log_s) / (count[cells] - 1) for count in (a, b))
        high = np.expm1(right) / np.expm1(left + right)
        return np.stack([high * np.exp(left), high])

    def excess(log_s: np.ndarray, cells: np.ndarray) -> np.ndarray:
        chosen, (low, high) = betas.select(cells), ends(log_s, cells)
        outside = np.minimum(chosen.tail(low, False) + chosen.tail(high, True), 1)
        return np.log(special.erfcinv(outside) / z[cells])

    return ends(find_roots(excess, np.log(z * np.sqrt(8 / (1 / a + 1 / b)))), slice(None))


class Beta(Skewed):
    """A rate with density ∝ rateᵃ⁻¹ (1 - rate)ᵇ⁻¹. All arguments broadcast, element by element.

    Attributes:
        log_evidence: The log probability of all the counts that `update` has taken.

    Example:
        >>> coin = jb.conjugate.Beta(1, 1).update(successes=4, trials=10)
        >>> float(coin.a), float(coin.b)
        (5.0, 7.0)
    """

    a: Array
    b: Array
    log_evidence: Array

    _per_element = _shown = ("a", "b")

    def __init__(self, a: Any, b: Any) -> None:
        a, b = (units := Units()).each(a=a, b=b)
        self.a = as_data(a, "a", as_positive)
        self.b = as_data(b, "b", as_positive)
        self.log_evidence = np.broadcast_to(0.0, common_shape(a=self.a.shape, b=self.b.shape))
        self._places = units.places(self.log_evidence.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return common_shape(a=self.a.shape, b=self.b.shape)

    @in_float64
    def update(self, successes: Any, trials: Any) -> "Beta":
        """Beta(a + successes, b + failures). NaN is a missing count, and changes nothing."""
        units = Units(self)
        successes, trials = read_counts(*units.each(successes=successes, trials=trials))
        common_shape(prior=self.shape, successes=successes.shape)
        a, b, evidence = _update(successes, trials, self.a, self.b, self.log_evidence)
        return replace(self, a=a, b=b, log_evidence=evidence)._at(units.places(a.shape))

    @in_float64
    def predict(self, trials: Any = 1) -> BetaBinomial:
        """The distribution of the number of successes in further trials."""
        trials = read_trials(*(units := Units(self)).each(trials=trials))
        shape = common_shape(rate=self.shape, trials=trials.shape)
        return BetaBinomial(trials, self.a, self.b)._at(units.places(shape))

    @staticmethod
    @in_float64
    def log_likelihood(rate: Any, successes: Any, trials: Any) -> Array:
        """The binomial log probability of the counts, if the rate were `rate`."""
        rate, successes, trials = Units().each(rate=rate, successes=successes, trials=trials)
        rate, (successes, trials) = as_data(rate, "rate"), read_counts(successes, trials)
        common_shape(rate=rate.shape, successes=successes.shape)
        return _log_binomial(rate, successes, trials)

    @in_float64
    def log_prob(self, value: Any) -> Array:
        """The log density at `value`."""
        return _log_density(as_data(self._given(value, "value"), "value"), self.a, self.b)

    def _moments(self) -> tuple[Array, Array]:
        return _moments(self.a, self.b)

    def _cells(self, cells: np.ndarray) -> Betas:
        return _Single(*(count[None] for count in take(self.shape, cells, self.a, self.b)))
