"""Hyperparameters as functions of unconstrained coordinates, which are zero at the start.

A search for the best evidence often ends on a boundary, such as a variance of zero. It uses
coordinates in which that is an ordinary point. Sampling uses logarithms and the like.
"""

import abc
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jbayes._parameters.hyperpriors import or_default
from jbayes._parameters.learn import Learn, widened
from jbayes._parameters.space import Space, clip, log_hyperprior
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import Array, Module, replace

# A standard deviation below this share of its rough size is on the boundary.
_VANISHED = 1e-3


class Unknown(Module):
    """One hyperparameter. `information` is a guess at the curvature in each coordinate."""

    information: Array

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """The number of coordinates."""

    @abc.abstractmethod
    def read(self, u: Array) -> tuple[Array, Array]:
        """The value, and the log density of its hyperprior in these coordinates."""

    def settle(self, u: Array) -> Array:
        """Coordinates near a boundary, moved onto it."""
        return u


class Bounded(Unknown):
    """A `Learn`, in the same coordinates as in a regression."""

    node: Learn
    start: Array

    @property
    def size(self) -> int:
        return self.start.size

    def read(self, u: Array) -> tuple[Array, Array]:
        space = Space(self.node, (self.start.shape,))
        values = space.unpack(space.pack([clip(self.node, self.start)]) + u)
        return values[0], log_hyperprior(self.node, values)


class Signed(Unknown):
    """start · |1 + u|^power: a standard deviation that can vanish, or a count that can diverge."""

    start: Array
    power: int = eqx.field(static=True)

    @property
    def size(self) -> int:
        return self.start.size

    def read(self, u: Array) -> tuple[Array, Array]:
        return self.start * jnp.abs(1 + u.reshape(self.start.shape)) ** self.power, jnp.zeros(())

    def settle(self, u: Array) -> Array:
        return jnp.where(jnp.abs(1 + u) < _VANISHED, -1, u)


def _triangle(u: Array, size: int, offset: int) -> Array:
    mask = np.tri(size, k=offset, dtype=bool)
    return jnp.where(mask, u[np.maximum(mask.cumsum() - 1, 0).reshape(size, size)], 0)


class Root(Unknown):
    """A free lower-triangular square root of a covariance, which begins as `start`."""

    start: Array

    @property
    def size(self) -> int:
        return len(self.start) * (len(self.start) + 1) // 2

    def read(self, u: Array) -> tuple[Array, Array]:
        lower = np.eye(len(self.start)) + _triangle(u, len(self.start), 0)
        return (self.start[:, :, None] * lower[None]).sum(axis=1), jnp.zeros(())

    def settle(self, u: Array) -> Array:
        identity, place = np.eye(len(self.start)), np.tril_indices(len(self.start))
        lower = identity + _triangle(u, len(self.start), 0)
        tiny = jnp.abs(lower) < _VANISHED
        return (
            jnp.where(tiny.all(axis=1)[:, None] | (tiny & (identity > 0)), 0, lower) - identity
        )[place]


class Correlation(Unknown):
    """The Cholesky factor of a correlation matrix, from its partial correlations.

    They are the sines of the coordinates; or, under the LKJ(2) hyperprior, their tanh.
    """

    order: int = eqx.field(static=True)
    lkj: bool = eqx.field(static=True)

    @property
    def size(self) -> int:
        return self.order * (self.order - 1) // 2

    def read(self, u: Array) -> tuple[Array, Array]:
        u = _triangle(u, self.order, -1)
        partial, rest = (jnp.tanh(u), 1 / jnp.cosh(u)) if self.lkj else (jnp.sin(u), jnp.cos(u))
        left, columns = jnp.ones(self.order), []
        for k, unit in enumerate(np.eye(self.order)):
            columns.append(left * (partial[:, k] + unit))
            left *= rest[:, k]
        powers = self.order + 2.0 - np.arange(self.order)
        log_prior = (powers[None, :] * jnp.log(rest)).sum() if self.lkj else jnp.zeros(())
        return jnp.stack(columns, axis=1), log_prior


class Anywhere(Unknown):
    """A number or a matrix under a NumPyro distribution of any support; or a flat number."""

    hyperprior: Any
    start: Array
    unit: Array

    @property
    def size(self) -> int:
        return 1 if self.start.ndim == 0 else len(self.start) * (len(self.start) - 1) // 2

    def read(self, u: Array) -> tuple[Array, Array]:
        if self.hyperprior is None:
            return self.start + self.unit * u[0], jnp.zeros(())
        from numpyro.distributions import biject_to, constraints

        with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
            transform = biject_to(self.hyperprior.support)
            if self.start.ndim == 0:
                origin = jnp.nan_to_num(transform.inv(self.start), posinf=0, neginf=0)
                step = self.unit / jnp.exp(
                    transform.log_abs_det_jacobian(origin, transform(origin))
                )
                bounded = self.hyperprior.support is not constraints.real
                u = origin + u[0] * (jnp.minimum(step, 1) if bounded else step)
            value = transform(u)
            return value, self.hyperprior.log_prob(value) + transform.log_abs_det_jacobian(u, value)


def anywhere(hyperprior: Any, start: Any, unit: Any, information: float) -> Anywhere:
    """`Anywhere`, with every number in float64."""
    hyperprior = jax.tree.map(widened, hyperprior)
    return Anywhere(np.asarray(float(information)), hyperprior, np.asarray(start), np.asarray(unit))


def is_left_to_data(given: Any) -> bool:
    """Whether a hyperparameter is learned with no hyperprior."""
    return isinstance(given, Learn) and given.hyperprior is None


def has_hyperprior(unknown: Any) -> bool:
    """Whether an entry of a spec is a number, or a matrix, under a distribution."""
    holder = unknown.node if isinstance(unknown, Bounded) else unknown
    return getattr(holder, "hyperprior", None) is not None


def is_plain(given: Any) -> bool:
    """Whether a hyperparameter is left to the data, and has no bounds either."""
    return is_left_to_data(given) and not given.low.any() and bool(np.isinf(given.high).all())


def require_unbounded(given: Learn | None, name: str) -> None:
    """Refuse bounds on a hyperparameter whose search has no use for them."""
    if given is not None and not (given.open_below and np.isinf(given.high).all()):
        raise InputError(
            f"{name} cannot take the bounds of jb.Learn; give it a hyperprior with that support, "
            "such as numpyro.distributions.Uniform(low, high)."
        )


def positive(
    given: Any, start: Any, information: float, default: Any = None, power: int | None = None
) -> Any:
    """A fixed value as it is, and a `Learn` as an `Unknown`, under `default` if that is given.

    With a `power`, a search that the user has not constrained can reach the boundary.
    """
    if not isinstance(given, Learn):
        return given
    node, start = or_default(given, default), np.asarray(start, dtype=float)
    if node.initial is not None:
        start = np.broadcast_to(np.squeeze(node.initial), start.shape)
    if power and is_plain(node):
        return Signed(np.asarray(float(information)), start, power)
    return Bounded(np.asarray(float(information)), replace(node, initial=None), start)
