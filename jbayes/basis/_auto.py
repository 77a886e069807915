"""The placeholder for a surface that `fit` sizes from the data."""

from collections.abc import Hashable
from typing import Any, ClassVar, NoReturn

import equinox as eqx

from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_finite, require
from jbayes._runtime.trees import Array, replace
from jbayes._tables.columns import Columns, as_selection
from jbayes.basis._base import Basis


class Auto(Basis):
    """A function of 1 to 50 columns whose form `fit` learns from the data.

    Left to itself it is a Gaussian process that may be rough, turned or seasonal,
    and whose scale and noise may vary. `post.summary()` says what was found.

    Under a `Matern` prior it is one stationary process on a basis that sizes itself: a product of
    `Sine` bases for up to 3 columns, and a `Linear` trend plus a `Kernel` basis for more. Under a
    `Markov` prior it is a `Lattice`. `post.basis` is then the result.

    Args:
        columns: Positions or names. Left out, every column.
        bounds: The region to model, as (low, high) or one such pair for each column. Left out,
            the data's range. Give it to extrapolate far, or to add rows from further out later.
        sphere: The two of its columns that are longitude and latitude, in that order and in
            degrees. Distances are then those on a globe. Longitudes may follow any convention.
    """

    default_prior: ClassVar[str] = "Matern"

    columns: tuple[Hashable, ...] | None = eqx.field(static=True)
    bounds: Array | None
    sphere: tuple[Hashable, ...] | None = eqx.field(static=True)
    indices: tuple[int, ...] = eqx.field(static=True, repr=False)
    on_sphere: tuple[int, ...] = eqx.field(static=True, repr=False)  # the positions of `sphere`
    # Whether a fit holds the term's process at its rows, so that the term has no weights.
    at_rows: bool = eqx.field(static=True, repr=False)

    def __init__(self, columns: Any = None, bounds: Any = None, *, sphere: Any = None) -> None:
        self.columns, self.indices, self.at_rows = as_selection(columns), (), False
        self.sphere, self.on_sphere = as_selection(sphere), ()
        if self.sphere is not None and len(self.sphere) != 2:
            raise InputError(f"sphere is {sphere!r}; name two columns, as in ('lon', 'lat').")
        if bounds is not None:
            bounds = as_finite(bounds, "bounds", rank=2)
            if bounds.shape[-1:] != (2,):
                raise InputError(f"bounds has shape {bounds.shape}; give (low, high) pairs.")
            bounds = bounds.reshape(-1, 2)
            require(bounds[:, 0] < bounds[:, 1], "Each pair in bounds must have low below high.")
        self.bounds = bounds

    @property
    def size(self) -> int:
        return 0 if self.at_rows else _unsized()

    @property
    def reads(self) -> tuple[int, ...]:
        return self.indices

    def named_columns(self) -> list[Hashable]:
        return [*super().named_columns(), *(self.sphere or ())]

    def bind(self, columns: Columns, position: int = 0) -> Basis:
        indices = columns.select(self.columns)
        if len(set(indices)) < len(indices):
            raise InputError(f"Auto has a column twice in {self.columns}; name each once.")
        if self.bounds is not None and len(self.bounds) not in (1, len(indices)):
            raise InputError(
                f"bounds has {len(self.bounds)} pairs but Auto reads {len(indices)} columns; "
                "give one (low, high) pair for each."
            )
        sphere = self.sphere and columns.select(self.sphere)
        if sphere and len(set(sphere) & set(indices)) < 2:
            raise InputError(
                f"sphere is {self.sphere}, but those are not two of Auto's columns, "
                f"{list(map(columns.key, indices))}. Name its longitude and its latitude."
            )
        return replace(self, indices=indices, on_sphere=sphere or (), at_rows=False)

    def features(self, X: Array) -> Array:
        _unsized()


def has_auto(basis: Basis) -> bool:
    """Whether some term is yet to be sized."""
    return any(isinstance(term, Auto) for term in basis.terms)


def _unsized() -> NoReturn:
    raise InputError(
        "Auto has no features of its own, and can only be a whole term of a sum. Use an explicit "
        "basis here, such as post.basis from a fit to some of the rows with "
        "prior=jb.prior.Matern()."
    )
