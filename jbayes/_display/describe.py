"""Distributions in a line, or in a short table."""

import math
from typing import Any

import jax
import numpy as np

from jbayes._display.places import Layout, lay_out
from jbayes._display.selection import Selection
from jbayes._display.text import MOST_INLINE, Text, numbers, show, table
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import spans_processes
from jbayes._runtime.trees import is_traced
from jbayes._tables.columns import Columns

_MOST_ROWS = 20


def _layout(distribution: Any) -> Layout:
    try:
        return lay_out(distribution._places, distribution.shape)
    except InputError:  # a batch at different places
        return lay_out(None, distribution.shape)


def one_line(distribution: Any) -> str:
    """The values of a small distribution, or the dimensions of a large one."""
    name, fields = type(distribution).__name__, vars(distribution)
    if not all(hasattr(fields.get(key), "shape") for key in distribution._per_element):
        return f"{name}(…)"  # JAX's tree utilities put other things in place of arrays
    shape, leaves = distribution.shape, jax.tree.leaves(distribution)
    if is_traced(leaves) or not all(hasattr(leaf, "__array__") for leaf in leaves):
        return f"{name}(shape={shape})"
    if any(map(spans_processes, leaves)):
        return f"{name}(shape={shape})"
    if 0 < math.prod(shape) <= MOST_INLINE and len(shape) < 2:
        shown = (f"{key}={numbers(getattr(distribution, key))}" for key in distribution._shown)
        return f"{name}({', '.join(shown)})"
    if not (layout := _layout(distribution)).coordinates:
        return f"{name}(shape={shape})"
    sizes = (f"{key}: {size:,}" for key, size in zip(layout.dimensions, shape, strict=True))
    return f"{name}({', '.join(sizes)})"


def interval(distribution: Any, mass: float) -> np.ndarray:
    """The two ends of each interval: the central one, if the densest region is in two pieces."""
    try:
        return np.asarray(distribution.interval(mass))
    except InputError:
        if not 0 <= mass <= 1:
            raise
        return np.asarray([distribution.quantile((1 + side * mass) / 2) for side in (-1, 1)])


def _rows(distribution: Any, chosen: Selection) -> list[str]:
    shape = distribution.shape
    cells = np.arange(min(math.prod(shape), _MOST_ROWS))
    index = np.unravel_index(cells, shape) if shape else ()
    part, coordinates = distribution._part(index), chosen.layout.coordinates
    if len(coordinates) > 4:
        labels = [str(cell) for cell in cells]
    else:
        labels = [
            ", ".join(show(c.values[index[c.dimension][k]], c.caption) for c in coordinates)
            for k in cells
        ]
    figures = np.reshape([part.mean, part.std, *interval(part, 0.95)], (4, -1))
    lines = table(("mean", "std", "95% from", "to"), list(zip(labels, *figures, strict=True)))
    more = math.prod(shape) - len(cells)
    return lines + [f"… and {more:,} more"] * (more > 0)


def _ranges(distribution: Any) -> list[str]:
    mean, std = np.asarray(distribution.mean), np.asarray(distribution.std)
    shown = ~np.isnan(mean)
    masked = [f"{mean.size - shown.sum():,} of {mean.size:,} are masked"] * (not shown.all())
    if not shown.any():
        return masked
    each = {"mean": mean[shown], "std": std[shown]}
    rows = [(name, x.min(), np.median(x), x.max()) for name, x in each.items()]
    return table(("least", "median", "greatest"), rows) + masked


def per_second(columns: Columns) -> list[str]:
    """A line on the unit of slopes, if any column holds dates or durations."""
    timed = [c.name for c in map(columns.caption, range(len(columns.captions))) if c.is_time]
    return [f"Slopes along {', '.join(timed)} are per second."] if timed else []


def summarise(distribution: Any) -> Text:
    """A row for each of a few or of labelled elements; or else the range of a field's."""
    if 0 in distribution.shape:
        return Text(one_line(distribution))
    chosen = Selection.of(_layout(distribution), distribution.shape, {})
    is_field = math.prod(distribution.shape) > _MOST_ROWS and chosen.varying(categorical=False)
    lines = _ranges(distribution) if is_field else _rows(distribution, chosen)
    legend = distribution._places and distribution._places.legend
    notes = per_second(legend.columns) if legend and legend.quantity == "weight" else []
    return Text("\n".join([one_line(distribution), *lines, *notes]))
