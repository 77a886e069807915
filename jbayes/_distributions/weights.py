"""Weights with a joint covariance."""

from jbayes._distributions.student import StudentT
from jbayes._distributions.symmetric import Normal
from jbayes._runtime.errors import InputError
from jbayes._runtime.precision import for_caller
from jbayes._runtime.trees import Array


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
