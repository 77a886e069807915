"""Automatic relevance determination."""

from typing import Any, ClassVar

import equinox as eqx

from jbayes._parameters.learn import arrays_of, as_hyperparameter, is_learned
from jbayes._runtime.backend import xp
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_float, require, with_labels_of
from jbayes._runtime.trees import Array
from jbayes.basis._base import Basis
from jbayes.prior._base import Prior


class ARD(Prior):
    """Independent weights of mean 0, each with a precision of its own.

    Learning sends the precision of a feature that does not help to infinity, which prunes it: its
    weight is then exactly zero.

    Args:
        precision: One for all weights, or one for each; infinity is allowed. Left out, one for
            each is learned.
    """

    amplitude: ClassVar[tuple[str, int]] = ("precision", -1)

    precision: Any
    # During a search, 1 for each feature in the model and 0 for each that is pruned.
    kept: Array | None = eqx.field(repr=False)

    def __init__(self, precision: Any = None) -> None:
        if precision is None or is_learned(precision) or hasattr(precision, "log_prob"):
            self.precision = as_hyperparameter(precision, "precision", rank=1)
        else:
            self.precision = with_labels_of(precision, as_float(precision, "precision"))
            require(self.precision > 0, "precision must be positive.")
        self.kept = None

    def check(self, term: Basis) -> None:
        for given in arrays_of(self.precision):
            if given.shape not in ((), (term.size,)):
                raise InputError(
                    f"The ARD prior's precision has shape {given.shape}, but it covers {term.size} "
                    "weights; give one for all, or one for each."
                )

    def log_variance(self, term: Basis) -> Array:
        found = xp.broadcast_to(-xp.log(self.precision), (term.size,))
        return found if self.kept is None else xp.where(self.kept > 0, found, -xp.inf)

    def typical(self, term: Basis, extent: Array, roughness: Array) -> dict[str, Array]:
        return {"precision": xp.ones(term.size)}
