"""Evenly spaced axes over the range of some data."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jbayes._runtime.device import require_memory
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import fetch
from jbayes._runtime.numbers import as_count, as_positive
from jbayes._tables.alignment import is_pandas
from jbayes._tables.columns import Columns
from jbayes._tables.table import columns_of
from jbayes.basis._times import require_duration, spacing_in

# Given neither a shape nor a spacing, a grid has about this many cells.
_CELLS = 40_000
# It then has at most this many along any axis.
_LONGEST = 500


def for_each_column(given: Any, columns: Columns, name: str) -> list[Any]:
    """One value for each column, from one for all, a sequence, or a mapping by name."""
    keys = [columns.key(index) for index in range(columns.width)]
    if is_pandas(given) and any(isinstance(key, str) for key in given.index):
        given = given.to_dict()
    if isinstance(given, Mapping):
        for key in given.keys() - set(keys):
            raise InputError(f"{name} names {key!r}, but X has columns {keys}; use those.")
        return [given.get(key) for key in keys]
    each = list(given) if isinstance(given, list | tuple) or np.ndim(given) else [given] * len(keys)
    if len(each) != len(keys):
        raise InputError(
            f"{name} has {len(each)} values but X has {len(keys)} columns; give one for all, or "
            "one for each."
        )
    return each


def _axis(low: float, high: float, count: Any, spacing: Any, default: int) -> np.ndarray:
    if spacing is None:
        count = as_count(default if count is None else count, "shape", least=1)
        require_memory(count, f"An axis of {count:,} values", "ask for a smaller shape")
        return np.linspace(low, high, count) if count > 1 else np.array([(low + high) / 2])
    if count is not None:
        raise InputError("Give each axis a shape or a spacing, not both.")
    step = float(as_positive(spacing, "spacing", rank=0))
    steps = math.ceil(min((high - low) / step, 1e30) - 1e-6)
    require_memory(steps, f"An axis of {steps + 1:,} values", "widen the spacing")
    return low + step * np.arange(steps + 1)


def covering_axes(
    points: Any, columns: Columns, shape: Any, spacing: Any, margin: Any
) -> list[np.ndarray]:
    """An axis for each column. See `Grid.covering`."""
    if not len(points):
        raise InputError("X has no rows; pass at least one point.")
    ends = [(fetch(column.min()), fetch(column.max())) for column in columns_of(points)]
    low, high = np.array(ends, float).T
    beyond = (high - low) * as_positive(margin, "margin", rank=0, or_zero=True)
    usual = min(max(round(_CELLS ** (1 / columns.width)), 2), _LONGEST)
    counts = for_each_column(shape, columns, "shape")
    steps = for_each_column(spacing, columns, "spacing")
    for index, step in enumerate(steps):
        if (caption := columns.caption(index)).is_time and isinstance(step, int | float):
            require_duration("spacing", float(step), spacing_in(points, index), caption.name)
    each = zip(low - beyond, high + beyond, counts, steps, strict=True)
    return [_axis(a, b, count, step, usual if a < b else 1) for a, b, count, step in each]
