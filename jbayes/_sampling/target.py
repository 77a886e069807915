"""The posterior of a regression's hyperparameters, as the sampler sees it."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from jbayes._model.centring import centre
from jbayes._model.model import Model
from jbayes._models import revisit
from jbayes._models.revisit import Data
from jbayes._parameters.learn import is_learned
from jbayes._parameters.space import Space, clip, fill, log_hyperprior, unknowns, values_of
from jbayes._runtime.placement import fetch_small
from jbayes._runtime.trees import Array, Module
from jbayes._solvers.dense import evidence
from jbayes._solvers.dense.belief import Belief, centre_splines, condition
from jbayes._solvers.dense.evidence import Problem, Reduced
from jbayes._solvers.dense.summary import Summary, transition
from jbayes.basis._base import Basis, side_by_side

# A first guess at the posterior standard deviation of the logarithm of a prior's hyperparameter.
_SPREAD = 0.25


def _as_written(basis: Basis, weights: Array) -> Array:
    change = transition(centre(basis, None), basis)
    return weights if change is None else change @ weights


class Regression(Module):
    """Points are measured from the mode. Draws are the values of the `Learn` nodes of `spec`."""

    spec: Model
    mode: list[Array]
    exact: bool = eqx.field(static=True)

    @property
    def space(self) -> Space:
        return Space(self.spec, tuple(value.shape for value in self.mode))

    def describe(self, point: Array) -> list[Array]:
        return self.space.unpack(self.space.pack(self.mode) + point) if self.mode else []

    @abc.abstractmethod
    def log_density(self, point: Array) -> Array: ...

    @abc.abstractmethod
    def belief(self, values: list[Array]) -> Belief:
        """The posterior of the weights under one draw."""

    @abc.abstractmethod
    def weights(self, values: list[Array], normal: Array) -> Array:
        """A draw of the weights, in the user's basis."""


class OnePass(Regression):
    """A model whose statistics depend on no unknown, so that a step never sees a row."""

    summary: Summary
    problem: Problem
    reduced: Reduced

    def log_density(self, point: Array) -> Array:
        values = self.describe(point)
        log_scale, log_noise = evidence.whitening(fill(self.spec, values))
        held = jax.lax.stop_gradient((log_scale, log_noise))
        slope = evidence.slope(self.problem, self.reduced, self.spec, *held, exact=self.exact)
        # These terms are zero, but carry the closed-form gradient.
        alive = jnp.isfinite(held[0])
        tangent = jnp.where(alive, log_scale - jnp.where(alive, held[0], 0), 0)
        change = slope.by_log_scale @ tangent + slope.by_log_noise * (log_noise - held[1])
        return slope.value + change + log_hyperprior(self.spec, values)

    def belief(self, values: list[Array]) -> Belief:
        return condition(self.summary, self.problem, fill(self.spec, values), exact=self.exact)

    def weights(self, values: list[Array], normal: Array) -> Array:
        model = fill(self.spec, values)
        log_scale, log_noise = evidence.whitening(model)
        lower = evidence.cholesky(self.problem, model, log_scale, exact=self.exact)
        right = lower[-1, :-1] + jnp.exp(log_noise / 2) * normal
        whitened = solve_triangular(lower[:-1, :-1], right, lower=True, trans="T")
        centred = self.problem.anchor + model.rotate(jnp.exp(log_scale) * whitened, back=True)
        return _as_written(model.basis, *centre_splines(self.summary, model, centred))


class Rereading(Regression):
    """A model with unknowns in its basis, or beside known errors. Each step rereads the rows."""

    data: Data

    def log_density(self, point: Array) -> Array:
        point, fixed = self.space.pack(self.mode) + point, (self.data, self.spec)
        return revisit.log_posterior(self.space.shapes, self.exact, point, fixed)

    def belief(self, values: list[Array]) -> Belief:
        summary, model = revisit.observe(self.data, fill(self.spec, values), root=self.exact)
        return condition(summary, evidence.pose(summary, model), model, exact=self.exact)

    def weights(self, values: list[Array], normal: Array) -> Array:
        belief = self.belief(values)
        return _as_written(belief.model.basis, belief.mean + normal @ belief.root)


def _at_mode(spec: Model, mode: Model) -> list[Array]:
    return list(map(clip, unknowns(spec), values_of(spec, mode)))


@jax.jit(static_argnames="exact")
def one_pass(summary: Summary, spec: Model, mode: Model, *, exact: bool) -> tuple[OnePass, Array]:
    """The target around a mode, and a guess at the posterior spread of each coordinate."""
    spec = spec._replace(basis=mode.basis)
    problem, values = evidence.pose(summary, spec), _at_mode(spec, mode)
    spread = jnp.full(sum(value.size for value in values), _SPREAD)
    if is_learned(spec.noise):
        spread = spread.at[-1].min(jnp.sqrt(2 / summary.count))
    return OnePass(spec, values, exact, summary, problem, evidence.reduce(problem, spec)), spread


@jax.jit(static_argnames="exact")
def _rereading(data: Data, spec: Model, mode: Belief, *, exact: bool) -> tuple[Rereading, Array]:
    bare = mode.model._replace(basis=_unshaped(spec, mode.model))
    target = Rereading(spec, _at_mode(spec, bare), exact, data)
    curvature = revisit.guess_curvature(data, target.space, target.space.pack(target.mode), mode)
    return target, jnp.minimum(curvature**-0.5, _SPREAD)


def _unshaped(spec: Model, mode: Model) -> Basis:
    """The basis at the mode, less what a prior lent it, so that it has the structure of `spec`."""
    terms = zip(spec.basis.terms, mode.basis.terms, strict=True)
    return side_by_side([found if unknowns(given) else given for given, found in terms])


def rereading(data: Data, spec: Model, mode: Belief, *, exact: bool) -> tuple[Rereading, Array]:
    """As `one_pass`. Rows of no weight pad the data to one of a few lengths."""
    rows, errors = fetch_small((data.rows.listed(), data.std_error))
    size = max(revisit.padded_length(len(rows.y)), len(rows.y))
    data = Data(rows, errors, np.asarray(data.offset)).padded(size)
    return _rereading(data, spec, mode._replace(summary=None), exact=exact)
