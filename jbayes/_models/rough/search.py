"""The search for a lattice model's hyperparameters."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._foundation.errors import InputError, SingularError
from jbayes._foundation.host import on_host
from jbayes._foundation.kernel import kernel
from jbayes._foundation.progress import progress_bar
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
from jbayes._lattice.evidence import Evidence, compile_ahead, evidence
from jbayes._lattice.local import Design
from jbayes._lattice.rows import Data
from jbayes._lattice.stencils import Coefficients, coefficients

# The gain in log evidence that is not worth a step: for each row, and at least and at most.
_SETTLED, _LEAST_SETTLED, _MOST_SETTLED = 3e-5, 0.02, 3.0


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
    if not nodes:
        return [np.zeros(0)], shapes
    values = [v if n.initial is None else n.initial for n, v in zip(nodes, typical, strict=True)]
    if any(np.size(v) > 1 and np.shape(v) != s for v, s in zip(values, shapes, strict=True)):
        raise InputError("start comes from a lattice with other scales; leave it out.")
    first, rng = on_host(_pack, spec, values, shapes=shapes), np.random.default_rng(0)
    return [first + (k > 0) * rng.normal(size=len(first)) for k in range(restarts)], shapes


def search(
    spec: Model, guess: Model, design: Design, data: Data, restarts: int
) -> tuple[Model, Evidence, bool]:
    """The model at the best hyperparameters found, its evidence, and whether that is a maximum."""
    points, shapes = _starts(spec, guess, restarts)
    compile_ahead(design, data)

    def objective(point: np.ndarray) -> Trial[tuple[Model, Evidence]]:
        values, given, changes, (density, slope, bend) = on_host(
            _unpack, spec, point, shapes=shapes
        )
        at = evidence(design, data, given, changes)
        bar.set_postfix_str(f"log evidence {at.value:,.1f}", refresh=False)
        bar.update()
        found = fill(spec, values), at
        return Trial(at.value + density, at.gradient + slope, at.information - bend, found)

    settled = float(np.clip(_SETTLED * len(data.y), _LEAST_SETTLED, _MOST_SETTLED))
    task = f"fitting {design.lattice.size:,} functions"
    with progress_bar(task, unit="step", mininterval=0) as bar:
        ends = (maximise(objective, point, settled) for point in points)
        best, converged = max(ends, key=lambda end: np.nan_to_num(end[0].value, nan=-np.inf))
    if not best.is_finite:
        raise SingularError(
            "The evidence is not finite; check the scale of the prior and the noise, and that no "
            "lengthscale is thousands of times its mesh's spacing."
        )
    return *best.found, converged
