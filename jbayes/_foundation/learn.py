"""Hyperparameters that are to be learned."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jbayes._foundation.errors import InputError
from jbayes._foundation.numbers import as_float, as_positive, require
from jbayes._foundation.trees import Array, replace


class Learn(eqx.Module):
    """Marks a hyperparameter to be learned by maximising the evidence.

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

    def __init__(self, initial: Any = None, bounds: tuple[Any, Any] | None = None) -> None:
        if bounds is not None and len(bounds) != 2:
            raise InputError(f"bounds must be (low, high), not {bounds!r}.")
        low, high = (None, None) if bounds is None else bounds
        self.low = as_positive(0.0 if low is None else low, "bounds", rank=1, or_zero=True)
        self.high = as_float(np.inf if high is None else high, "bounds")
        require(self.low < self.high, "bounds must be (low, high), with low below high.")
        self.initial = None if initial is None else as_positive(initial, "initial", rank=1)
        self.hyperprior = None
        if self.initial is not None:
            inside = (self.low <= self.initial) & (self.initial <= self.high)
            require(inside, "initial lies outside bounds; start between them.")


def _widen(leaf: Any) -> Any:
    is_number = isinstance(leaf, float | int) or (
        eqx.is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)
    )
    return as_float(leaf, "hyperprior") if is_number else leaf


def under(hyperprior: Any) -> Learn:
    """A hyperparameter learned as the posterior mode under a NumPyro-style distribution."""
    hyperprior = jax.tree.map(_widen, hyperprior)
    support = getattr(hyperprior, "support", None)
    low = as_float(getattr(support, "lower_bound", 0.0), "hyperprior")
    high = getattr(support, "upper_bound", None)
    return replace(Learn(bounds=(low * (low > 0), high)), hyperprior=hyperprior)


def as_hyperparameter(value: Any, name: str, *, rank: int = 0, or_zero: bool = False) -> Any:
    """A positive array to hold fixed, or a `Learn`, from any of the four ways to give one."""
    if value is None:
        return Learn()
    if isinstance(value, Learn):
        if value.initial is not None:
            as_positive(value.initial, name, rank=rank)
        return value
    if hasattr(value, "log_prob"):
        return under(value)
    return as_positive(value, name, rank=rank, or_zero=or_zero)


def is_learned(value: Any) -> bool:
    return isinstance(value, Learn)
