"""Starting a search from an earlier fit."""

from typing import Any, Protocol

import jax
import numpy as np

from jbayes._model.centring import centre
from jbayes._model.model import Model
from jbayes._parameters.space import starting_from, unknowns, values_of
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import Array, is_traced, namespace
from jbayes.basis._base import side_by_side


class Earlier(Protocol):
    """What a search needs of any kind of fit, to start from it."""

    @property
    def model(self) -> Model: ...

    @property
    def mean_square(self) -> Array: ...


def _warmed(unfilled: Any, earlier: Any) -> Any:
    if not unknowns(unfilled):
        return unfilled
    try:
        values = values_of(unfilled, earlier)
    except ValueError as error:
        raise InputError(
            "start comes from a different model; pass a fit with the same kinds of basis and prior."
        ) from error
    return starting_from(
        unfilled, values if is_traced(values) else jax.tree.map(np.asarray, values)
    )


def warm(spec: Model, earlier: Earlier) -> Model:
    """`spec`, with each unknown starting from the value that an earlier fit has for it."""
    # A noise that has collapsed towards zero would feel no slope to bring it back.
    noise = namespace(earlier.mean_square).maximum(earlier.model.noise, 0.1 * earlier.mean_square)
    basis, terms = spec.basis, centre(earlier.model.basis, None).terms
    if unknowns(basis):
        basis = side_by_side(
            [_warmed(new, old) for new, old in zip(basis.terms, terms, strict=False)]
            + list(basis.terms[len(terms) :])
        )
    return Model(basis, _warmed(spec.priors, earlier.model.priors), _warmed(spec.noise, noise))
