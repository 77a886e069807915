"""The `Learn` nodes of a pytree, as one unconstrained vector.

A value between `low` and `high` is (w + low) / (1 + w / high) with w = exp(u). That is the
logarithm when there are no bounds, and a logit when there are two.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jbayes._foundation.learn import Learn, is_learned
from jbayes._foundation.trees import Array

Shapes = tuple[tuple[int, ...], ...]


def unknowns(tree: Any) -> list[Learn]:
    """The nodes to be learned, in the order of the vector."""
    return [leaf for leaf in jax.tree.leaves(tree, is_leaf=is_learned) if is_learned(leaf)]


def values_of(tree: Any, filled: Any) -> list[Array]:
    """What `filled` has where `tree` has a `Learn`."""
    found = jax.tree.map(
        lambda a, b: b if is_learned(a) else None, tree, filled, is_leaf=is_learned
    )
    return jax.tree.leaves(found)


def fill(tree: Any, values: Sequence[Any]) -> Any:
    """`tree` with each `Learn` replaced by the next of `values`."""
    remaining = iter(values)
    return jax.tree.map(lambda a: next(remaining) if is_learned(a) else a, tree, is_leaf=is_learned)


def _bounds(node: Learn, shape: tuple[int, ...]) -> tuple[Array, ...]:
    ends = (end.reshape(()) if end.size == 1 else end for end in (node.low, node.high))
    return tuple(jnp.broadcast_to(end, shape) for end in ends)


def clip(node: Learn, value: Array) -> Array:
    """`value`, moved far enough inside the bounds for a search to feel a slope there."""
    low, high = _bounds(node, value.shape)
    inset = jnp.minimum(1.05, (high / low) ** 0.25)
    return jnp.clip(value, low * inset, high / inset)


def log_hyperprior(tree: Any, values: Sequence[Array]) -> Array:
    """The log density, in the unconstrained space, of the values that have a hyperprior."""
    total = jnp.zeros(())
    for node, value in zip(unknowns(tree), values, strict=True):
        if node.hyperprior is not None:
            low, high = _bounds(node, value.shape)
            stretch = jnp.log(value - low) + jnp.log1p(-value / high)
            total += node.hyperprior.log_prob(value).sum() + stretch.sum()
    return total


class Space(NamedTuple):
    """A pytree with `Learn` nodes, and the shape of each node's value."""

    tree: Any
    shapes: Shapes

    def pack(self, values: Sequence[Array]) -> Array:
        """The vector that stands for `values`."""
        pieces = []
        for node, value in zip(unknowns(self.tree), values, strict=True):
            low, high = _bounds(node, value.shape)
            pieces.append(jnp.ravel(jnp.log(value - low) - jnp.log1p(-value / high)))
        return jnp.concatenate(pieces)

    def unpack(self, point: Array) -> list[Array]:
        """The values that a vector stands for."""
        values, start = [], 0
        for node, shape in zip(unknowns(self.tree), self.shapes, strict=True):
            low, high = _bounds(node, shape)
            w = jnp.exp(point[start : start + math.prod(shape)]).reshape(shape)
            values.append((w + low) / (1 + w / high))
            start += w.size
        return values
