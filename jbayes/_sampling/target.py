"""The posterior of a regression's hyperparameters, as the sampler sees it."""

import abc

import jax
import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.centring import centre
from jbayes._model.model import Model
from jbayes._parameters.learn import is_learned
from jbayes._parameters.space import Space, clip, fill, log_hyperprior, unknowns, values_of
from jbayes._runtime.placement import fetch_small
from jbayes._runtime.trees import Array, Module
from jbayes._solvers.dense import rereading
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.dense.one_pass import OnePass
from jbayes._solvers.dense.rereading import Rereading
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

    @property
    def space(self) -> Space:
        return Space(self.spec, tuple(value.shape for value in self.mode))

    def describe(self, point: Array) -> list[Array]:
        return self.space.unpack(self.space.pack(self.mode) + point) if self.mode else []

    @abc.abstractmethod
    def log_density(self, point: Array) -> Array: ...

    @abc.abstractmethod
    def fit(self, values: list[Array]) -> DenseLatent:
        """The posterior of the weights under one draw."""

    def weights(self, values: list[Array], normal: Array) -> Array:
        """A draw of the weights, in the user's basis."""
        fit = self.fit(values)
        return _as_written(fit.model.basis, fit.mean + normal @ fit.root)


class FromStatistics(Regression):
    """A model whose statistics depend on no unknown, so that a step never sees a row."""

    solver: OnePass

    def log_density(self, point: Array) -> Array:
        def evidence(point: Array) -> tuple[Array, Array]:
            return self.solver.differentiate(self.space, point)[:2]

        point = self.space.pack(self.mode) + point
        held = jax.lax.stop_gradient(point)
        value, gradient = evidence(held)
        # The second term is zero, but carries the closed-form gradient.
        return value + gradient @ (point - held) + self.space.log_hyperprior(point)

    def fit(self, values: list[Array]) -> DenseLatent:
        return DenseLatent(*self.solver.condition(fill(self.spec, values)))


class FromRows(Regression):
    """A model with unknowns in its basis, or beside known errors. Each step rereads the rows."""

    solver: Rereading

    def log_density(self, point: Array) -> Array:
        values = self.describe(point)
        return self.fit(values).log_evidence + log_hyperprior(self.spec, values)

    def fit(self, values: list[Array]) -> DenseLatent:
        return self.solver.condition(fill(self.spec, values))


def _at_mode(spec: Model, mode: Model) -> list[Array]:
    return list(map(clip, unknowns(spec), values_of(spec, mode)))


def from_statistics(
    summary: Summary, spec: Model, mode: Model, *, exact: bool
) -> tuple[Regression, Array]:
    """The target around a mode, and a guess at the posterior spread of each coordinate."""
    spec = spec._replace(basis=mode.basis)
    values = _at_mode(spec, mode)
    spread = np.full(sum(value.size for value in values), _SPREAD)
    if is_learned(spec.noise):
        spread[-1] = min(_SPREAD, np.sqrt(2 / float(summary.rows)))
    return FromStatistics(spec, values, OnePass.of(summary, spec, exact=exact)), spread


def _unshaped(spec: Model, mode: Model) -> Basis:
    """The basis at the mode, less what a prior lent it, so that it has the structure of `spec`."""
    terms = zip(spec.basis.terms, mode.basis.terms, strict=True)
    return side_by_side([found if unknowns(given) else given for given, found in terms])


def from_rows(
    rows: Rows, offset: Array, spec: Model, mode: DenseLatent, *, exact: bool
) -> tuple[Regression, Array]:
    """As `from_statistics`. Rows that count for nothing pad the data to one of a few lengths."""
    rows = fetch_small(rows.listed()).padded(rereading.padded_length(len(rows.y)))
    values = _at_mode(spec, mode.model._replace(basis=_unshaped(spec, mode.model)))
    target = FromRows(spec, values, Rereading(rows, np.asarray(offset), exact))
    information = rereading.guess_information(rows, target.space, target.space.pack(values), mode)
    return target, np.minimum(information**-0.5, _SPREAD)
