"""The `Learn` nodes of a pytree, as one unconstrained vector.

A positive value between `low` and `high` is (w + low) / (1 + w / high) with w = exp(u). That is
the logarithm when there are no bounds, and a logit when there are two. A value of either sign
takes the same map on the scale exp(value / unit).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jbayes._parameters.learn import Learn, is_learned
from jbayes._runtime.trees import Array, replace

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


def starting_from(tree: Any, values: Sequence[Array]) -> Any:
    """`tree` with each `Learn` set to start at the next of `values`."""
    return fill(tree, [replace(n, initial=v) for n, v in zip(unknowns(tree), values, strict=True)])


def _bounds(node: Learn, shape: tuple[int, ...]) -> tuple[Array, ...]:
    ends = (end.reshape(()) if end.size == 1 else end for end in (node.low, node.high))
    return tuple(jnp.broadcast_to(end, shape) for end in ends)


def _signed_bounds(node: Learn, shape: tuple[int, ...]) -> tuple[Array, ...]:
    """The bounds in units, with infinities moved in to where they have no effect."""
    assert node.unit is not None
    return tuple(jnp.clip(end, -1e100, 1e100) / node.unit for end in _bounds(node, shape))


def clip(node: Learn, value: Array) -> Array:
    """`value`, moved far enough inside the bounds for a search to feel a slope there."""
    low, high = _bounds(node, value.shape)
    if node.unit is not None:
        margin = jnp.minimum(0.05 * node.unit, (high - low) / 4)
        return jnp.clip(value, low + margin, high - margin)
    inset = jnp.minimum(1.05, (high / low) ** 0.25)
    return jnp.clip(value, low * inset, high / inset)


def scatter(node: Learn, value: Array, normal: Array) -> Array:
    """Another start: anywhere between two bounds, or else some way from `value`."""
    (low, high), share = _bounds(node, value.shape), jax.scipy.special.ndtr(normal)
    if node.unit is not None:
        between, near = low + share * (high - low), value + node.unit * normal
    else:
        between, near = low * (high / low) ** share, value * jnp.exp(2 * normal)
    return clip(node, jnp.where(jnp.isfinite(between), between, near))


def _gaps(node: Learn, value: Array) -> tuple[Array, Array]:
    """Two logarithms: their difference is u, and their sum log(d value / du) plus a constant."""
    if node.unit is None:
        low, high = _bounds(node, value.shape)
        return jnp.log(value - low), jnp.log1p(-value / high)
    (low, high), t = _signed_bounds(node, value.shape), value / node.unit
    return jnp.log(-jnp.expm1(low - t)), jnp.log(-jnp.expm1(t - high))


def log_hyperprior(tree: Any, values: Sequence[Array]) -> Array:
    """The log density, in the unconstrained space, of the values that have a hyperprior."""
    total = jnp.zeros(())
    for node, value in zip(unknowns(tree), values, strict=True):
        if node.hyperprior is not None:
            total += node.hyperprior.log_prob(value).sum() + jnp.add(*_gaps(node, value)).sum()
    return total


class Space(NamedTuple):
    """A pytree with `Learn` nodes, and the shape of each node's value."""

    tree: Any
    shapes: Shapes

    def pack(self, values: Sequence[Array]) -> Array:
        """The vector that stands for `values`."""
        pieces = []
        for node, value in zip(unknowns(self.tree), values, strict=True):
            u = jnp.subtract(*_gaps(node, value))
            pieces.append(jnp.ravel(u if node.unit is None else u + value / node.unit))
        return jnp.concatenate(pieces)

    def unpack(self, point: Array) -> list[Array]:
        """The values that a vector stands for."""
        values, start = [], 0
        for node, shape in zip(unknowns(self.tree), self.shapes, strict=True):
            u = point[start : start + math.prod(shape)].reshape(shape)
            start += u.size
            if node.unit is None:
                (low, high), w = _bounds(node, shape), jnp.exp(u)
                values.append((w + low) / (1 + w / high))
            else:
                low, high = _signed_bounds(node, shape)
                values.append(
                    node.unit * (u + jax.nn.softplus(low - u) - jax.nn.softplus(u - high))
                )
        return values
