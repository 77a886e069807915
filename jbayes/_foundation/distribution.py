"""What every distribution offers."""

import abc
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx

from jbayes._foundation.display.dataset import as_dataset, attributes
from jbayes._foundation.display.places import Places, lay_out
from jbayes._foundation.trees import Array, Module, replace


class Distribution(Module):
    """Independent views of many uncertain numbers: each method works element by element.

    Arguments broadcast against `mean`. A prediction also knows where it was made, which labels its
    plots and datasets.
    """

    _places: Places | None = eqx.field(default=None, kw_only=True, repr=False)

    if TYPE_CHECKING:  # It is a field of some families, and a property of the others.

        @property
        def mean(self) -> Array: ...

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of `mean`."""

    @property
    @abc.abstractmethod
    def variance(self) -> Array:
        """The variance of each element."""

    @property
    def std(self) -> Array:
        """The standard deviation of each element."""
        return self.variance**0.5

    @abc.abstractmethod
    def cdf(self, value: Any) -> Array:
        """The probability of `value` or less."""

    @abc.abstractmethod
    def sf(self, value: Any) -> Array:
        """The probability of exceeding `value`, accurate far into the tail."""

    @abc.abstractmethod
    def log_prob(self, value: Any) -> Array:
        """The log density at `value`."""

    @abc.abstractmethod
    def quantile(self, p: Any) -> Array:
        """The value below which probability `p` lies."""

    @abc.abstractmethod
    def interval(self, mass: Any = 0.95) -> tuple[Array, Array]:
        """The ends of the shortest interval that holds probability `mass`."""

    def _at(self, places: Places | None) -> Self:
        return replace(self, _places=places)

    def to_xarray(self, *, mass: float | None = None, **variables: Any) -> Any:
        """An `xarray.Dataset` of "mean", "std" and "variance", with the coordinates of the places.

        Args:
            mass: Adds "lower" and "upper", the ends of the interval that holds this probability.
            variables: Further arrays of the same shape, such as `chance=prediction.sf(0)`.
        """
        layout = lay_out(self._places, self.shape)
        found = {
            "mean": (self.mean, attributes(layout, "mean")),
            "std": (self.std, attributes(layout, "standard deviation")),
            "variance": (self.variance, attributes(layout, "variance", 2)),
        }
        if mass is not None:
            for name, end in zip(("lower", "upper"), self.interval(mass), strict=True):
                found[name] = end, attributes(layout, f"{name} end of the {100 * mass:g}% interval")
        return as_dataset(layout, self.shape, found | {k: (v, {}) for k, v in variables.items()})
