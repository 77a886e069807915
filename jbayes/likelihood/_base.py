"""What every likelihood is."""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._data.rows import Rows
from jbayes._display.text import as_call
from jbayes._distributions.distribution import Distribution
from jbayes._runtime.backend import xp
from jbayes._runtime.errors import InputError
from jbayes._runtime.host import on_host
from jbayes._runtime.kernel import Compiled, kernel
from jbayes._runtime.padding import bucket, padded
from jbayes._runtime.trees import Array, Module, in_trace

# A row's curvature is kept above this, so that its error variance stays finite.
_LEAST_CURVATURE = 1e-100
# It is also raised until the working response lies this near f, or its square would swamp the
# evidence. That leaves the mode where it is.
_FURTHEST = 1e6
# The search for a start tries steps of these lengths in turn, each way.
_STRIDES = 2.0 ** np.r_[-2:40, 40:-3:-1]
# It takes one only to gain more than this in log density, so it never runs off to infinity.
_WORTHWHILE = 1.0


class Likelihood(Module):
    """The distribution of each y, given f at its row.

    A new likelihood defines `log_density` with `jax.numpy`, and it must be strictly concave in f.
    `jb.fit` then integrates f out by Laplace's method. To use `post.predict`, define `predictive`.
    """

    # Under a log link, the log density's average over a normal has the slope that the log density
    # has this many variances above the mean. Left at zero, predictions use Laplace's normal.
    _shift_per_variance: ClassVar[float] = 0.0

    def __repr__(self) -> str:
        return as_call(self)

    @abc.abstractmethod
    def log_density(self, y: Array, f: Array) -> Array:
        """log p(y | f), element by element."""

    def check(self, y: Array) -> None:
        """Refuse responses that cannot occur. NaN is a missing one."""

    def start(self, y: Array) -> Array:
        """A first guess at f for each y. By default it is found by a rough search from zero."""
        return _by_row(_rough_modes, self, y)[0]

    def predictive(self, mean: Array, variance: Array) -> Distribution:
        """The distribution of a new y, where f is normal with this mean and variance."""
        raise InputError(
            f"{type(self).__name__} defines no predictive distribution; use post.latent for f."
        )

    def log_densities(self, rows: Rows, f: Array) -> Array:
        """`log_density` at some rows."""
        return _by_row(_derivatives, self, rows.y, f)[0]

    def weigh(self, rows: Rows, f: Array) -> tuple[Rows, Array]:
        """The Gaussian rows whose log density has the same slope and curvature at f.

        Also gives the derivative by f of the logarithm of each row's curvature.
        """
        _, slope, second, third = _by_row(_derivatives, self, rows.y, f)
        curvature = xp.maximum(-second, xp.abs(slope) / _FURTHEST + _LEAST_CURVATURE)
        working = xp.where(xp.isnan(rows.y), xp.nan, f + slope / curvature)
        return rows._replace(y=working, error_variance=1 / curvature), -third / curvature

    def first_rows(self, rows: Rows) -> tuple[Rows, Array]:
        """The Gaussian rows at `start`, and f there."""
        f = xp.asarray(self.start(xp.nan_to_num(rows.y.astype(float))))
        return self.weigh(rows, f)[0], f


@kernel()
def _derivatives(likelihood: Likelihood, y: Array, f: Array) -> list[Array]:
    """The log density of each row, and its first three derivatives by f."""

    def derivative(order: int, f: Array) -> Array:
        if order == 0:
            return likelihood.log_density(jnp.nan_to_num(y.astype(float)), f)
        return jax.jvp(lambda f: derivative(order - 1, f), (f,), (jnp.ones_like(f),))[1]

    return [derivative(order, f) for order in range(4)]


@kernel()
def _rough_modes(likelihood: Likelihood, y: Array) -> list[Array]:
    def climb(f: Array, step: Array) -> tuple[jax.Array, None]:
        gain = likelihood.log_density(y, f + step) - likelihood.log_density(y, f)
        return jnp.where(gain > _WORTHWHILE, f + step, f), None

    return [jax.lax.scan(climb, jnp.zeros(len(y)), np.outer(_STRIDES, [1, -1]).ravel())[0]]


def _by_row(
    function: Compiled[..., list[Array]], likelihood: Likelihood, *columns: Array
) -> list[Array]:
    """A kernel of values at each row, padded so that a new length seldom compiles."""
    if in_trace():
        return function(likelihood, *columns)
    rows = len(columns[0])
    arrays = (padded(column, 0, bucket(rows, 1 << 62)) for column in columns)
    return [part[:rows] for part in on_host(function, likelihood, *arrays)]
