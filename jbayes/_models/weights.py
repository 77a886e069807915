"""The distribution of the weights, in the user's basis and units."""

import jax
import jax.numpy as jnp

from jbayes._foundation.distributions import Normal
from jbayes._foundation.precision import for_caller
from jbayes._foundation.student import StudentT
from jbayes._foundation.trees import Array
from jbayes._gaussian.belief import Belief
from jbayes._gaussian.summary import transition
from jbayes._models.estimate import centre


class NormalWeights(Normal):
    """Jointly normal weights. The methods of a distribution describe each weight alone."""

    _joint: Array

    @property
    def covariance(self) -> Array:
        """The (M, M) covariance of the weights."""
        return for_caller(self._joint)


class StudentWeights(StudentT):
    """Jointly Student-t weights. The methods of a distribution describe each weight alone."""

    _joint: Array

    @property
    def covariance(self) -> Array:
        """The (M, M) covariance of the weights, which is infinite unless df > 2."""
        return self._widen(self._joint)


@jax.jit
def uncentred(belief: Belief) -> tuple[Array, Array, Array]:
    """The mean, squared scales and scale matrix of the weights of the basis as it was written."""
    matrix = transition(centre(belief.model.basis, None), belief.model.basis)
    if matrix is None:
        return belief.mean, jnp.diag(belief.covariance), belief.covariance
    root = belief.root @ matrix.T
    return matrix @ belief.mean, (root**2).sum(axis=0), root.T @ root
