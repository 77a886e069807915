"""What each kind of hierarchical model must provide."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from jbayes._display.given import on_places
from jbayes._display.places import Legend, Places, labelled
from jbayes._distributions.components import Components, pool_moments
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import Array, is_traced, replace
from jbayes._tables.alignment import RowLabels, row_labels
from jbayes.hierarchical._labels import Labels, read_labels
from jbayes.hierarchical._problem import Evidence, Optimum, Problem, Values, optimise

# Draws of the effects are made this many numbers at a time, which stay in the cache.
_CHUNK = 1 << 17


class Query(NamedTuple):
    """Where to predict. Each array has an entry, or a row, for each element of the result."""

    shape: tuple[int, ...]
    codes: np.ndarray
    inputs: Any  # standard errors, numbers of trials or points, as the model needs
    noisy: bool
    places: Places | None = None


def require_concrete(*data: Any) -> None:
    """Refuse traced data: grouping it needs its values."""
    if is_traced(data):
        raise InputError(
            "A hierarchical model sorts its data into groups, so build it outside jit, vmap and "
            "grad. Its log_evidence method works inside them."
        )


class Model(abc.ABC):
    """Grouped data, and what is known of the hyperparameters."""

    # The one argument of `predict`, besides groups, that this kind of model takes.
    _predictor: ClassVar[str]
    # Transitions between kept draws. While they are cheap, two make draws nearly independent.
    _stride = 2

    _labels: Labels
    _evidence: Evidence
    _given: dict[str, Any]
    # Takes in further rows, given as the constructor took them.
    _append: Callable[..., None]

    @property
    def labels(self) -> np.ndarray:
        """The label of each group, in the order of `effects`."""
        return self._labels.distinct

    @property
    @abc.abstractmethod
    def _missing(self) -> int:
        """How many observations were left out."""

    @abc.abstractmethod
    def _read(self, name: str, value: Any) -> Any:
        """A hyperparameter as the user gave it, checked."""

    @abc.abstractmethod
    def _require_identified(self, *, sampling: bool) -> None:
        """Refuse to learn a hyperparameter of which the data says nothing."""

    @abc.abstractmethod
    def _spec(self, *, sampling: bool) -> Values:
        """The hyperparameters in the form that the evidence takes, each fixed or an `Unknown`."""

    @abc.abstractmethod
    def _holding(self, held: Values, old: Self) -> Values:
        """A spec with the hyperparameters that were fitted to `old`. The population stays free."""

    @abc.abstractmethod
    def _query(self, inputs: Any, groups: Any, *, noisy: bool) -> Query: ...

    @abc.abstractmethod
    def _components(self, values: Values, query: Query, cells: np.ndarray) -> Components:
        """The distribution of some elements of a query, under each of several draws."""

    def _pooled(self, values: Values, query: Query, cells: np.ndarray) -> tuple[Array, Array]:
        """The mean and variance of the mixture of those."""
        return pool_moments(*self._components(values, query, cells).moments())

    @abc.abstractmethod
    def _estimates(self, values: Values) -> dict[str, Any]:
        """The fields of a `Fit`."""

    @abc.abstractmethod
    def _fill(self, values: Values, random: np.random.Generator) -> dict[str, np.ndarray]:
        """Exact draws of everything, given some draws of the hyperparameters.

        Names that start with an underscore are only for `_log_likelihood`.
        """

    @abc.abstractmethod
    def _observed(self) -> np.ndarray:
        """y as one axis, with NaN wherever it has no likelihood."""

    @abc.abstractmethod
    def _log_likelihood(self, drawn: Values, which: np.ndarray, cells: np.ndarray) -> Array:
        """(draws, cells): the log density at positions in y, under `which` of all the draws."""

    def _dimensions(self, name: str) -> dict[str, Any]:
        """The labels along the dimensions of an estimate or a hyperparameter."""
        return {"group": self.labels} if name in ("effects", "group_variance") else {}

    def _extended(self, *data: Any, **named: Any) -> Self:
        """This model with more rows."""
        model = replace(self)
        model._append(*data, **named)
        return model

    @property
    def _draws_at_once(self) -> int:
        return max(_CHUNK // len(self._labels), 1)

    def _maximise(self, spec: Values) -> Optimum:
        return optimise(Problem(self._evidence, spec))

    def _may_understate_noise(self, spec: Values, best: Optimum) -> bool:
        """Whether the effects may have absorbed most of the noise."""
        return False

    def _places(self, name: str) -> Places | None:
        legend, labels = Legend(quantity=name.removesuffix("s")), self._dimensions(name)
        if self._labels.rows and list(labels) == ["group"]:
            return group_places(self.labels, self._labels.rows, legend)
        return labelled(legend, **labels) if labels else None

    def __getstate__(self) -> dict[str, Any]:
        # Unpickled with x64 off, rows that are on a device would be rounded to float32.
        rows = vars(self).keys() & {"_rows", "_X", "_y"}
        return vars(self) | {name: jax.device_get(getattr(self, name)) for name in rows}

    def __repr__(self) -> str:
        rows = len(self._labels.codes)
        return f"hierarchical.{type(self).__name__}({rows:,} rows in {len(self._labels):,} groups)"


def _holds(index: Any, labels: np.ndarray) -> bool:
    return index is not None and set(labels.tolist()) <= set(index.tolist())


def broadcast_query(
    labels: Labels, groups: Any, inputs: Any, name: str, read: Callable[[Any], Array], noisy: bool
) -> Query:
    """A query with one number for each group. Left out, the groups are the fitted ones."""
    if groups is None:
        asked, codes, rows = labels.distinct, np.arange(len(labels)), labels.rows
    else:
        asked, codes, rows = read_labels(groups), labels.find(groups), row_labels(groups)
        own = row_labels(inputs)
        # Beside a plain list of groups, a series is indexed either by those or by its own rows.
        if own and not rows and (asked.size == 1 or not _holds(own.index, asked)):
            asked, rows = np.resize(asked, len(inputs)) if asked.size == 1 else asked, own
    at = group_places(asked, rows, Legend()) if asked.ndim else None
    inputs = np.asarray(read(on_places(at, asked.shape, inputs, name)))
    try:
        codes, inputs = np.broadcast_arrays(codes, inputs)
    except ValueError:
        raise InputError(
            f"{name} has shape {inputs.shape} but there are {codes.size} groups to predict; pass "
            "one value for all, or one for each."
        ) from None
    at = at if asked.shape == codes.shape else None
    return Query(codes.shape, codes.ravel(), inputs.ravel(), noisy, at)


def group_places(labels: np.ndarray, rows: RowLabels | None, legend: Legend) -> Places:
    """The places of a result by group. If its entries are rows, values are matched to those."""
    are_rows = rows is not None or len(set(labels.tolist())) < len(labels)
    return labelled(legend._replace(grouped=are_rows, rows=rows), group=labels)
