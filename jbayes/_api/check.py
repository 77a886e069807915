"""Predictions of rows that the model did not see, scored against those rows."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special

from jbayes._data.observations import Observations
from jbayes._display.dataset import as_dataset
from jbayes._display.places import Layout, Places, lay_out
from jbayes._display.residuals import plot_residuals
from jbayes._display.selection import Selection
from jbayes._display.text import Text, numbers, show, table
from jbayes._distributions.distribution import Distribution
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import fetch
from jbayes._runtime.numbers import as_count
from jbayes._runtime.precision import for_caller

# The summary lists this many of the rows that were predicted worst.
_WORST = 5
# Rows are named by their coordinates, if they have at most this many.
_MOST_COORDINATES = 4


class Scores(NamedTuple):
    """Each row's prediction and score, shaped like y. They are NaN where there is none."""

    observed: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    lower: np.ndarray  # the ends of the 95% interval
    upper: np.ndarray
    residual: np.ndarray  # the normal quantile of the probability of y or less
    log_score: np.ndarray
    crps: np.ndarray


def _quantile_residuals(predicted: Distribution, y: np.ndarray) -> np.ndarray:
    """Dunn and Smyth's. Those of counts are randomised, so that they too are standard normal."""
    below, above = fetch(predicted.cdf(y)), fetch(predicted.sf(y))
    if predicted._discrete:
        shift = np.random.default_rng(0).random(y.shape) * np.exp(fetch(predicted.log_prob(y)))
        below, above = below - shift, above + shift
    found = np.where(below < above, scipy.special.ndtri(below), -scipy.special.ndtri(above))
    # A tail area underflows some 38 standard deviations out.
    return np.where(np.isinf(found), (y - fetch(predicted.mean)) / fetch(predicted.std), found)


def score(predicted: Distribution, y: np.ndarray) -> Scores:
    """The scores of a prediction for each y. A row with an infinite interval gets none."""
    # With x64 off, results stay on the host, where nothing is compiled.
    with jax.enable_x64(False), np.errstate(divide="ignore", invalid="ignore"):
        predicted = for_caller(predicted)
        lower, upper = map(fetch, predicted.interval(0.95))
        figures = [predicted.mean, predicted.std, lower, upper, _quantile_residuals(predicted, y)]
        figures += [predicted.log_prob(y), predicted.crps(y)]
        known = np.isfinite(upper - lower) & ~np.isnan(y)
    return Scores(y, *(np.where(known, fetch(figure), np.nan) for figure in figures))


def responses(data: Observations) -> tuple[np.ndarray, np.ndarray]:
    """y, with NaN in rows of no weight, and the weights: both in the shape in which y came."""
    y, weight = fetch(data.y).astype(float), fetch(data.weight).astype(float)
    weight = np.broadcast_to(weight.reshape(-1, *[1] * (y.ndim - 1)), y.shape)
    shape = data.shape + y.shape[1:]
    return np.where(weight > 0, y, np.nan).reshape(shape), weight.reshape(shape)


@dataclasses.dataclass(frozen=True, repr=False)
class Check:
    """How well a model predicts rows that it did not see.

    Each score is a mean over the rows, by their `sample_weight`, with an entry for each output if
    there are several. `rows` has every row's `observed`, `mean`, `std`, `lower`, `upper`,
    `residual`, `log_score` and `crps`, each shaped like y.
    """

    rows: Scores
    _weight: np.ndarray
    _places: Places
    _method: str

    def _average(self, values: np.ndarray) -> Any:
        weight = np.where(np.isnan(self.rows.mean), 0, self._weight)
        axes = tuple(range(weight.ndim - self._places.legend.has_outputs))
        with np.errstate(invalid="ignore"):
            return (weight * np.where(weight > 0, values, 0)).sum(axes) / weight.sum(axes)

    @property
    def rmse(self) -> Any:
        """The root mean squared error of the predicted mean."""
        return np.sqrt(self._average((self.rows.observed - self.rows.mean) ** 2))

    @property
    def crps(self) -> Any:
        """The continuous ranked probability score, in the units of y. Lower is better."""
        return self._average(self.rows.crps)

    @property
    def log_score(self) -> Any:
        """The log predictive density. Higher is better."""
        return self._average(self.rows.log_score)

    @property
    def coverage(self) -> Any:
        """The share of the rows that lie within their 95% intervals."""
        rows = self.rows
        return self._average((rows.lower <= rows.observed) & (rows.observed <= rows.upper))

    @property
    def _layout(self) -> Layout:
        return lay_out(self._places, self.rows.mean.shape)

    def worst(self, count: int = _WORST) -> tuple[np.ndarray, ...]:
        """The rows with the largest residuals, worst first, as an index into an array like y."""
        sizes = np.abs(self.rows.residual).ravel()
        order = np.argsort(-sizes)[: min(as_count(count, "count", least=0), (sizes >= 0).sum())]
        return np.unravel_index(order, self.rows.mean.shape)

    def _name(self, layout: Layout, cell: tuple[int, ...]) -> str:
        many = len(layout.coordinates) > _MOST_COORDINATES
        shown = [c for c in layout.coordinates if not many or c.caption.name == "output"]
        parts = [f"{c.caption.name} {show(c.values[cell[c.dimension]], c.caption)}" for c in shown]
        if self._places.points is not None:
            parts.insert(0, f"row {cell[0] if layout.rows is None else layout.rows[cell[0]]}")
        return ", ".join(parts)

    def summary(self) -> Text:
        """The scores, and the rows that were predicted worst."""
        rows, layout = self.rows, self._layout
        scored = int((~np.isnan(rows.mean)).sum())
        alone = int((~np.isnan(rows.observed)).sum()) - scored
        columns = rows.observed, rows.mean, rows.std, rows.residual
        cells = zip(*self.worst(), strict=True)
        worst = [(self._name(layout, cell), *(a[cell] for a in columns)) for cell in cells]
        lines = [
            f"{self._method} of {scored:,} observations",
            *[f"  {alone:,} more cannot be predicted from the others."] * (alone > 0),
            f"  RMSE                  {numbers(self.rmse)}",
            f"  CRPS                  {numbers(self.crps)}",
            f"  log score             {numbers(self.log_score)}",
            f"  95% intervals cover   {numbers(100 * self.coverage)}%",
            "",
            "Predicted worst",
            *(f"  {line}" for line in table(("observed", "predicted", "std", "residual"), worst)),
        ]
        return Text("\n".join(lines))

    def plot(self, ax: Any = None, *, at: Mapping[str, Any] | None = None, **style: Any) -> Any:
        """Draw y against its prediction, and the residuals against the normal and by place.

        Args:
            ax: Three matplotlib axes. Left out, a new figure.
            at: Values of coordinates to hold. Of several outputs, the first is shown by default.
            style: Passed on to matplotlib's `scatter`.
        """
        chosen = Selection.of(self._layout, self.rows.mean.shape, at or {})
        if self._places.legend.has_outputs and "output" not in (at or {}):
            chosen = chosen.middle(chosen.find("output"))
        if np.isnan(self.rows.mean[chosen.cells]).all():
            raise InputError("No row there has a score; choose other values for at.")
        return plot_residuals(chosen, self.rows, ax, **style)

    def to_xarray(self) -> Any:
        """An `xarray.Dataset` of `rows`, with the coordinates of the places."""
        variables = {
            name: (values, dict[str, Any]()) for name, values in self.rows._asdict().items()
        }
        return as_dataset(self._layout, self.rows.mean.shape, variables)

    def __repr__(self) -> str:
        return f"Check(crps={numbers(self.crps)}, coverage={numbers(self.coverage)})"
