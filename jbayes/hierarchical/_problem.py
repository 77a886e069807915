"""An evidence with unknown hyperparameters, as the optimiser and the sampler see it."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jbayes._foundation.precision import EPSILON
from jbayes._foundation.trees import Array
from jbayes._inference.lbfgs import minimise
from jbayes.hierarchical._unknowns import Unknown

Values = dict[str, Any]

# The search stops when it expects to gain less than this in log evidence.
_SETTLED = 1e-13
# Stands in for an infinite number of prior observations, and is as good to rounding error.
CERTAIN = 1e30


class Evidence(eqx.Module):
    """The statistics of grouped data, padded to one of a few sizes."""

    @abc.abstractmethod
    def log_evidence(self, values: Values) -> Array:
        """log p(data | hyperparameters), with every group's effect integrated out."""

    def describe(self, values: Values) -> Values:
        """The hyperparameters, with whatever else about the population results will need."""
        return values


def _is_unknown(leaf: Any) -> bool:
    return isinstance(leaf, Unknown)


def unknowns(spec: Any) -> list[Unknown]:
    return list(filter(_is_unknown, jax.tree.leaves(spec, is_leaf=_is_unknown)))


class Problem(eqx.Module):
    """An evidence, and its hyperparameters by name: each fixed, or an `Unknown`."""

    evidence: Evidence
    spec: Values

    @property
    def information(self) -> np.ndarray:
        """A guess at the curvature of the log density in each coordinate."""
        return np.array([x for n in unknowns(self.spec) for x in [n.information] * n.size], float)

    def read(self, point: Array, *, settle: bool = False) -> tuple[Values, Array]:
        """The hyperparameters at `point`, and the log density of their hyperprior."""
        start, log_prior = 0, jnp.zeros(())

        def value_of(node: Any) -> Any:
            nonlocal start, log_prior
            if not _is_unknown(node):
                return node
            u, start = point[start : start + node.size], start + node.size
            value, term = node.read(node.settle(u) if settle else u)
            log_prior += term
            return value

        return jax.tree.map(value_of, self.spec, is_leaf=_is_unknown), log_prior

    def log_density(self, point: Array) -> Array:
        values, log_prior = self.read(point)
        return self.evidence.log_evidence(values) + log_prior

    def describe(self, point: Array) -> Values:
        return self.evidence.describe(self.read(point)[0])


class Optimum(NamedTuple):
    held: Values  # the hyperparameters, in the form that a `Problem` takes
    described: Values
    log_evidence: Array
    converged: Array


@jax.jit
def maximise(problem: Problem, information: Array) -> Optimum:
    """The hyperparameters that maximise the evidence, times any hyperpriors."""
    point, converged = jnp.zeros(len(information)), jnp.ones((), bool)

    def objective(point: Array) -> tuple[Array, Array, Array]:
        value, gradient = jax.value_and_grad(problem.log_density)(point)
        return -value, -gradient, jnp.diag(information)

    if len(point):
        rounding = 1e-9 + 1e4 * EPSILON * information.sum()
        minimum = minimise(objective, point, tolerance=_SETTLED, rounding=rounding)
        point, converged = minimum.point, minimum.converged
    values = problem.read(point, settle=True)[0]
    evidence = problem.evidence.log_evidence(values)
    described = problem.evidence.describe(values)
    return Optimum(values, described, evidence, converged & jnp.isfinite(evidence))


def pad(size: int, fill: float, array: np.ndarray) -> np.ndarray:
    """`array` with its last axis filled out to `size`."""
    padded = np.full((*array.shape[:-1], size), float(fill))
    padded[..., : array.shape[-1]] = array
    return padded
