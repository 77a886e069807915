"""An evidence with unknown hyperparameters, as the optimiser and the sampler see it."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._inference.search import maximise
from jbayes._model.protocols import Derivatives
from jbayes._runtime.kernel import Mode, kernel
from jbayes._runtime.padding import bucket
from jbayes._runtime.precision import EPSILON
from jbayes._runtime.trees import Array, Module, to_numpy
from jbayes.hierarchical._unknowns import Unknown, has_hyperprior

Values = dict[str, Any]

# The search stops when it expects to gain less than this in log evidence.
_TOLERANCE = 1e-16
# With up to this many statistics, optimising a kernel takes far longer than it saves.
_FEW_NUMBERS = 1 << 13
# Stands in for an infinite number of prior observations, and is as good to rounding error.
CERTAIN = 1e30
# The trapezoid rule in t, at 1e-6 sinh t rough standard errors from a mode. It resolves any width
# from far below one to far above, and so heavy tails and a kink at the mode too.
_NODES = np.arange(-120, 121) / 5


class Evidence(Module):
    """The statistics of grouped data, padded to one of a few sizes."""

    @property
    def mode(self) -> Mode:
        """How to compile a search, which takes only a few dozen steps."""
        return "quick" if sum(map(np.size, jax.tree.leaves(self))) <= _FEW_NUMBERS else "optimised"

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


class Problem(Module):
    """An evidence, and its hyperparameters by name: each fixed, or an `Unknown`."""

    evidence: Evidence
    spec: Values

    @property
    def information(self) -> np.ndarray:
        """A guess at the curvature of the log density in each coordinate."""
        return np.array([x for n in unknowns(self.spec) for x in [n.information] * n.size], float)

    def _pieces(self, point: Array) -> list[tuple[Unknown, Array]]:
        nodes = unknowns(self.spec)
        ends = np.cumsum([node.size for node in nodes], dtype=int)
        return [(node, point[end - node.size : end]) for node, end in zip(nodes, ends, strict=True)]

    def read(self, point: Array) -> tuple[Values, Array]:
        """The hyperparameters at `point`, and the log density of their hyperprior."""
        found = [node.read(u) for node, u in self._pieces(point)]
        remaining = (value for value, _ in found)
        values = jax.tree.map(
            lambda x: next(remaining) if _is_unknown(x) else x, self.spec, is_leaf=_is_unknown
        )
        return values, sum((term for _, term in found), start=jnp.zeros(()))

    def settle(self, point: Array) -> Array:
        """`point`, moved onto any boundary that is near."""
        return jnp.concatenate([point[:0], *(node.settle(u) for node, u in self._pieces(point))])

    def log_density(self, point: Array) -> Array:
        values, log_prior = self.read(point)
        return self.evidence.log_evidence(values) + log_prior

    def describe(self, point: Array) -> Values:
        return self.evidence.describe(self.read(point)[0])

    def moments_of_mean(self, mode: Array) -> tuple[Array, Array]:
        """The posterior mean and variance of "mean", with the other hyperparameters at `mode`."""
        values, unknown = self.read(mode)[0], self.spec["mean"]
        centre = next(u for node, u in self._pieces(mode) if node is unknown)

        def at(step: Array) -> tuple[Array, Array]:
            mean, log_prior = unknown.read(centre + step)
            log_evidence = self.evidence.log_evidence(values | {"mean": mean})
            return mean - values["mean"], log_evidence + log_prior

        gaps, heights = jax.lax.map(at, 1e-6 * np.sinh(_NODES) / jnp.sqrt(unknown.information))
        # Far out, a bounded value rounds onto its bound or overflows.
        valid = jnp.isfinite(gaps**2 + heights)
        weights = jax.nn.softmax(heights + np.log(np.cosh(_NODES)), where=valid)
        gaps = jnp.where(valid, gaps, 0)
        shift = weights @ gaps
        return values["mean"] + shift, weights @ (gaps - shift) ** 2


class Optimum(NamedTuple):
    held: Values  # the hyperparameters, in the form that a `Problem` takes
    described: Values
    log_evidence: Array
    log_density: Array  # with the hyperpriors
    converged: Array


@kernel()
def _evaluate(problem: Problem, point: Array) -> tuple[Array, Optimum, Array]:
    """The gradient; the result, were the search to end here; and `point`, settled.

    One kernel gives all three, so that a fit compiles only once.
    """

    def log_density(point: Array) -> tuple[Array, Optimum]:
        values, log_prior = problem.read(point)
        found, described = problem.evidence.log_evidence(values), problem.evidence.describe(values)
        total = found + log_prior
        return total, Optimum(values, described, found, total, jnp.isfinite(total))

    gradient, at = jax.grad(log_density, has_aux=True)(point)
    return gradient, at, problem.settle(point)


class _LogDensity(Module):
    """A problem as the search sees it."""

    problem: Problem
    information: Array

    def evaluate(self, point: Array) -> tuple[Array, Optimum, Array]:
        return _evaluate.using(self.problem.evidence.mode)(self.problem, point)

    def __call__(self, point: Array) -> Derivatives:
        gradient, at, _ = self.evaluate(point)
        return Derivatives(at.log_density, gradient, self.information)


@kernel()
def _with_mean_integrated(problem: Problem, mode: Array) -> Values:
    mean, doubt = problem.moments_of_mean(mode)
    return problem.evidence.describe(problem.read(mode)[0] | {"mean": mean}) | {"doubt": doubt}


def optimise(problem: Problem) -> Optimum:
    """The hyperparameters that maximise the evidence, times any hyperpriors."""
    objective = _LogDensity(jax.device_put(problem), problem.information)
    point: Array = np.zeros(len(objective.information))
    converged, rounding = True, 1e-9 + 1e4 * EPSILON * float(objective.information.sum())
    if len(point):
        point, _, converged = maximise(objective, point[None], _TOLERANCE, rounding=rounding)
    _, best, settled = to_numpy(objective.evaluate(point))
    if (settled != point).any():
        other = to_numpy(objective.evaluate(settled)[1])
        # Exact observations that agree make the evidence grow without limit towards a boundary.
        converged |= bool(other.log_density > best.log_density + 1)
        if other.log_density >= best.log_density - rounding:
            point, best = settled, other
    if has_hyperprior(problem.spec.get("mean")):
        described = _with_mean_integrated.using(problem.evidence.mode)(problem, point)
        best = best._replace(described=to_numpy(described))
    return best._replace(converged=np.asarray(best.converged & converged))


def room_for(count: int) -> int:
    """The padded length of `count` items: one of a few, so that new data seldom compiles."""
    return bucket(count, 1 << 62)


def pad(size: int, fill: float, array: Array) -> np.ndarray:
    """`array` with its last axis filled out to `size`."""
    padded = np.full((*array.shape[:-1], size), float(fill))
    padded[..., : array.shape[-1]] = array
    return padded
