"""The Student-t distribution.

JAX has no Student-t tails or quantiles, so they are written here for traces and accelerators.
Arrays on the host go to SciPy, which compiles nothing and is the faster on a CPU.
"""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # which loads `scipy.special` on first use
from jax.scipy import special

from jbayes._distributions.elementwise import on_all_cores
from jbayes._distributions.gamma import log_rising_excess
from jbayes._distributions.symmetric import Symmetric
from jbayes._runtime.mesh import fetch, is_spread
from jbayes._runtime.placement import stays
from jbayes._runtime.precision import for_caller
from jbayes._runtime.trees import Array, is_traced, namespace

# Above this, series in 1/df are exact to rounding, while the beta function loses digits.
_LARGE = 1e4
# The number of steps of Newton's method that a compiled quantile takes.
_NEWTON_STEPS = 12
# SciPy's quantiles overflow far below this probability.
_RAREST = 1e-30


def _log_density(t: Array, df: Array) -> Array:
    normaliser = log_rising_excess(df / 2, 0.5) - 0.5 * math.log(2 * math.pi)
    return normaliser - (df + 1) / 2 * namespace(t, df).log1p(t * t / df)


def _beyond(t: Array, df: Array) -> Array:
    """P(T > |t|)."""
    square, small = t * t, jnp.minimum(df, _LARGE)
    # Near the centre the complement is the one that keeps its digits.
    near = square < 1
    a, b = jnp.where(near, 0.5, small / 2), jnp.where(near, small / 2, 0.5)
    beta = special.betainc(a, b, jnp.where(near, square, small) / (small + square))
    # Hill (1970), algorithm 395: a normalising transformation.
    y, c = (df - 0.5) * jnp.log1p(jnp.minimum(square, df) / df), 48 * (df - 0.5) ** 2
    fraction = (((-0.4 * y - 3.3) * y - 24) * y - 85.5) / (0.8 * y * y + 100 + c)
    normal = special.erfc(((fraction + y + 3) / c + 1) * jnp.sqrt(y / 2))
    return 0.5 * jnp.where(df > _LARGE, normal, jnp.where(near, 1 - beta, beta))


@jax.jit
def _quantile(p: Array, df: Array) -> Array:
    p, df = jnp.broadcast_arrays(p, df)
    tail = jnp.minimum(p, 1 - p)
    target = jnp.where((tail > 0) & (tail < 0.5), tail, 0.25)

    def refine(log_t: jax.Array, _: None) -> tuple[jax.Array, None]:
        # Newton's method in log t against log P, where heavy tails are straight lines.
        t = jnp.exp(log_t)
        log_beyond = jnp.log(_beyond(t, df))
        slope = jnp.exp(log_t + _log_density(t, df) - log_beyond)
        return log_t + (log_beyond - jnp.log(target)) / slope, None

    start = jnp.sqrt(df * jnp.expm1(special.ndtri(target) ** 2 / (df + 0.5)))
    t = jnp.exp(jax.lax.scan(refine, jnp.log(start), length=_NEWTON_STEPS)[0])
    return jnp.sign(p - 0.5) * jnp.where(tail > 0, t, jnp.inf)


class StudentT(Symmetric):
    """Student-t distributions with `df` degrees of freedom, centred on `mean`."""

    df: Array

    _per_element: ClassVar[tuple[str, ...]] = (*Symmetric._per_element, "df")
    _shown: ClassVar[tuple[str, ...]] = ("mean", "scale", "df")
    _slow_tails: ClassVar[bool] = True

    @property
    def scale(self) -> Array:
        """The scale of each element: what a classical analysis calls its standard error."""
        return for_caller(self._scale_squared) ** 0.5

    @property
    def variance(self) -> Array:
        """scale² · df / (df - 2), which is infinite unless df > 2."""
        return self._widen(self._scale_squared)

    def _widen(self, square: Array) -> Array:
        square, df = for_caller((square, self.df))
        xp = namespace(square, df)
        df = df[(None,) * (square.ndim - df.ndim)]
        finite = square * (df / xp.where(df > 2, df - 2, 1)).astype(square.dtype)
        return xp.where((df > 2) | (square == 0), finite, xp.copysign(xp.inf, square))

    def _upper_tail(self, z: Array) -> Array:
        if namespace(z) is np:
            return on_all_cores(scipy.special.stdtr, self.df, -z)
        beyond = _beyond(*jnp.broadcast_arrays(z, self.df))
        return jnp.where(z > 0, beyond, 1 - beyond)

    def _log_density(self, z: Array) -> Array:
        return _log_density(
            z, self.df if namespace(z) is np else jnp.broadcast_to(self.df, z.shape)
        )

    def _ranked_score(self, z: Array) -> Array:
        """Jordan, Krüger and Lerch (2019), with the beta functions written as densities at 0."""
        xp = namespace(z)
        df = xp.broadcast_to(xp.where(self.df > 1, self.df, 2.0), z.shape)
        peak, narrower = (xp.exp(_log_density(0 * df, each)) for each in (df, 2 * df - 1))
        distance = (df + z * z) * xp.exp(_log_density(z, df))
        spread = df * peak**2 / narrower * xp.sqrt(df / (2 * df - 1))
        score = z * (1 - 2 * self._upper_tail(z)) + 2 * (distance - spread) / (df - 1)
        return xp.where(xp.broadcast_to(self.df > 1, z.shape), score, xp.inf + z)

    def _lower_quantile(self, p: Array) -> Array:
        if is_traced(p, self.df) or stays(self.df) or is_spread(self.df) or (p < _RAREST).any():
            return _quantile(p, self.df)
        return on_all_cores(scipy.special.stdtrit, fetch(self.df), p)
