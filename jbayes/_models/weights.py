"""The distribution of the weights, in the user's basis and units."""

import jax
import jax.numpy as jnp

from jbayes._foundation.distributions import Normal
from jbayes._foundation.precision import for_caller
from jbayes._foundation.student import StudentT
from jbayes._foundation.trees import Array
from jbayes._gaussian.belief import Belief
from jbayes._gaussian.predict import Field
from jbayes._gaussian.summary import transition
from jbayes._models.centring import centre
from jbayes.basis._base import spans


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


def as_written(belief: Belief) -> Field:
    """The fitted function under the basis as the user wrote it, with no centring."""
    field, basis = Field.of(belief), centre(belief.model.basis, None)
    if (matrix := transition(basis, field.basis)) is None:
        return field
    root = field.root @ matrix.T
    return Field(basis, matrix @ field.mean, root, root.T @ root, field.unresolved)


@jax.jit(static_argnames="index")
def one_term(belief: Belief, index: int) -> Field:
    """One `+` term of the fitted function."""
    field = as_written(belief)
    term, place = list(spans(field.basis.terms))[index]
    own = belief.model.priors[index % len(belief.model.priors)]
    unresolved = field.unresolved._replace(parts=((own, term),) if own.exceeds_basis else ())
    return Field(
        term, field.mean[place], field.root[:, place], field.covariance[place, place], unresolved
    )


@jax.jit
def uncentred(belief: Belief) -> tuple[Array, Array, Array]:
    """The mean, squared scales and scale matrix of the weights of the basis as it was written."""
    field = as_written(belief)
    return field.mean, jnp.diag(field.covariance), field.covariance
