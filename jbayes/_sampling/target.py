"""The posterior of a regression's hyperparameters, as the sampler sees it."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jbayes._foundation.trees import Array
from jbayes._gaussian import evidence
from jbayes._gaussian.belief import Belief, condition
from jbayes._gaussian.evidence import Problem, Reduced
from jbayes._gaussian.model import Model
from jbayes._gaussian.ray import energies
from jbayes._gaussian.summary import Summary, transition
from jbayes._inference.parameters import Space, clip, fill, log_hyperprior, unknowns, values_of
from jbayes._models.estimate import centre
from jbayes._sampling import defaults


class Regression(eqx.Module):
    """Points are measured from the mode. Draws are the values of the `Learn` nodes of `spec`."""

    summary: Summary
    problem: Problem
    reduced: Reduced
    spec: Model
    mode: list[Array]
    exact: bool = eqx.field(static=True)

    def describe(self, point: Array) -> list[Array]:
        if not self.mode:
            return []
        space = Space(self.spec, tuple(value.shape for value in self.mode))
        return space.unpack(space.pack(self.mode) + point)

    def log_density(self, point: Array) -> Array:
        values = self.describe(point)
        log_scale, log_noise = evidence.whitening(fill(self.spec, values))
        held = jax.lax.stop_gradient((log_scale, log_noise))
        slope = evidence.slope(self.problem, self.reduced, self.spec, *held, exact=self.exact)
        # These terms are zero, but carry the closed-form gradient.
        proper = self.spec.directions()[1]
        tangent = jnp.where(proper, log_scale - jnp.where(proper, held[0], 0), 0)
        change = slope.by_log_scale @ tangent + slope.by_log_noise * (log_noise - held[1])
        return slope.value + change + log_hyperprior(self.spec, values)

    def weights(self, values: list[Array], normal: Array) -> Array:
        """A draw of the weights, in the user's basis, with no inverse formed."""
        model = fill(self.spec, values)
        log_scale, log_noise = evidence.whitening(model)
        lower = evidence.cholesky(self.problem, model, log_scale, exact=self.exact)
        right = lower[-1, :-1] + jnp.exp(log_noise / 2) * normal
        whitened = solve_triangular(lower[:-1, :-1], right, lower=True, trans="T")
        centred = self.problem.anchor + model.rotate(jnp.exp(log_scale) * whitened, back=True)
        change = transition(centre(model.basis, None), model.basis)
        return centred if change is None else change @ centred

    def belief(self, values: list[Array]) -> Belief:
        """The posterior of the weights under one draw."""
        return condition(self.summary, self.problem, fill(self.spec, values), exact=self.exact)


@jax.jit
def with_hyperpriors(summary: Summary, spec: Model) -> Model:
    """`spec`, with a default hyperprior wherever it has none."""
    problem, proper = evidence.pose(summary, spec), spec.directions()[1]
    energy = (energies(evidence.reduce(problem, spec)) + problem.floor) / summary.count
    each = jnp.zeros(len(proper)).at[proper.nonzero()].set(energy[:-1])
    priors = defaults.for_priors(spec, each, summary.high - summary.low, energy[-1])
    return spec._replace(
        priors=priors, noise=defaults.or_default(spec.noise, defaults.for_noise(energy[-1]))
    )


@jax.jit(static_argnames="exact")
def around(summary: Summary, spec: Model, mode: Model, *, exact: bool) -> Regression:
    """The target, given the model at the mode."""
    problem = evidence.pose(summary, spec)
    values = list(map(clip, unknowns(spec), values_of(spec, mode)))
    return Regression(summary, problem, evidence.reduce(problem, spec), spec, values, exact)
