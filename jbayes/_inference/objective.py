"""The log posterior of the hyperparameters, which every search maximises."""

from typing import Any, NamedTuple

import jax

from jbayes._model.protocols import Derivatives, Evidence
from jbayes._parameters.space import STEP, Space, around, suits_differences, unknowns
from jbayes._runtime.backend import xp
from jbayes._runtime.host import on_host
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, Module


@kernel()
def _hyperprior(space: Space, point: Array) -> tuple[Array, Array, Array]:
    """The log density, its gradient, and minus its second derivatives."""
    # Each value has a hyperprior of its own, so the Hessian is diagonal and one product gives it.
    with_gradient = jax.value_and_grad(space.log_hyperprior)
    (value, gradient), (_, second) = jax.jvp(with_gradient, (point,), (xp.ones_like(point),))
    return value, gradient, xp.maximum(-second, 0)


def _hyperprior_on_host(space: Space, point: Array) -> tuple[Array, Array, Array]:
    if not suits_differences(point):
        return on_host(_hyperprior, space, point)
    value, ahead, behind = around(space.log_hyperprior, point)
    return value, (ahead - behind) / (2 * STEP), (2 * value - ahead - behind).clip(0) / STEP**2


class Objective(Module):
    """The log evidence plus the log hyperprior, as a function of an unconstrained vector."""

    evidence: Evidence
    space: Space

    def __call__(self, point: Array) -> Derivatives:
        found = self.evidence.differentiate(self.space, point)
        if not self.space.has_hyperpriors:
            return found
        # Without the rest of the model, one compilation serves every basis.
        alone = Space(unknowns(self.space.tree), self.space.shapes)
        value, gradient, curvature = _hyperprior_on_host(alone, point)
        own, slope, information = map(xp.asarray, found[:3])
        curvature = curvature if information.ndim == 1 else xp.diag(curvature)
        return Derivatives(own + value, slope + gradient, information + curvature, found.condition)


class Optimum(NamedTuple):
    """Where a search ended."""

    point: Array
    at: Derivatives  # the objective there
    converged: Any
