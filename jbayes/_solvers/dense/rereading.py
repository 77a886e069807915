"""The solver for statistics that depend on the unknowns, so that each step rereads the rows.

That happens when known errors sit beside an unknown noise, when a likelihood reweights the rows,
and when a basis has something to learn. Only the last needs automatic differentiation, which runs
back through the chunked pass in memory that does not grow with the rows.
"""

import math
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._model.protocols import Derivatives, RowMoments
from jbayes._parameters.space import Space, unknowns
from jbayes._runtime.backend import xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.mesh import local
from jbayes._runtime.padding import bucket
from jbayes._runtime.shards import place, worth_sharing
from jbayes._runtime.trees import Array, Module, in_trace, is_traced, replace
from jbayes._solvers.dense import evidence
from jbayes._solvers.dense.evidence import NoiseTerms, whitening
from jbayes._solvers.dense.gather import gather
from jbayes._solvers.dense.latent import DenseLatent, total_noise
from jbayes._solvers.dense.one_pass import OnePass
from jbayes._solvers.dense.posterior import DensePosterior
from jbayes._solvers.dense.summary import observing

# The information about a basis's parameters is judged on about this many rows.
_PROBED_ROWS = 256
# It is estimated from this many random probes.
_PROBES = 8
# The least information that is assumed about any coordinate, which keeps first steps moderate.
_LEAST_INFORMATION = 0.5


def _shapes_basis(spec: Model) -> bool:
    return bool(unknowns((spec.basis, [prior.shapes(term) for prior, term, _ in spec.parts])))


def _learns_noise(spec: Model) -> bool:
    """Whether the noise, or the detail that is counted as noise, depends on any unknown."""
    return bool(unknowns([spec.noise, *(prior for prior in spec.priors if prior.has_shape)]))


def needs_rows(spec: Model, has_errors: bool) -> bool:
    """Whether the statistics depend on any unknown."""
    return _shapes_basis(spec) or (has_errors and _learns_noise(spec))


def needs_autodiff(spec: Model) -> bool:
    """Whether the gradient of the evidence has no closed form."""
    return _shapes_basis(spec) or spec.has_kernel


def beside_errors(rows: Rows, model: Model, offset: Array) -> Model:
    """A shaped model whose noise is known in full, as it must be before known errors add to it."""
    if rows.error_variance is None or not model.has_kernel:
        return model
    return observing(model, gather(rows, model.basis, offset, root=False))


def noise_of(rows: Rows, model: Model) -> Array | None:
    """The variance that the rows' known errors add to, under a model from `beside_errors`."""
    return None if rows.error_variance is None else total_noise(model)


def padded_length(rows: int) -> int:
    """A power of two or, since every step pays for the padding, a quarter of one less."""
    size = bucket(rows, 1 << 16)
    return max(3 * size // 4 if 256 < rows <= 3 * size // 4 else size, rows)


def ready_for_autodiff(rows: Rows) -> Rows:
    """The rows as one kernel takes them: shared among any devices, or padded to a few lengths."""
    rows = rows.listed()
    if not in_trace() and (mesh := worth_sharing(len(rows.y), rows.X, rows.y)):
        rows = Rows(place(rows.counts, 0, mesh, 0), *place(rows[1:], 0, mesh))
    elif not is_traced(rows):
        rows = rows.padded(padded_length(len(rows.y)))
    return rows._replace(counts=rows.counts.astype(float))


@kernel(mode="numpy")
def _noise_terms(counts: Array, y: Array, errors: Array, at: RowMoments) -> NoiseTerms:
    """By the log of a row's variance s, the slope is count · ((r² + var f) / s - 1) / 2."""
    absent = xp.isnan(y)
    counts, variance = xp.where(absent, 0, counts.astype(float)), at.noise + errors
    squares = xp.where(absent, 0, y.astype(float) - at.mean) ** 2 + at.variance
    share = xp.where(absent, 0, at.noise / variance)
    gradient = 0.5 * counts @ (share * xp.where(absent, 0, squares / variance - 1))
    return NoiseTerms(gradient, xp.sqrt(counts @ share**2 / counts.sum()))


class Rereading(Module):
    """Rows, which are summarised afresh for each model."""

    rows: Rows
    offset: Array  # a central value of y
    exact: bool = eqx.field(static=True)  # as for `OnePass`
    # The diagonal of the information, from `guess_information`, where it has no closed form.
    information: Array | None = None

    def gather(self, rows: Rows) -> Self:
        return replace(self, rows=rows)

    def _one_pass(self, model: Model, noise: object) -> tuple[OnePass, Model]:
        """The statistics under a model, and that model shaped and fitted to them."""
        rows, offset = self.rows, self.offset
        model = beside_errors(rows, model.shaped(), offset)
        summary = gather(rows, model.basis, offset, root=self.exact, noise=noise_of(rows, model))
        model = observing(model, summary)
        return OnePass.of(summary, model._replace(noise=noise), exact=self.exact), model

    def condition(self, model: Model) -> DenseLatent:
        solver, model = self._one_pass(model, model.noise)
        return DenseLatent(*solver.condition(model))

    def differentiate(self, space: Space, point: Array) -> Derivatives:
        if self.information is not None:
            return Derivatives(*local(_by_autodiff(self, space, point)), self.information)
        solver, model = self._one_pass(space.at(point), space.tree.noise)
        at, changes = space.linearise(whitening, point)
        factor, noise = solver.factor(at.log_scale), None
        if self.rows.error_variance is not None and _learns_noise(space.tree):
            moments = DenseLatent(*solver.using(at, factor, model)).at_rows(self.rows, exact=False)
            noise = _noise_terms(self.rows.counts, self.rows.y, self.rows.error_variance, moments)
        found = evidence.derivatives(solver.problem, factor, at.log_noise, changes, local(noise))
        return Derivatives(*found)


@kernel()
def _by_autodiff(solver: Rereading, space: Space, point: Array) -> tuple[Array, Array]:
    def log_evidence(point: Array) -> Array:
        one_pass, model = solver._one_pass(space.at(point), space.tree.noise)
        return one_pass.condition(model).log_evidence

    return jax.value_and_grad(log_evidence)(point)


@kernel()
def _gauss_newton(space: Space, point: Array, X: Array, weights: Array) -> Array:
    """The mean over the rows of X of the squared derivative of the fitted function."""

    def fitted(point: Array) -> Array:
        return weights @ space.at(point).shaped().basis.features(X.astype(float))

    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(X)))
    (probed,) = jax.vmap(jax.vjp(fitted, point)[1])(jnp.asarray(signs))
    return (probed**2).mean(axis=0) / len(X)


def guess_information(rows: Rows, space: Space, point: Array, pilot: DensePosterior) -> Array:
    """A diagonal guess: Gauss-Newton for the basis, and degrees of freedom for the rest."""
    spec, count, size = space.tree, xp.asarray(pilot.summary.rows), xp.asarray(pilot.effective_size)
    groups = (spec.basis, 0.0), (spec.priors, size / 4), (spec.noise, count / 2)
    per_node = [value for part, value in groups for _ in unknowns(part)]
    lengths = map(math.prod, space.shapes)
    known = xp.concatenate([xp.full(n, c / n) for c, n in zip(per_node, lengths, strict=True)])
    if unknowns(spec.basis):
        X = local(rows.X[:: 1 + len(rows.y) // _PROBED_ROWS])
        probed = _gauss_newton.using("quick")(space, point, X, pilot.mean)
        known = known + xp.asarray(probed) * count / xp.asarray(pilot.mean_square)
    return known + _LEAST_INFORMATION
