"""The solver for statistics that depend on no unknown, so that a search never sees a row."""

import functools

import equinox as eqx

from jbayes._model.model import Model
from jbayes._model.protocols import Derivatives
from jbayes._parameters.space import Space
from jbayes._runtime.trees import Array, Module, in_trace
from jbayes._solvers.dense import evidence, few_rows, posterior
from jbayes._solvers.dense.evidence import ByWeights, Problem, Reduced, Whitening, whitening
from jbayes._solvers.dense.few_rows import ByRows
from jbayes._solvers.dense.posterior import DensePosterior
from jbayes._solvers.dense.summary import Summary

# With this many weights for each row, the covariance of the rows is the cheaper to factorise.
_WEIGHTS_PER_ROW = 1.5


class OnePass(Module):
    """Sufficient statistics, posed for one kind of prior."""

    summary: Summary
    problem: Problem
    # Whether to factorise the root by QR, which is slower than Cholesky and loses half the digits.
    exact: bool = eqx.field(static=True)

    @classmethod
    def of(cls, summary: Summary, spec: Model, *, exact: bool = False) -> "OnePass":
        return cls(summary, evidence.pose(summary, spec), exact)

    @property
    def has_few_rows(self) -> bool:
        root, weights = self.problem.root, len(self.problem.anchor)
        return self.problem.gram is None or (
            root is not None and _WEIGHTS_PER_ROW * len(root) < weights
        )

    @property
    def size(self) -> int:
        """The side of the matrix that a step of a search factorises."""
        root = self.problem.root
        return len(root) if root is not None and self.has_few_rows else len(self.problem.proper) + 1

    def reduced(self) -> Reduced:
        return evidence.reduce(self.problem, by_root=self.exact or self.has_few_rows)

    def factor(self, log_scale: Array) -> ByWeights | ByRows:
        """The cheaper of the two factorisations."""
        factorise = few_rows.by_rows if self.has_few_rows else evidence.by_weights
        return factorise(self.problem, log_scale, exact=self.exact)

    def differentiate(self, space: Space, point: Array) -> Derivatives:
        at, changes = space.linearise(whitening, point)
        factor = self.factor(at.log_scale)
        found = evidence.derivatives(self.problem, factor, at.log_noise, changes)
        return Derivatives(
            *found, None if in_trace() else functools.partial(self.using, at, factor)
        )

    def using(
        self, at: Whitening, factor: ByWeights | ByRows | None, model: Model
    ) -> DensePosterior:
        """`condition`, from the whitening of the model and perhaps a factorisation made there."""
        if self.problem.gram is None:
            factor = factor or self.factor(at.log_scale)
            assert isinstance(factor, ByRows)
            return few_rows.condition(self.summary, self.problem, model, at, factor)
        if not isinstance(factor, ByWeights):
            factor = evidence.by_weights(self.problem, at.log_scale, exact=self.exact)
        return posterior.condition(self.summary, self.problem, model, at, factor)

    def condition(self, model: Model) -> DensePosterior:
        """The posterior, for a model whose hyperparameters are all numbers."""
        return self.using(whitening(model), None, model)
