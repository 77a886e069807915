"""Independent outputs: a few are handled in turn, and many as one batch."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jbayes._data.observations import Observations
from jbayes._data.rows import Rows
from jbayes._runtime.mesh import local, mesh_for
from jbayes._runtime.precision import for_caller
from jbayes._runtime.shards import map_shards
from jbayes._runtime.trees import Array, namespace
from jbayes._tables.table import columns_of


def _squared(std_error: Array | None) -> Array | None:
    return None if std_error is None else std_error.astype(float) ** 2


def outputs(data: Observations) -> list[Rows]:
    """The rows of each output."""
    errors = _squared(data.std_error)
    if data.y.ndim == 1:
        return [Rows(data.weight, data.X, data.y, errors)]
    each = [None] * data.y.shape[1] if errors is None else columns_of(errors)
    return [Rows(data.weight, data.X, *own) for own in zip(columns_of(data.y), each, strict=True)]


def _each(
    fixed: tuple[Any, ...], parts: tuple[Any, ...], *, function: Callable[..., Any], **options: Any
) -> Any:
    counts, X, *shared = fixed

    def one(y: Array, errors: Array | None, *own: Any) -> Any:
        return function(*shared, *own, Rows(counts, X, y, errors), **options)

    return jax.vmap(one, (1, 1, *[0] * len(parts[2:])))(*parts)


def over_batch(function: Callable[..., Any], data: Observations, *batched: Any) -> Any:
    """`function(*batched, rows)` for every output at once, along a first axis.

    On a mesh, each device takes some of the outputs.
    """
    bound, parts = functools.partial(function), (data.y, _squared(data.std_error), *batched)
    fixed = data.weight, data.X, *bound.args
    each: Any = functools.partial(_each, fixed, function=bound.func, **bound.keywords)
    if (mesh := mesh_for(data.y)) is None:
        return each(parts)
    return local(map_shards(each, parts, mesh, axes=(1, 1, *[0] * len(batched)), out_axis=0))


def can_stack(trees: tuple[Any, ...]) -> bool:
    """Whether pytrees are equal in structure and in the shapes of their arrays."""
    forms = {(jax.tree.structure(t), *map(np.shape, jax.tree.leaves(t))) for t in trees}
    return len(forms) == 1


def stacked(results: list[Any]) -> Any:
    """Pytrees of one structure as one, with a new last axis."""
    return jax.tree.map(
        lambda *parts: namespace(*parts).stack(parts, axis=-1), *for_caller(results)
    )


def member(batch: Any, index: int) -> Any:
    """One pytree out of a batch of them."""
    return jax.tree.map(lambda leaf: leaf[index], batch)


def alike(trees: tuple[Any, ...]) -> bool:
    """Whether pytrees are equal in structure and value."""
    return all(eqx.tree_equal(trees[0], tree) for tree in trees[1:])
