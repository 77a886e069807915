"""A lattice model's hyperparameters as a point, and Newton's method over such points."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._inference.newton import Trial, maximise
from jbayes._model.model import Model
from jbayes._parameters.space import (
    Shapes,
    Space,
    clip,
    fill,
    log_hyperprior,
    unknowns,
    values_of,
)
from jbayes._runtime.errors import InputError
from jbayes._runtime.host import on_host
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array
from jbayes._solvers.lattice.stencils import Coefficients, coefficients

# From coefficients and their changes to a log evidence, its gradient and its information, and then
# perhaps what was found on the way.
Objective = Callable[[Coefficients, Coefficients], tuple[Any, ...]]


class Found(NamedTuple):
    """A point, the model that it stands for, and whatever else the objective found there."""

    point: np.ndarray
    model: Model
    given: Coefficients
    log_hyperprior: float
    rest: Any = None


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


class Landscape(NamedTuple):
    """A model with unknowns, the shapes of their values, and the point from which to search."""

    spec: Model
    shapes: Shapes
    start: np.ndarray

    @classmethod
    def of(cls, spec: Model, guess: Model) -> "Landscape":
        """The start is the user's, or else the guess."""
        pairs = list(zip(unknowns(spec), values_of(spec, guess), strict=True))
        shapes = tuple(np.shape(typical) for _, typical in pairs)
        values = [typical if node.initial is None else node.initial for node, typical in pairs]
        if any(np.size(v) > 1 and np.shape(v) != s for v, s in zip(values, shapes, strict=True)):
            raise InputError("start comes from a lattice with other scales; leave it out.")
        return cls(spec, shapes, on_host(_pack, spec, values, shapes=shapes))

    def trial(self, objective: Objective, point: np.ndarray) -> Trial[Found]:
        """An objective plus the log hyperprior."""
        values, given, changes, (density, slope, bend) = on_host(
            _unpack, self.spec, point, shapes=self.shapes
        )
        results = objective(given, changes)
        value, gradient, information = jax.device_get(results[:3])
        found = Found(point, fill(self.spec, values), given, float(density), *results[3:])
        return Trial(value + density, gradient + slope, information - bend, found)

    def climb(
        self, objective: Objective, restarts: int, settled: float
    ) -> tuple[Trial[Found], bool]:
        """The best of some searches, from the start and around it; and whether it converged."""
        rng, trial = np.random.default_rng(0), functools.partial(self.trial, objective)
        points = (self.start + (k > 0) * rng.normal(size=len(self.start)) for k in range(restarts))
        ends = (maximise(trial, point, settled) for point in points)
        return max(ends, key=lambda end: np.nan_to_num(end[0].value, nan=-np.inf))
