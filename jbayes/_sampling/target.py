"""The posterior of a regression's hyperparameters, as the samplers see it."""

from typing import NamedTuple

import jax
import numpy as np

from jbayes._model.model import Model
from jbayes._parameters.space import Space, fill, log_hyperprior
from jbayes._runtime.kernel import kernel
from jbayes._runtime.threads import in_threads
from jbayes._runtime.trees import Array, Module, to_numpy
from jbayes._solvers.dense import few_rows
from jbayes._solvers.dense.evidence import whitening
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.dense.one_pass import OnePass
from jbayes._solvers.dense.rereading import Rereading

# With more weights than this, a factorisation costs far more than a sampler's own bookkeeping.
_MANY_WEIGHTS = 128
# How many draws of the weights a thread makes at a time.
_CHUNK = 32


class Conditional(NamedTuple):
    """The hyperparameters at some points, and an exact draw of the weights given each."""

    values: list[Array]
    weights: Array
    noise: Array  # the variance, with any detail that is too fine for the basis


class Regression(Module):
    """Points are measured from the mode. Draws are the values of the `Learn` nodes of `space`."""

    solver: OnePass | Rereading
    space: Space
    mode: Array
    projected: few_rows.Projected | None = None  # where the rows are far fewer than the weights

    @property
    def spec(self) -> Model:
        return self.space.tree

    @property
    def is_costly(self) -> bool:
        return self.spec.basis.size > _MANY_WEIGHTS or isinstance(self.solver, Rereading)

    @property
    def normals(self) -> int:
        """How many standard normals a draw of the weights takes."""
        return self.spec.basis.size + (len(self.projected.rows) if self.projected else 0)

    def describe(self, point: Array) -> list[Array]:
        return self.space.unpack(self.mode + point)

    def log_density(self, point: Array) -> Array:
        point = self.mode + point
        held = jax.lax.stop_gradient(point)
        value, gradient, *_ = self.solver.differentiate(self.space, held)
        # The second term is zero, but carries the solver's own gradient.
        return value + gradient @ (point - held) + self.space.log_hyperprior(point)

    def fit(self, point: Array) -> DenseLatent:
        """The posterior of the weights under one draw."""
        return DenseLatent(*self.solver.condition(self.space.at(self.mode + point)))

    def draw(self, point: Array, normals: Array) -> tuple[Array, Conditional]:
        """The log density and a draw of the weights, from one factorisation."""
        values = self.describe(point)
        if self.projected and isinstance(self.solver, OnePass):
            at = whitening(model := fill(self.spec, values))
            log_evidence, weights = few_rows.draw(self.solver.problem, self.projected, at, normals)
        else:
            fit = self.fit(point)
            log_evidence, weights = fit.log_evidence, fit.mean + normals @ fit.root
            model = fit.model
        drawn = Conditional(values, weights, model.total_noise())
        return log_evidence + log_hyperprior(self.spec, values), drawn


@kernel()
def _draw(target: Regression, points: Array, normals: Array) -> tuple[Array, Conditional]:
    return jax.lax.map(lambda inputs: target.draw(*inputs), (points, normals))


def draw_weights(
    target: Regression, random: np.random.Generator, points: np.ndarray
) -> tuple[np.ndarray, Conditional]:
    """`target.draw` at each of some points."""
    step = _CHUNK if target.is_costly else 8 * _CHUNK
    starts = range(0, len(points), step)

    def run(chunk: tuple[int, np.random.Generator]) -> tuple[Array, Conditional]:
        some = points[np.minimum(chunk[0] + np.arange(step), len(points) - 1)]
        return to_numpy(_draw(target, some, chunk[1].standard_normal((step, target.normals))))

    chunks = list(zip(starts, random.spawn(len(starts)), strict=True))
    parts = [run(chunks[0]), *in_threads(run, chunks[1:], "drawing")]  # The first one compiles.
    return jax.tree.map(lambda *rows: np.concatenate(rows)[: len(points)], *parts)
