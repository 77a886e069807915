"""What every distribution offers."""

import abc
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import equinox as eqx
import jax
import numpy as np

from jbayes._display import describe, plots
from jbayes._display.dataset import as_dataset, attributes
from jbayes._display.given import on_places
from jbayes._display.places import Places, lay_out
from jbayes._display.text import Text
from jbayes._distributions.elementwise import common_shape
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import fetch_part, spans_processes
from jbayes._runtime.trees import Array, Module, replace


class Distribution(Module):
    """Independent views of many uncertain numbers: each method works element by element.

    Arguments broadcast against `mean`. A prediction also knows where it was made, which labels its
    plots and datasets, and puts a pandas or xarray argument in its own order.
    """

    _places: Places | None = eqx.field(default=None, kw_only=True, repr=False)

    _per_element: ClassVar[tuple[str, ...]]  # the fields that broadcast against the mean
    _shown: ClassVar[tuple[str, ...]] = ("mean", "std")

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
    def crps(self, value: Any) -> Array:
        """The continuous ranked probability score at `value`, in its units. Lower is better.

        It is E|X - value| - E|X - X'| / 2, for independent draws X and X'. A Student-t that has
        no mean scores infinity.
        """

    @abc.abstractmethod
    def quantile(self, p: Any) -> Array:
        """The value below which probability `p` lies."""

    @abc.abstractmethod
    def interval(self, mass: Any = 0.95) -> tuple[Array, Array]:
        """The ends of the shortest interval that holds probability `mass`."""

    @property
    def _discrete(self) -> bool:
        return False

    def _at(self, places: Places | None) -> Self:
        return replace(self, _places=places)

    def _given(self, value: Any, name: str) -> Any:
        """An argument in the order of the elements, if both are labelled."""
        value = on_places(self._places, self.shape, value, name)
        if shape := getattr(value, "shape", ()):
            common_shape(**{name: shape, "the distribution": self.shape})
        return value

    def _require_at_hand(self) -> None:
        # Gathering needs every process, so it would hang a program in which only one of them plots.
        if any(map(spans_processes, jax.tree.leaves(self))):
            raise InputError(
                "This result is spread over several processes. To have all of it in each, ask for "
                "it inside `with jax.enable_x64(False):`."
            )

    def _part(self, index: tuple[Any, ...]) -> Self:
        """The elements at a NumPy index. No others are read, in case they are on disk."""

        def part(field: Array) -> Array:
            if field.ndim == 0:
                return field
            whole = field if field.shape == self.shape else np.broadcast_to(field, self.shape)
            return fetch_part(whole, index)

        return replace(self, _places=None, **{k: part(getattr(self, k)) for k in self._per_element})

    def plot(
        self,
        ax: Any = None,
        *,
        mass: float = 0.95,
        at: Mapping[str, Any] | None = None,
        over: str | Sequence[str] | None = None,
        show: Any = None,
        **style: Any,
    ) -> Any:
        """Draw the distribution, and return the matplotlib axes.

        Along one column this is the mean with a band. Over two it is maps of the mean and the
        standard deviation, and over more a slice. Groups and weights get a row each, and a few
        plain elements their densities.

        Args:
            ax: The axes to draw on, or one for each panel. Left out, a new figure.
            mass: The probability inside a band or a bar.
            at: Values of coordinates to hold, such as `{"time": "2020-06-01", "output": 1}`.
            over: The one or two coordinates that go across and up.
            show: The panels of a map: any of "mean", "std", "variance" and `{title: array}`.
            style: Passed on to matplotlib, such as `color`, `label` or `cmap`.
        """
        self._require_at_hand()
        return plots.plot(self, ax, mass, at, over, show, **style)

    def summary(self) -> Text:
        """The mean, standard deviation and 95% interval of each element, or a field's range."""
        self._require_at_hand()
        return describe.summarise(self)

    def __repr__(self) -> str:
        return describe.one_line(self)

    def to_xarray(self, *, mass: float | None = None, **variables: Any) -> Any:
        """An `xarray.Dataset` of "mean", "std" and "variance", with the coordinates of the places.

        Args:
            mass: Adds "lower" and "upper", the ends of the interval that holds this probability.
            variables: Further arrays of the same shape, such as `chance=prediction.sf(0)`.
        """
        self._require_at_hand()
        layout = lay_out(self._places, self.shape)
        found = {
            "mean": (self.mean, attributes(layout, "mean")),
            "std": (self.std, attributes(layout, "standard deviation")),
            "variance": (self.variance, attributes(layout, "variance", 2)),
        }
        if mass is not None:
            for name, end in zip(("lower", "upper"), self.interval(mass), strict=True):
                found[name] = end, attributes(layout, f"{name} end of the {100 * mass:g}% interval")
        for name, values in variables.items():
            found[name] = on_places(self._places, self.shape, values, name), {}
        return as_dataset(layout, self.shape, found)
