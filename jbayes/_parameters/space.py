"""The `Learn` nodes of a pytree, as one unconstrained vector.

A positive value between `low` and `high` is (w + low) / (1 + w / high) with w = exp(u). That is
the logarithm when there are no bounds, and a logit when there are two. A value of either sign
takes the same map on the scale exp(value / unit).
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np

from jbayes._parameters.learn import Learn, is_learned
from jbayes._runtime.backend import special, xp
from jbayes._runtime.host import on_host
from jbayes._runtime.kernel import kernel
from jbayes._runtime.once import runs_once
from jbayes._runtime.trees import Array, Module, replace, to_numpy

T = TypeVar("T")
Shapes = tuple[tuple[int, ...], ...]

# A search that runs once takes differences, and compiles nothing, over this many unknowns at most.
_FEW_UNKNOWNS = 16
# The step of those differences. Its square is their relative error.
STEP = 1e-4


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
    """The two bounds, each a number or of the full shape."""
    ends = node.low, node.high
    return tuple(end.reshape(()) if end.size == 1 else xp.broadcast_to(end, shape) for end in ends)


def _signed_bounds(node: Learn, shape: tuple[int, ...]) -> tuple[Array, ...]:
    """The bounds in units, with infinities moved in to where they have no effect."""
    assert node.unit is not None
    return tuple(xp.clip(end, -1e100, 1e100) / node.unit for end in _bounds(node, shape))


@np.errstate(all="ignore")
def clip(node: Learn, value: Array) -> Array:
    """`value`, moved far enough inside the bounds for a search to feel a slope there."""
    low, high = _bounds(node, value.shape)
    if node.unit is not None:
        margin = xp.minimum(0.05 * node.unit, (high - low) / 4)
        return xp.clip(value, low + margin, high - margin)
    inset = xp.minimum(1.05, (high / low) ** 0.25)
    return xp.clip(value, low * inset, high / inset)


@np.errstate(all="ignore")
def scatter(node: Learn, value: Array, normal: Array) -> Array:
    """Another start: anywhere between two bounds, or else some way from `value`."""
    (low, high), share = _bounds(node, value.shape), special.ndtr(normal)
    if node.unit is not None:
        between, near = low + share * (high - low), value + node.unit * normal
    else:
        between, near = low * (high / low) ** share, value * xp.exp(2 * normal)
    return clip(node, xp.where(xp.isfinite(between), between, near))


def _gaps(node: Learn, value: Array) -> tuple[Array, Array]:
    """Two logarithms: their difference is u, and their sum log(d value / du) plus a constant."""
    if node.unit is None:
        low, high = _bounds(node, value.shape)
        return xp.log(value - low), xp.log1p(-value / high)
    (low, high), t = _signed_bounds(node, value.shape), value / node.unit
    return xp.log(-xp.expm1(low - t)), xp.log(-xp.expm1(t - high))


def log_hyperprior(tree: Any, values: Sequence[Array], lead: tuple[int, ...] = ()) -> Array:
    """The log density, in the unconstrained space, of the values that have a hyperprior.

    Each value may have the leading axes `lead`, which the result keeps.
    """
    total = xp.zeros(lead)
    for node, value in zip(unknowns(tree), values, strict=True):
        if node.hyperprior is not None:
            with jax.numpy_rank_promotion("allow"):
                density = xp.asarray(node.hyperprior.log_prob(value))
            for term in (density, *_gaps(node, value)):
                total = total + term.reshape(*lead, -1).sum(axis=-1)
    return total


class Space(Module):
    """A pytree with `Learn` nodes, and the shape of each node's value."""

    tree: Any
    shapes: Shapes = eqx.field(static=True)

    @classmethod
    def around(cls, tree: Any, values: Sequence[Array]) -> "Space":
        """The space of some values. It forgets all starts, so that none causes a compilation."""
        bare = fill(tree, [replace(node, initial=None) for node in unknowns(tree)])
        return cls(bare, tuple(np.shape(value) for value in values))

    @property
    def has_hyperpriors(self) -> bool:
        return any(node.hyperprior is not None for node in unknowns(self.tree))

    def at(self, point: Array) -> Any:
        """The pytree with the values that a vector stands for."""
        return fill(self.tree, self.unpack(point))

    def log_hyperprior(self, point: Array) -> Array:
        return log_hyperprior(self.tree, self.unpack(point))

    def linearise(self, function: Callable[[Any], T], point: Array) -> tuple[T, T]:
        """`function(self.at(point))`, and its derivatives along a first axis of coordinates.

        This is all that a search compiles for a new prior. `function` must be hashable.
        """
        if suits_differences(point):
            centre, *sides = around(lambda moved: function(self.at(moved)), point)
            return centre, jax.tree.map(_slopes, *sides)
        found: Any = on_host(_linearise, self, point, function=function)
        return found[0], found[1]

    @np.errstate(all="ignore")
    def pack(self, values: Sequence[Array]) -> Array:
        """The vector that stands for `values`."""
        pieces = []
        for node, value in zip(unknowns(self.tree), values, strict=True):
            u = xp.subtract(*_gaps(node, value))
            pieces.append(xp.ravel(u if node.unit is None else u + value / node.unit))
        return xp.concatenate([np.zeros(0), *pieces])

    @np.errstate(all="ignore")
    def unpack(self, point: Array) -> list[Array]:
        """The values that a vector stands for."""
        values, start = [], 0
        for node, shape in zip(unknowns(self.tree), self.shapes, strict=True):
            u = point[start : start + math.prod(shape)].reshape(shape)
            start += u.size
            if node.unit is None:
                (low, high), w = _bounds(node, shape), xp.exp(u)
                values.append((w + low) / (1 + w / high))
            else:
                low, high = _signed_bounds(node, shape)
                values.append(
                    node.unit * (u + xp.logaddexp(0.0, low - u) - xp.logaddexp(0.0, u - high))
                )
        return list(map(xp.asarray, values))


def suits_differences(point: Array) -> bool:
    """Whether derivatives at a point cost less by central differences than by compiling."""
    return runs_once() and len(point) <= _FEW_UNKNOWNS


@np.errstate(all="ignore")
def around(function: Callable[[np.ndarray], T], point: Array) -> tuple[T, T, T]:
    """A function at a point; and, stacked, a `STEP` ahead and behind along each coordinate."""
    point, steps = np.asarray(point), STEP * np.eye(len(point))
    sides = ([to_numpy(function(point + step)) for step in side] for side in (steps, -steps))
    ahead, behind = (jax.tree.map(lambda *each: np.stack(each), *side) for side in sides)
    return to_numpy(function(point)), ahead, behind


@np.errstate(invalid="ignore")
def _slopes(ahead: np.ndarray, behind: np.ndarray) -> np.ndarray:
    return np.where(ahead == behind, 0, (ahead - behind) / (2 * STEP))


@kernel("function")
def _linearise(space: Space, point: Array, *, function: Callable[[Any], T]) -> tuple[T, T]:
    def along(direction: Array) -> tuple[T, T]:
        return jax.jvp(lambda point: function(space.at(point)), (point,), (direction,))

    return jax.vmap(along, out_axes=(None, 0))(xp.eye(len(point)))
