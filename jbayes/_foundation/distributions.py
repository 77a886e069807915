"""Normal and Student-t distributions, one for each element of an array."""

import abc
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.scipy import special

from jbayes._foundation.distribution import Distribution
from jbayes._foundation.numbers import as_float, require
from jbayes._foundation.precision import for_caller, in_float64
from jbayes._foundation.residence import as_data
from jbayes._foundation.trees import Array


class Symmetric(Distribution):
    """Families whose central intervals are also their highest-density intervals."""

    mean: Array
    _scale_squared: Array

    _per_element: ClassVar[tuple[str, ...]] = ("mean", "_scale_squared")

    @abc.abstractmethod
    def _upper_tail(self, z: Array) -> Array:
        """P(Z > z) for the standardised variable Z."""

    @abc.abstractmethod
    def _log_density(self, z: Array) -> Array:
        """The log density of Z."""

    @abc.abstractmethod
    def _lower_quantile(self, p: Array) -> Array:
        """The inverse of P(Z ≤ z)."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mean.shape

    @in_float64
    def cdf(self, value: Any) -> Array:
        """The probability of `value` or less."""
        return _tail(self._at(None), as_data(value, "value"), upper=False)

    @in_float64
    def sf(self, value: Any) -> Array:
        """The probability of exceeding `value`, accurate far into the tail."""
        return _tail(self._at(None), as_data(value, "value"), upper=True)

    @in_float64
    def log_prob(self, value: Any) -> Array:
        """The log density at `value`."""
        return _log_prob(self._at(None), as_data(value, "value"))

    def quantile(self, p: Any) -> Array:
        """The value below which probability `p` lies."""
        return for_caller(self.mean) + self._offset(as_probability(p, "p"))

    def interval(self, mass: Any = 0.95) -> tuple[Array, Array]:
        """The ends of the shortest interval that holds probability `mass`."""
        below = self._offset((1 - as_probability(mass, "mass")) / 2)
        mean = for_caller(self.mean)
        return mean + below, mean - below

    def _offset(self, p: Array) -> Array:
        z, spread = in_float64(self._lower_quantile)(p), for_caller(self._scale_squared) ** 0.5
        rank = max(z.ndim, spread.ndim)
        return (
            z[(None,) * (rank - z.ndim)].astype(spread.dtype)
            * spread[(None,) * (rank - spread.ndim)]
        )


def as_probability(value: Any, name: str) -> Array:
    p = as_float(value, name)
    require((p >= 0) & (p <= 1), f"{name} must lie between 0 and 1; write 95% as 0.95.")
    return p


def _standardise(distribution: Symmetric, value: Array) -> tuple[Array, Array, Array]:
    """The deviation from the mean, the scale made safe to divide by, and where it was zero."""
    value, mean, square = jnp.broadcast_arrays(
        value, distribution.mean.astype(float), distribution._scale_squared.astype(float)
    )
    return value - mean, jnp.sqrt(jnp.where(square == 0, 1, square)), square == 0


@jax.jit(static_argnames="upper")
def _tail(distribution: Symmetric, value: Array, *, upper: bool) -> Array:
    deviation, scale, certain = _standardise(distribution, value)
    step = deviation < 0 if upper else deviation >= 0
    tail = distribution._upper_tail((deviation if upper else -deviation) / scale)
    return jnp.where(certain, step.astype(float), tail)


@jax.jit
def _log_prob(distribution: Symmetric, value: Array) -> Array:
    deviation, scale, certain = _standardise(distribution, value)
    spike = jnp.where(deviation == 0, jnp.inf, -jnp.inf)
    return jnp.where(certain, spike, distribution._log_density(deviation / scale) - jnp.log(scale))


_normal_quantile = jax.jit(special.ndtri)


class Normal(Symmetric):
    """Normal distributions."""

    @property
    def variance(self) -> Array:
        return for_caller(self._scale_squared)

    def _upper_tail(self, z: Array) -> Array:
        return 0.5 * special.erfc(z / math.sqrt(2))

    def _log_density(self, z: Array) -> Array:
        return -0.5 * (z * z + math.log(2 * math.pi))

    def _lower_quantile(self, p: Array) -> Array:
        return _normal_quantile(p)
