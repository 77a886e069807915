"""Hyperparameters that are to be learned."""

from collections.abc import Sized
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jbayes._display.text import as_call
from jbayes._parameters.support import bounds_of, mean_of, median_of
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_finite, as_float, as_positive, require
from jbayes._runtime.trees import Array, Module, replace


class Learn(Module):
    """Marks a hyperparameter, in a prior, a basis or the noise, to be learned from the evidence.

    Args:
        initial: Where the search starts. Left out, jbayes finds a start.
        bounds: (low, high) for the value; either may be None.

    Example:
        >>> prior = jb.prior.Matern(lengthscale=jb.Learn(0.5, bounds=(0.01, 10.0)))
    """

    initial: Array | None
    low: Array
    high: Array
    hyperprior: Any = eqx.field(repr=False)
    # For a value that may be negative, the size of a moderate change. None if it is positive.
    unit: Array | None = eqx.field(repr=False)
    open_below: bool = eqx.field(static=True, repr=False)

    def __init__(self, initial: Any = None, bounds: tuple[Any, Any] | None = None) -> None:
        if bounds is not None and not (isinstance(bounds, Sized) and len(bounds) == 2):
            raise InputError(f"bounds must be (low, high), not {bounds!r}.")
        low, high = (None, None) if bounds is None else bounds
        self.low = as_float(0.0 if low is None else low, "bounds")
        self.high = as_float(np.inf if high is None else high, "bounds")
        self.initial = None if initial is None else as_finite(initial, "initial")
        self.hyperprior, self.unit, self.open_below = None, None, low is None
        least = -np.inf if low is None else self.low
        require(least < self.high, "bounds must be (low, high), with low below high.")
        if self.initial is not None:
            inside = (least <= self.initial) & (self.initial <= self.high)
            require(inside, "initial lies outside bounds; start between them.")

    def __repr__(self) -> str:
        ends = {"low": (self.low, 0), "high": (self.high, np.inf)}
        usual = [k for k, (x, y) in ends.items() if isinstance(x, np.ndarray) and (x == y).all()]
        under = self.hyperprior and type(self.hyperprior).__name__
        return as_call(self, **dict.fromkeys(usual), under=under)


def widened(leaf: Any) -> Any:
    """A leaf of a distribution in float64, if it is a number."""
    is_number = isinstance(leaf, float | int) or (
        eqx.is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.number)
    )
    return as_float(leaf, "hyperprior") if is_number else leaf


def under(hyperprior: Any, *, positive: bool = True) -> Learn:
    """A hyperparameter learned as the posterior mode under a NumPyro-style distribution."""
    hyperprior = jax.tree.map(widened, hyperprior)
    low, high = bounds_of(hyperprior)
    if positive:
        require(high > 0, "This hyperparameter is positive; give it a distribution above zero.")
        low = low.clip(0)
    return replace(Learn(bounds=(low, high)), hyperprior=hyperprior)


def as_hyperparameter(value: Any, name: str, *, rank: int = 0, or_zero: bool = False) -> Any:
    """A positive array to hold fixed, or a `Learn`, from any of the four ways to give one."""
    if value is None:
        return Learn()
    if hasattr(value, "log_prob"):
        value = under(value)
    if isinstance(value, Learn):
        require((value.low >= 0) & (value.high > 0), f"The bounds of {name} cannot be negative.")
        if rank == 0 and max(value.low.size, value.high.size) > 1:
            raise InputError(
                f"{name} is one number, so each of its bounds must be one too, as must a draw "
                "from its distribution."
            )
        if value.initial is not None:
            as_positive(value.initial, name, rank=rank)
        return value
    return as_positive(value, name, rank=rank, or_zero=or_zero)


def with_start(value: Any, name: str, default: Array | None = None) -> Any:
    """A hyperparameter of a basis, which must have a start: its own, its prior's, or `default`."""
    if not isinstance(value, Learn) or value.initial is not None:
        return value
    start = default
    if value.hyperprior is not None:
        start = mean_of(value.hyperprior)
        start = median_of(value.hyperprior) if start is None else start
        start = default if start is None else start
    if start is None:
        raise InputError(
            f"jbayes cannot guess a start for {name}; give one with jb.Learn(initial)."
        )
    return replace(value, initial=start)


def as_location(value: Any, name: str, *, rank: int | None = None) -> Any:
    """Finite numbers of either sign to hold fixed, or a `Learn` for them, in steps of order 1."""
    if hasattr(value, "log_prob"):
        value = under(value, positive=False)
    if not isinstance(value, Learn):
        return as_finite(value, name, rank=rank)
    value = with_start(value, name)
    as_finite(value.initial, name, rank=rank)
    return replace(
        value, low=np.array(-np.inf) if value.open_below else value.low, unit=np.ones(())
    )


def is_learned(value: Any) -> bool:
    return isinstance(value, Learn)


def arrays_of(value: Any) -> list[Array]:
    """A fixed hyperparameter; or the bounds of a learned one, and any start."""
    given = (value.initial, value.low, value.high) if is_learned(value) else (value,)
    return [array for array in given if array is not None]


def needs_start(value: object) -> bool:
    """Whether a hyperparameter is learned and has no start of its own."""
    return isinstance(value, Learn) and value.initial is None


def current(tree: Any) -> Any:
    """`tree` with each `Learn` replaced by its start."""
    return jax.tree.map(lambda a: a.initial if is_learned(a) else a, tree, is_leaf=is_learned)
