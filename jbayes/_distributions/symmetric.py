"""Symmetric distributions, and the normal among them, one for each element of an array."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import numpy as np
import scipy  # which loads `scipy.special` on first use

from jbayes._distributions.distribution import Distribution
from jbayes._distributions.elementwise import on_all_cores
from jbayes._runtime import placement
from jbayes._runtime.device import on_cpu
from jbayes._runtime.numbers import as_float, require
from jbayes._runtime.placement import as_data
from jbayes._runtime.precision import for_caller, in_float64
from jbayes._runtime.trees import Array, in_trace, namespace


class Symmetric(Distribution):
    """Families whose central intervals are also their highest-density intervals."""

    mean: Array
    _scale_squared: Array

    _per_element: ClassVar[tuple[str, ...]] = ("mean", "_scale_squared")
    # Whether, on a CPU, SciPy's tail areas are faster than compiled ones at every size.
    _slow_tails: ClassVar[bool] = False

    @abc.abstractmethod
    def _upper_tail(self, z: Array) -> Array:
        """P(Z > z) for the standardised variable Z."""

    @abc.abstractmethod
    def _log_density(self, z: Array) -> Array:
        """The log density of Z."""

    @abc.abstractmethod
    def _ranked_score(self, z: Array) -> Array:
        """The CRPS of Z."""

    @abc.abstractmethod
    def _lower_quantile(self, p: Array) -> Array:
        """The inverse of P(Z ≤ z)."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.mean.shape

    def _ask(self, formula: Callable[..., Array], value: Any, *, tails: bool) -> Array:
        """`formula(self, value)`: by NumPy for what is on the host, unless compiling would pay."""
        value = as_data(self._given(value, "value"), "value")
        fields = [value, *(getattr(self, name) for name in self._per_element)]
        if namespace(*fields) is np and not in_trace():
            few = np.broadcast(value, self.mean).size <= placement.WORTH_COMPILING
            if few or (tails and self._slow_tails and on_cpu()):
                with np.errstate(all="ignore"):
                    return np.asarray(formula(self, value))
        return _compiled(formula, self._at(None), value)

    @in_float64
    def cdf(self, value: Any) -> Array:
        """The probability of `value` or less."""
        return self._ask(_cdf, value, tails=True)

    @in_float64
    def sf(self, value: Any) -> Array:
        """The probability of exceeding `value`, accurate far into the tail."""
        return self._ask(_sf, value, tails=True)

    @in_float64
    def log_prob(self, value: Any) -> Array:
        """The log density at `value`."""
        return self._ask(_log_prob, value, tails=False)

    @in_float64
    def crps(self, value: Any) -> Array:
        """The continuous ranked probability score at `value`, in its units. Lower is better."""
        return self._ask(_crps, value, tails=True)

    def quantile(self, p: Any) -> Array:
        """The value below which probability `p` lies."""
        return for_caller(self.mean) + self._offset(as_probability(self._given(p, "p"), "p"))

    def interval(self, mass: Any = 0.95) -> tuple[Array, Array]:
        """The ends of the shortest interval that holds probability `mass`."""
        below = self._offset((1 - as_probability(self._given(mass, "mass"), "mass")) / 2)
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
    xp = namespace(value)
    mean, square = (xp.asarray(a, float) for a in (distribution.mean, distribution._scale_squared))
    value, mean, square = xp.broadcast_arrays(value, mean, square)
    return value - mean, xp.sqrt(xp.where(square == 0, 1, square)), square == 0


def _tail(distribution: Symmetric, value: Array, *, upper: bool) -> Array:
    deviation, scale, certain = _standardise(distribution, value)
    tail = distribution._upper_tail((deviation if upper else -deviation) / scale)
    step = deviation < 0 if upper else deviation >= 0
    return namespace(value).where(certain, step.astype(float), tail)


_cdf, _sf = (functools.partial(_tail, upper=upper) for upper in (False, True))


def _log_prob(distribution: Symmetric, value: Array) -> Array:
    (deviation, scale, certain), xp = _standardise(distribution, value), namespace(value)
    smooth = distribution._log_density(deviation / scale) - xp.log(scale)
    return xp.where(certain, xp.where(deviation == 0, np.inf, -np.inf), smooth)


def _crps(distribution: Symmetric, value: Array) -> Array:
    (deviation, scale, certain), xp = _standardise(distribution, value), namespace(value)
    is_plain = certain | xp.isinf(deviation)
    spread = scale * distribution._ranked_score(xp.where(is_plain, 0, deviation) / scale)
    return xp.where(is_plain, abs(deviation), spread)


@jax.jit(static_argnums=0)
def _compiled(formula: Callable[..., Array], distribution: Symmetric, value: Array) -> Array:
    return formula(distribution, value)


_normal_quantile = jax.jit(jax.scipy.special.ndtri)


class Normal(Symmetric):
    """Normal distributions. Arrays on the host go to SciPy, which compiles nothing."""

    @property
    def variance(self) -> Array:
        return for_caller(self._scale_squared)

    def _upper_tail(self, z: Array) -> Array:
        if namespace(z) is np:
            return on_all_cores(scipy.special.ndtr, -z)
        return 0.5 * jax.scipy.special.erfc(z / math.sqrt(2))

    def _log_density(self, z: Array) -> Array:
        return -0.5 * (z * z + math.log(2 * math.pi))

    def _ranked_score(self, z: Array) -> Array:
        density = namespace(z).exp(self._log_density(z))
        return z * (1 - 2 * self._upper_tail(z)) + 2 * density - 1 / math.sqrt(math.pi)

    def _lower_quantile(self, p: Array) -> Array:
        return np.asarray(scipy.special.ndtri(p)) if namespace(p) is np else _normal_quantile(p)
