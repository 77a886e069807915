"""Empirical Bayes: from statistics and a model with unknowns to a posterior."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jbayes._inference.implicit import stationary
from jbayes._inference.lbfgs import Minimum, best_of, minimise
from jbayes._model.model import Model
from jbayes._models import pruning, start
from jbayes._parameters.space import Shapes, Space, fill, log_hyperprior, unknowns, values_of
from jbayes._runtime.kernel import kernel
from jbayes._runtime.precision import TOLERANCE
from jbayes._runtime.trees import Array
from jbayes._solvers.dense import evidence, wide
from jbayes._solvers.dense.belief import Belief, condition
from jbayes._solvers.dense.evidence import Problem, Reduced
from jbayes._solvers.dense.summary import Summary
from jbayes.prior._spectral import sines

# The least curvature assumed in any logarithm, which keeps first steps moderate.
LEAST_CURVATURE = 0.5
# With more unknowns than this, only the diagonal of the curvature is worth its cost.
_MANY = 32
# Up to this size a search is so cheap that every start gets one.
_CHEAP_SEARCH = 100
# Up to this size it can afford a few steps to tell a plateau from a peak.
_CHEAP_PROBE = 1100
# How often pruning may alternate with the gradient search, and the gain at which each rests.
_PRUNING_ROUNDS, _PRUNING_GAIN = 20, 1e-7
# A scan of the Gram matrix can miss an optimum if features differ this much in squared length.
_GRADED = 1e9


class Effort(NamedTuple):
    """How a search is run. Each choice is compiled separately."""

    exact: bool = False  # factor the root, and not the Gram matrix
    restarts: int | None = None  # None leaves the number of starts to the size of the problem


def _with_slope(
    problem: Problem, reduced: Reduced, space: Space, exact: bool, point: Array
) -> tuple[Array, Array, Array]:
    """The negative log posterior, its gradient, and a guess at its Hessian."""

    def pieces(point: Array) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        values = space.unpack(point)
        found = (*evidence.whitening(fill(space.tree, values)), log_hyperprior(space.tree, values))
        return found, found

    (d_scale, d_noise, d_prior), (*logs, log_prior) = jax.jacfwd(pieces, has_aux=True)(point)
    slope = evidence.slope(problem, reduced, space.tree, *logs, exact=exact)
    gradient = slope.by_log_scale @ d_scale + slope.by_log_noise * d_noise + d_prior
    # The Fisher information, as it would be if the weights were independent a posteriori.
    weight = slope.leverage**2 / jnp.maximum(slope.leverage.max(), 0.1)
    weight = 0.5 * jnp.append(weight, jnp.maximum(problem.freedom - slope.leverage.sum(), 1))
    change = jnp.concatenate([2 * d_scale + d_noise[None, :], d_noise[None, :]])
    if len(point) > _MANY:
        curvature = weight @ change**2 + 0.01 * LEAST_CURVATURE
    else:
        curvature = change.T @ (weight[:, None] * change) + LEAST_CURVATURE * jnp.eye(len(point))
    return -(slope.value + log_prior), -gradient, curvature


def log_evidence(problem: Problem, model: Model, *, exact: bool) -> Array:
    """The log evidence, in a form that JAX can differentiate to any order."""
    log_scale, log_noise = evidence.whitening(model)
    lower = evidence.cholesky(problem, model, log_scale, exact=exact)
    return evidence.log_evidence(problem, model, lower, log_noise)


def _log_posterior(
    shapes: Shapes, exact: bool, point: Array, fixed: tuple[Problem, Model]
) -> Array:
    problem, spec = fixed
    values = Space(spec, shapes).unpack(point)
    return log_evidence(problem, fill(spec, values), exact=exact) + log_hyperprior(spec, values)


class _Climb(NamedTuple):
    """A search over one problem. Nothing here is differentiated."""

    problem: Problem
    reduced: Reduced
    settled: Array
    exact: bool

    @property
    def size(self) -> int:
        """The side of the matrix that a step factors."""
        return len(self.reduced.gram if self.reduced.root is None else self.reduced.root)

    def from_point(self, space: Space, point: Array, *, probe: bool = False) -> Minimum:
        return minimise(
            functools.partial(_with_slope, self.problem, self.reduced, space, self.exact),
            point,
            tolerance=self.settled,
            rounding=0.1 * TOLERANCE * self.problem.freedom,
            diagonal=len(point) > _MANY,
            probe=probe,
        )

    def with_pruning(self, space: Space, point: Array) -> tuple[Minimum, Model]:
        """Alternate the coordinate search, which prunes, with the gradient search over the rest."""
        spec = space.tree
        climb = self._replace(settled=jnp.maximum(self.settled, 100 * _PRUNING_GAIN))

        def once(state: tuple[Minimum, Model, Array]) -> tuple[Minimum, Model, Array]:
            model, rested = pruning.reselect(self.problem, spec, state[1], jnp.array(_PRUNING_GAIN))
            chosen = Space(pruning.with_selection(spec, model), space.shapes)
            found = climb.from_point(chosen, space.pack(values_of(chosen.tree, model)))
            # If the gradient search moved, another feature may now be worth a change.
            done = (rested & (found.evaluations == 1)) | (
                found.value > state[0].value - _PRUNING_GAIN
            )
            return (
                found,
                fill(chosen.tree, space.unpack(found.point)),
                jnp.where(done, -1, state[2] - 1),
            )

        first = Minimum(point, jnp.array(jnp.inf), jnp.array(False), jnp.zeros((), jnp.int32))
        model = pruning.first_selection(spec, fill(spec, space.unpack(point)))
        found, model, left = jax.lax.while_loop(
            lambda s: s[2] > 0, once, (first, model, jnp.array(_PRUNING_ROUNDS))
        )
        return found._replace(converged=found.converged & (left < 0)), model


def _starts(climb: _Climb, spec: Model, extent: Array, restarts: int | None) -> tuple[Space, Array]:
    """The space of the unknowns, and the points in it to search from."""
    trials = start.count_trials(spec, climb.size)
    keep = restarts or (trials if climb.size <= _CHEAP_SEARCH else 1)
    values = start.starting_values(climb.problem, climb.reduced, spec, extent, trials, keep)
    space = Space(spec, tuple(value.shape[1:] for value in values))
    return space, jax.vmap(space.pack)(start.restarted(spec, values, restarts or len(values[0])))


def _search(
    problem: Problem, spec: Model, extent: Array, settled: Array, effort: Effort
) -> tuple[Model, Array]:
    frozen, plain, extent = jax.lax.stop_gradient((problem, spec, extent))
    is_wide = problem.root is not None and 1.5 * len(problem.root) < spec.basis.size
    source = frozen if effort.exact or is_wide else frozen._replace(root=None)
    climb = _Climb(frozen, evidence.reduce(source, plain), settled, effort.exact)
    space, points = _starts(climb, plain, extent, effort.restarts)
    if any(map(pruning.prunes, spec.priors)):
        prune = functools.partial(climb.with_pruning, space)
        found, models = jax.lax.map(prune, points[: effort.restarts or 1])
        minimum, model = jax.tree.map(lambda a: a[jnp.nanargmin(found.value)], (found, models))
        spec = pruning.with_selection(spec, model)
    else:
        # A start that no scan chose may lie on a plateau.
        probe = climb.size <= _CHEAP_PROBE and not all(map(start.needs_start, unknowns(spec)))
        search = functools.partial(climb.from_point, space, probe=probe)
        minimum = best_of(search, points, together=bool(effort.restarts))
    objective = functools.partial(_log_posterior, space.shapes, effort.exact)
    point = stationary(objective, minimum.point, (problem, spec))
    learned = fill(spec, Space(spec, space.shapes).unpack(point))
    return pruning.without_selection(learned), minimum.converged


def _in_boxes(summary: Summary, spec: Model) -> Array:
    """Whether the data lies where each process is defined. Outside a trace, it has been checked."""
    boxes = [sine for prior, term, _ in spec.parts if prior.has_shape for sine in sines(term)]
    inside = [(s.low <= summary.low[s.index]) & (summary.high[s.index] <= s.high) for s in boxes]
    return functools.reduce(jnp.logical_and, inside, jnp.array(True))


@kernel("effort")
def solve(summary: Summary, spec: Model, settled: Array, *, effort: Effort) -> tuple[Belief, Array]:
    """Learn the unknowns of `spec`, whose basis is that of `summary`, and condition on the data.

    Also says whether the features are so uneven in length that only the root is safe to scan.
    """
    spec = spec.observing(summary.gram, summary.totals.mass)
    problem = evidence.pose(summary, spec)
    model, converged, determined, graded = spec, _in_boxes(summary, spec), True, jnp.array(False)
    if unknowns(spec):
        model, found = _search(problem, spec, summary.high - summary.low, settled, effort)
        converged = converged & found
        determined = problem.freedom > 0
        lengths = problem.magnitude[:-1]
        graded = lengths.max() > _GRADED * jnp.where(lengths > 0, lengths, jnp.inf).min()
    if summary.gram is None:
        belief = wide.condition(summary, problem, model)
    else:
        belief = condition(summary, problem, model, exact=effort.exact)
    determined = belief.determined & determined
    return belief._replace(determined=determined, converged=converged & determined), graded
