"""The arguments of questions put to a posterior, checked."""

import math
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._data.observations import require_sizes
from jbayes._data.where import read_where
from jbayes._model.model import Model
from jbayes._runtime.device import require_memory
from jbayes._runtime.errors import InputError
from jbayes._runtime.kernel import kernel
from jbayes._runtime.numbers import as_float, require
from jbayes._runtime.trees import Array, namespace
from jbayes._solvers.dense.routes import masked
from jbayes._tables.columns import Columns
from jbayes.basis._sites import Sites


def _per_place(value: Any, name: str, shapes: list[tuple[int, ...]]) -> Array:
    array = as_float(value, name)
    if array.shape not in shapes:
        raise InputError(f"{name} has shape {array.shape}, but must have shape {shapes[-1]}.")
    return array


def with_errors(variance: Array, std_error: Any, sites: Sites) -> Array:
    """A variance over the sites, and perhaps outputs, plus squared measurement errors."""
    errors = _per_place(std_error, "std_error", [(), variance.shape, sites.shape])
    errors = errors[(..., *[None] * (variance.ndim - errors.ndim))]
    xp = namespace(errors, variance)
    used = errors if sites.mask is None else xp.where(xp.isnan(variance), 0, errors)
    require_sizes(used.reshape(-1), "std_error")
    return variance + (errors**2).astype(variance.dtype)


def shares(weights: Any, sites: Sites) -> Array:
    """The share of each site in a weighted mean."""
    if weights is None and sites.mask is None and (count := math.prod(sites.shape)):
        return np.full(sites.shape, 1 / count)
    given = (
        np.ones(sites.shape) if weights is None else _per_place(weights, "weights", [sites.shape])
    )
    given = masked(given, sites, 0)
    require_sizes(given.reshape(-1), "weights")
    require(
        namespace(given).asarray(given.sum() > 0),
        "There is nothing to average: no place has any weight. Pass some that have, and are not "
        "masked.",
    )
    return given / given.sum()


def few_points(where: Any, columns: Columns, outputs: int) -> Array:
    """Points, or the unmasked cells of a grid, whose joint covariance fits in memory."""
    sites = read_where(where, columns, 0)
    count = math.prod(sites.shape) if sites.mask is None else int(sites.mask.sum())
    require_memory(
        2 * outputs * count**2, f"The covariance of {count:,} points", "use draw or average"
    )
    return sites.points() if sites.mask is None else sites.points()[sites.mask.ravel()]


def slope_column(column: Hashable, columns: Columns, model: Model) -> int:
    """The position of a column along which the function has a derivative."""
    index = columns.find(column)
    if index in dict(columns.levels):
        raise InputError(
            f"Column {columns.key(index)!r} is categorical, so it has no derivative; choose "
            "another with column=."
        )
    for prior, term, _ in model.parts:
        if index in term.reads and getattr(prior, "smoothness", math.inf) <= 1:
            raise InputError(
                "A Matérn process has a derivative only if nu > 1; fit with a larger nu."
            )
    return index


@kernel("count", mode="quick")
def _split(key: Array, *, count: int) -> list[Array]:
    is_seed = not key.shape and jnp.issubdtype(key.dtype, jnp.integer)
    return list(jax.random.split(jax.random.key(key) if is_seed else key, count))


def split_key(key: Any, count: int) -> list[Array]:
    """`count` random keys from a key or a whole number."""
    return _split(
        np.array(key, np.int64) if isinstance(key, int | np.integer) else as_key(key), count=count
    )


def as_key(key: Any) -> Array:
    """A JAX random key from a key or a whole number."""
    if isinstance(key, int | np.integer):
        return jax.random.key(key)
    if not hasattr(key, "dtype") or jnp.issubdtype(key.dtype, jnp.floating):
        raise InputError(f"key must be jax.random.key(seed) or a whole number, not {key!r}.")
    return key
