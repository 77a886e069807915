"""Searches in which the statistics depend on the unknowns, so that each step rereads the rows.

That happens when a basis has something to learn, and when known errors sit beside unknown noise.
The gradient runs back through the chunked pass, in memory that does not grow with the rows.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._inference.implicit import stationary
from jbayes._inference.lbfgs import Minimum, best_of, minimise
from jbayes._model.model import Model
from jbayes._models import pruning, start
from jbayes._models.solve import LEAST_CURVATURE, Effort, log_evidence
from jbayes._parameters.learn import current
from jbayes._parameters.space import (
    Shapes,
    Space,
    clip,
    fill,
    log_hyperprior,
    unknowns,
    values_of,
)
from jbayes._runtime.kernel import kernel
from jbayes._runtime.mesh import local
from jbayes._runtime.padding import bucket, padded, weighted_rows
from jbayes._runtime.precision import TOLERANCE
from jbayes._runtime.shards import place, worth_sharing
from jbayes._runtime.trees import Array, in_trace, is_traced
from jbayes._solvers.dense import evidence
from jbayes._solvers.dense.belief import Belief
from jbayes._solvers.dense.gather import gather
from jbayes._solvers.dense.rows import Errors, Rows
from jbayes._solvers.dense.summary import Summary
from jbayes.basis._kernel import Kernel

# The curvature along a basis's parameters is judged on this many rows, by so many random probes.
_PROBED_ROWS, _PROBES = 256, 8


class Data(NamedTuple):
    """What a pass needs besides the model."""

    rows: Rows
    std_error: Array | None
    offset: Array

    def padded(self, size: int) -> "Data":
        """With rows of no weight added, so that a few lengths serve all data."""
        (weight, X, y), errors = self.rows, self.std_error
        rows = Rows(padded(weight, 0, size, 0), padded(X, 0, size), padded(y, 0, size))
        return Data(rows, None if errors is None else padded(errors, 0, size), self.offset)


def needs_rows(spec: Model, has_errors: bool) -> bool:
    """Whether the statistics depend on any unknown."""
    shaping = [prior.shapes(term) for prior, term, _ in spec.parts]
    noises = (
        [spec.noise, *(prior for prior in spec.priors if prior.has_shape)] if has_errors else []
    )
    return bool(unknowns((spec.basis, shaping, noises)))


@kernel()
def _shaped(model: Model) -> Model:
    return model.shaped()


@kernel()
def total_noise(model: Model) -> Array:
    return model.total_noise()


def shaped(model: Model) -> Model:
    """`model.shaped()`, compiled, and free where there is nothing to do."""
    return _shaped(model) if any(isinstance(t, Kernel) for t in model.basis.terms) else model


def summarise(data: Data, model: Model, *, root: bool) -> Summary:
    """The statistics under a shaped model. With errors, its noise and remainder must be known."""
    errors = None
    if data.std_error is not None:
        if any(isinstance(term, Kernel) for term in model.basis.terms):
            plain = gather(data.rows, model.basis, data.offset, root=False)
            model = model.observing(plain.gram, plain.totals.mass)
        errors = Errors(data.std_error, total_noise(model))
    return gather(data.rows, model.basis, data.offset, root=root, errors=errors)


def observe(data: Data, model: Model, *, root: bool) -> tuple[Summary, Model]:
    """The statistics under a model with no unknowns, and that model shaped and fitted to them."""
    model = model.shaped()
    summary = summarise(data, model, root=root)
    return summary, model.observing(summary.gram, summary.totals.mass)


def log_posterior(shapes: Shapes, exact: bool, point: Array, fixed: tuple[Data, Model]) -> Array:
    data, spec = fixed
    values = Space(spec, shapes).unpack(point)
    summary, model = observe(data, fill(spec, values), root=exact)
    problem = evidence.pose(summary, model._replace(noise=spec.noise))
    return log_evidence(problem, model, exact=exact) + log_hyperprior(spec, values)


def guess_curvature(data: Data, space: Space, point: Array, pilot: Belief) -> Array:
    """A diagonal guess at the Hessian: Gauss-Newton for the basis, and counts for the rest."""
    spec, count = space.tree, data.rows.weight.sum()
    per_node = [0.0] * len(unknowns(spec.basis)) + [pilot.effective_size / 4] * len(
        unknowns(spec.priors)
    )
    per_node += [count / 2] * len(unknowns(spec.noise))
    known = jnp.concatenate(
        [
            jnp.full(shape, c / math.prod(shape)).ravel()
            for c, shape in zip(per_node, space.shapes, strict=True)
        ]
    )
    if not unknowns(spec.basis):
        return known + LEAST_CURVATURE
    X = data.rows.X[:: 1 + len(data.rows.y) // _PROBED_ROWS].astype(float)

    def mean(point: Array) -> Array:
        return pilot.mean @ fill(spec, space.unpack(point)).shaped().basis.features(X)

    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(X)))
    (probed,) = jax.vmap(jax.vjp(mean, point)[1])(signs)
    return known + LEAST_CURVATURE + (probed**2).mean(axis=0) * count / (len(X) * pilot.mean_square)


@kernel("effort")
def _climb(
    data: Data, spec: Model, first: Model, pilot: Belief, settled: Array, *, effort: Effort
) -> tuple[Model, Array]:
    frozen, plain, first, pilot = jax.lax.stop_gradient((data, spec, first, pilot))
    values = [clip(n, v) for n, v in zip(unknowns(plain), values_of(plain, first), strict=True)]
    space = Space(plain, tuple(value.shape for value in values))
    objective = functools.partial(log_posterior, space.shapes, effort.exact)
    curvature = guess_curvature(frozen, space, space.pack(values), pilot)

    def with_slope(point: Array) -> tuple[Array, Array, Array]:
        value, gradient = jax.value_and_grad(objective)(point, (frozen, plain))
        return -value, -gradient, curvature

    def search(point: Array) -> Minimum:
        rounding = 0.1 * TOLERANCE * frozen.rows.weight.sum()
        return minimise(with_slope, point, tolerance=settled, rounding=rounding, diagonal=True)

    starts = start.restarted(plain, [value[None] for value in values], effort.restarts or 1)
    minimum = best_of(search, jax.vmap(space.pack)(starts), together=True)
    point = stationary(objective, minimum.point, (data, spec))
    return fill(spec, Space(spec, space.shapes).unpack(point)), minimum.converged


@kernel()
def pilot_model(spec: Model, extent: Array) -> Model:
    """`spec` with whatever shapes the basis held at its start."""
    guess = start.typical(spec, extent, jnp.array(0.4))
    return spec.with_kernels_of(guess)._replace(basis=current(spec.basis))


def padded_length(rows: int) -> int:
    """A power of two or, since every step pays for the padding, a quarter of one less."""
    size = bucket(rows, 1 << 16)
    return 3 * size // 4 if 256 < rows <= 3 * size // 4 else size


def climb(
    data: Data, spec: Model, pilot: Belief, settled: float, effort: Effort
) -> tuple[Model, Array]:
    """Learn all the unknowns of `spec`, starting from a pilot fit. Also says if that converged."""
    (weight, X, y), errors = data.rows.listed(), data.std_error
    if not in_trace() and (mesh := worth_sharing(len(y), X, y)):
        weight, (X, y, errors) = place(weight, 0, mesh, 0), place((X, y, errors), 0, mesh)
    elif not is_traced(data) and (size := padded_length(len(y))) > len(y):
        # Padding to a few lengths, with rows of no weight, spares compilations.
        weight, X, y = weighted_rows((weight, X, y), 0, size)
        errors = None if errors is None else padded(errors, 0, size)
    data = Data(Rows(weight.astype(float), X, y), errors, data.offset)
    assert pilot.summary is not None
    first = pruning.revived(pilot.model, pilot.summary.magnitude)._replace(
        basis=current(spec.basis),
        noise=pilot.model.noise if start.needs_start(spec.noise) else current(spec.noise),
    )
    return local(_climb(data, spec, first, pilot._replace(summary=None), settled, effort=effort))
