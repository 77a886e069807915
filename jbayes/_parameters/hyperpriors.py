"""The densities of the default hyperpriors, each up to a constant."""

from typing import Any, NamedTuple

from jbayes._parameters.learn import Learn
from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array, replace


def or_default(value: Any, hyperprior: Any) -> Any:
    """A hyperparameter under `hyperprior`, unless it is fixed or has one of its own."""
    if isinstance(value, Learn) and value.hyperprior is None:
        return replace(value, hyperprior=hyperprior)
    return value


class LogNormal(NamedTuple):
    """A value whose logarithm is normal around log(median)."""

    median: Array
    spread: Array

    def log_prob(self, value: Array) -> Array:
        return -0.5 * (xp.log(value / self.median) / self.spread) ** 2 - xp.log(value)


class LeaningLogNormal(NamedTuple):
    """A value whose logarithm has one spread below log(mode), and another above it."""

    mode: Array
    below: Array
    above: Array

    def log_prob(self, value: Array) -> Array:
        return LogNormal(self.mode, xp.where(value < self.mode, self.below, self.above)).log_prob(
            value
        )


class HalfNormalRoot(NamedTuple):
    """A variance whose square root is half-normal, and whose mean is `mean`."""

    mean: Array

    def log_prob(self, value: Array) -> Array:
        return -0.5 * (value / self.mean + xp.log(value))


class HalfStudent(NamedTuple):
    """A value s^power, where s / unit is half Student-t with 3 degrees of freedom."""

    unit: Array
    power: Array

    def log_prob(self, value: Array) -> Array:
        log_root = xp.log(value) / self.power
        return log_root - xp.log(value) - 2 * xp.log1p(xp.exp(2 * log_root) / (3 * self.unit**2))


class Normal(NamedTuple):
    """A value of either sign. With an infinite spread it is uniform."""

    mean: Array
    spread: Array

    def log_prob(self, value: Array) -> Array:
        return -0.5 * ((value - self.mean) / self.spread) ** 2


class PowerLaw(NamedTuple):
    """The density (1 + value)^power."""

    power: Array

    def log_prob(self, value: Array) -> Array:
        return self.power * xp.log1p(value)
