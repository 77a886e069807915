"""Derivatives of an optimum with respect to what was held fixed."""

from typing import Any

import jax
import jax.numpy as jnp

from jbayes._inference.objective import Objective
from jbayes._runtime.trees import Array


def _log_posterior(point: Array, objective: Objective) -> Array:
    solver: Any = objective.evidence
    evidence = solver.condition(objective.space.at(point)).log_evidence
    return evidence + objective.space.log_hyperprior(point)


@jax.custom_jvp
def stationary(point: Array, objective: Objective) -> Array:
    """`point`, known to be stationary, as a function of the data and the model in `objective`.

    JAX must be able to differentiate the solver's `condition`.
    """
    return point


@stationary.defjvp
def _stationary_jvp(primals: Any, tangents: Any) -> Any:
    # The gradient stays zero: the implicit function theorem. Where the evidence has levelled
    # off the Hessian is singular, and the point may as well stay put.
    point, objective = stationary(*primals), primals[1]
    gradient = jax.grad(_log_posterior)
    _, push = jax.jvp(lambda objective: gradient(point, objective), (objective,), (tangents[1],))
    return point, -jnp.linalg.pinv(jax.jacfwd(gradient)(point, objective), rtol=1e-14) @ push
