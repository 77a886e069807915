"""What every prior over weights is."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from jbayes._display.text import as_call
from jbayes._parameters.learn import arrays_of
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import Array, Module
from jbayes.basis._base import Basis, Monomial
from jbayes.basis._sites import Sites
from jbayes.prior._waves import Waves


class Prior(Module):
    """A normal distribution over the weights of a term: w = mean + Uz, with independent zⱼ.

    Only the variances of the zⱼ depend on hyperparameters, so a search rotates the statistics by
    U once. A new prior defines `log_variance` and, if it has hyperparameters, `typical`.
    """

    # Whether one such prior, given alone, spans all terms. If not, each that suits gets a copy.
    spans_terms: ClassVar[bool] = True
    # The field that scales all the variances, and the power to which it does so.
    amplitude: ClassVar[tuple[str, int] | None] = None
    # Whether `typical` depends on its roughness, so that a search should try several.
    has_shape: ClassVar[bool] = False

    def __repr__(self) -> str:
        return as_call(self)

    def objection(self, term: Basis) -> str | None:
        """Why this kind of prior makes no sense for a term, if it does not."""
        return None

    def check(self, term: Basis) -> None:
        """Refuse hyperparameters whose shapes do not suit the term."""

    @abc.abstractmethod
    def log_variance(self, term: Basis) -> Array:
        """The log variance of each zⱼ. Entries for flat directions are finite and unused."""

    def typical(self, term: Basis, extent: Array, roughness: Array) -> dict[str, Array]:
        """Starting values by field name, in the shapes in which they are learned.

        `extent` is the data's range in each column. `roughness` runs from 0, the smoothest that
        the data could show, to 1, the roughest that the basis can.
        """
        return {}

    def flat(self, term: Basis) -> np.ndarray:
        """Which zⱼ have infinite variance."""
        return np.zeros(term.size, dtype=bool)

    def null_space(self, term: Basis) -> dict[int, Monomial]:
        """The leading monomial of each flat zⱼ that may give way if another term has it too."""
        return {}

    @property
    def rotates(self) -> bool:
        """Whether U is anything but the identity."""
        return False

    def rotation(self, term: Basis) -> Sequence[Array] | None:
        """The Kronecker factors of U, or None for the identity."""
        return None

    def weight_mean(self, term: Basis) -> Array | None:
        """The mean of the weights, or None for zero."""
        return None

    @property
    def exceeds_basis(self) -> bool:
        """Whether the prior is a process of which the basis holds only a part."""
        return type(self).remainder is not Prior.remainder

    def remainder(self, term: Basis) -> Array | None:
        """The variance of detail too fine for the basis, which the fit counts as noise."""
        return None

    def restore(self, variance: Array, term: Basis, sites: Sites, low: Array, high: Array) -> Array:
        """`variance`, plus what the basis lacks beyond the data's box, from `low` to `high`."""
        return variance

    def shape(self, term: Basis) -> Basis:
        """The term, given the hyperparameters that its features depend on."""
        return term

    def shapes(self, term: Basis) -> Any:
        """The hyperparameters that the term's features depend on."""
        return None

    def waves(self, term: Basis) -> tuple[Waves | None, Waves | None]:
        """Unit processes for the remainder, and for what `restore` adds; either may be None."""
        return None, None


def require_one_per_axis(value: Any, name: str, axes: int) -> None:
    """Refuse a hyperparameter that is neither one number nor one for each axis."""
    for given in arrays_of(value):
        if given.size not in (1, axes):
            raise InputError(
                f"{name} has {given.size} values but its term has {axes} axes; "
                "give one for all, or one for each."
            )


def per_axis(values: Array) -> Array:
    """A vector of hyperparameters as users see it: a plain number if there is one axis."""
    return values[0] if len(values) == 1 else values


def along(vector: Array, axis: int, rank: int) -> Array:
    """A vector shaped to broadcast along one axis of a tensor."""
    return vector.reshape([-1 if k == axis else 1 for k in range(rank)])
