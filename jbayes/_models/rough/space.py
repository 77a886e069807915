"""A lattice model's hyperparameters as a point, and Newton's method over such points."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._foundation.errors import InputError
from jbayes._foundation.host import on_host
from jbayes._foundation.kernel import kernel
from jbayes._foundation.trees import Array
from jbayes._gaussian.model import Model
from jbayes._inference.newton import Trial, maximise
from jbayes._inference.parameters import (
    Shapes,
    Space,
    clip,
    fill,
    log_hyperprior,
    unknowns,
    values_of,
)
from jbayes._lattice.stencils import Coefficients, coefficients

# From coefficients and their changes to a log evidence, its gradient and its information.
Objective = Callable[[Coefficients, Coefficients], tuple[Any, Array, Array]]


class Found(NamedTuple):
    """The values at which a search ended, and whether they are a maximum."""

    values: list[Array]
    converged: bool


@kernel("shapes")
def _pack(spec: Model, values: list[Array], *, shapes: Shapes) -> Array:
    pairs = zip(unknowns(spec), values, shapes, strict=True)
    return Space(spec, shapes).pack([clip(node, jnp.broadcast_to(v, s)) for node, v, s in pairs])


@kernel("shapes")
def _unpack(spec: Model, point: Array, *, shapes: Shapes) -> tuple[Any, ...]:
    """The values at a point; and the coefficients and the hyperprior, with their derivatives."""
    space = Space(spec, shapes)

    def hyperprior(point: Array) -> Array:
        return log_hyperprior(spec, space.unpack(point))

    def both(point: Array) -> tuple[Coefficients, Array]:
        return coefficients(fill(spec, space.unpack(point))), jax.grad(hyperprior)(point)

    (given, slope), along = jax.linearize(both, point)
    changes, bend = jax.vmap(along)(jnp.eye(len(point)))
    return space.unpack(point), given, changes, (hyperprior(point), slope, bend)


def _starts(spec: Model, guess: Model, restarts: int) -> tuple[list[np.ndarray], Shapes]:
    """The user's starts or else the guess, then points scattered around that."""
    typical, nodes = values_of(spec, guess), unknowns(spec)
    shapes = tuple(np.shape(value) for value in typical)
    values = [v if n.initial is None else n.initial for n, v in zip(nodes, typical, strict=True)]
    if any(np.size(v) > 1 and np.shape(v) != s for v, s in zip(values, shapes, strict=True)):
        raise InputError("start comes from a lattice with other scales; leave it out.")
    first, rng = on_host(_pack, spec, values, shapes=shapes), np.random.default_rng(0)
    return [first + (k > 0) * rng.normal(size=len(first)) for k in range(restarts)], shapes


def climb(objective: Objective, spec: Model, guess: Model, restarts: int, settled: float) -> Found:
    """The best of several searches for the mode of an objective times the hyperpriors."""
    points, shapes = _starts(spec, guess, restarts)

    def trial(point: np.ndarray) -> Trial[list[Array]]:
        values, given, changes, (density, slope, bend) = on_host(
            _unpack, spec, point, shapes=shapes
        )
        value, gradient, information = jax.device_get(objective(given, changes))
        return Trial(value + density, gradient + slope, information - bend, values)

    ends = (maximise(trial, point, settled) for point in points)
    best, converged = max(ends, key=lambda end: np.nan_to_num(end[0].value, nan=-np.inf))
    return Found(best.found, converged)
