"""The weights, and each term's function, in the user's basis and units."""

from jbayes._model.centring import centre
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array
from jbayes._solvers.dense.deflation import as_matrix
from jbayes._solvers.dense.predict import Field
from jbayes._solvers.dense.summary import transition
from jbayes.basis._base import spans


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
    assert field.covariance is not None
    term, place = list(spans(field.basis.terms))[index]
    root, covariance = as_matrix(field.root)[:, place], field.covariance[place, place]
    return Field(term, field.mean[place], root, covariance, field.unresolved)


@kernel("index", mode="numpy")
def written_term(field: Field, *, index: int) -> Field:
    return term_of(as_written(field), index)


@kernel(mode="numpy")
def written_weights(field: Field) -> tuple[Array, Array, Array]:
    """The mean, squared scales and scale matrix of the weights, in memory of their own."""
    field = as_written(field).formed()
    assert field.covariance is not None
    return field.mean.copy(), field.covariance.diagonal().copy(), field.covariance.copy()
