"""The distribution of the weights, in the user's basis and units."""

import jax
import numpy as np

from jbayes._distributions.student import StudentT
from jbayes._distributions.symmetric import Normal
from jbayes._model.centring import centre
from jbayes._runtime.errors import InputError
from jbayes._runtime.precision import for_caller
from jbayes._runtime.trees import Array
from jbayes._solvers.dense.belief import Belief
from jbayes._solvers.dense.deflation import as_matrix
from jbayes._solvers.dense.predict import Field
from jbayes._solvers.dense.summary import transition
from jbayes.basis._base import spans


class NormalWeights(Normal):
    """Jointly normal weights. The methods of a distribution describe each weight alone."""

    _joint: Array | None

    @property
    def covariance(self) -> Array:
        """The (M, M) covariance of the weights."""
        if self._joint is None:
            raise InputError(
                "The covariance of a Lattice's weights is never formed. Use post.covariance at "
                "some points, post.average, or post.draw."
            )
        return for_caller(self._joint)


class StudentWeights(StudentT):
    """Jointly Student-t weights. The methods of a distribution describe each weight alone."""

    _joint: Array

    @property
    def covariance(self) -> Array:
        """The (M, M) covariance of the weights, which is infinite unless df > 2."""
        return self._widen(self._joint)


def as_written(field: Field) -> Field:
    """A function under its basis as the user wrote it, with no centring."""
    basis = centre(field.basis, None)
    if (matrix := transition(basis, field.basis)) is None:
        return field
    root = as_matrix(field.root) @ matrix.T
    return Field(basis, matrix @ field.mean, root, root.T @ root, field.unresolved)


def term_of(field: Field, index: int) -> Field:
    """One `+` term of a function, with the unresolved part of the whole."""
    field = field.formed()
    term, place = list(spans(field.basis.terms))[index]
    mean, root, covariance = field.mean[place], field.root[:, place], field.covariance[place, place]
    return Field(term, mean, root, covariance, field.unresolved)


def _is_as_written(field: Field) -> bool:
    """Whether a field is on the host, and needs no change of coordinates."""
    return isinstance(field.mean, np.ndarray) and centre(field.basis, None) is field.basis


@jax.jit(static_argnames="index")
def _written_term(field: Field, index: int) -> Field:
    return term_of(as_written(field), index)


def one_term(belief: Belief, index: int) -> Field:
    """One `+` term of the fitted function."""
    field = Field.of(belief)
    field = (term_of if _is_as_written(field) else _written_term)(field, index)
    own = belief.model.priors[index % len(belief.model.priors)]
    parts = ((own, field.basis),) if own.exceeds_basis else ()
    return field._replace(unresolved=field.unresolved._replace(parts=parts))


def _weights(field: Field) -> tuple[Array, Array, Array]:
    joint = field.root.squared() if field.covariance is None else field.covariance.copy()
    return field.mean.copy(), joint.diagonal().copy(), joint


@jax.jit
def _recentred(field: Field) -> tuple[Array, Array, Array]:
    return _weights(as_written(field))


def uncentred(belief: Belief) -> tuple[Array, Array, Array]:
    """The mean, squared scales and scale matrix of the weights of the basis as it was written."""
    field = Field.of(belief)
    return _weights(field) if _is_as_written(field) else _recentred(field)
