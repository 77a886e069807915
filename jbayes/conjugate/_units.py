"""The labels of independent units, by which pandas and xarray arguments are matched.

Axes are counted from the last, as in broadcasting. The dimensions of an `xarray.DataArray` are
first put in order by their names. Arrays with no labels go by position.
"""

import sys
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from jbayes._display.places import Legend, Places, categories, lay_out, places
from jbayes._distributions.distribution import Distribution
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import is_traced
from jbayes._tables.alignment import RowLabels, is_pandas, positions_of
from jbayes._tables.captions import is_data_array
from jbayes._tables.dates import DATE


class _Axis(NamedTuple):
    name: Hashable
    index: Any  # a `pandas.Index`, or None
    owner: str  # the argument that it came from


def _axes_of(value: Any, owner: str) -> list[_Axis]:
    if is_data_array(value):
        return [_Axis(name, value.indexes.get(name), owner) for name in value.dims]
    return [_Axis(index.name, index, owner) for index in value.axes] if is_pandas(value) else []


def _axes_at(prior: Distribution) -> list[_Axis]:
    if (at := prior._places) is None or is_traced(at):
        return []
    kept = at.legend.rows or RowLabels(None, {})
    found = []
    for one in lay_out(at, prior.shape).coordinates:
        name = one.caption.name
        if kept.coordinates:
            index = kept.coordinates.get(name)
        elif kept.index is not None:
            index = kept.index
        else:  # the groups of a hierarchical model, which may have been fitted without pandas
            index = pandas.Index(one.values) if (pandas := sys.modules.get("pandas")) else None
        found.append(_Axis(name, index, "the prior"))
    return found


def _by_name(array: Any, axes: list[_Axis]) -> Any:
    """A `DataArray` with the dimensions that it shares with some axes in the places of those."""
    names = [axis.name for axis in axes]
    if not (shared := [name for name in names if name in array.dims]):
        return array
    names = names[names.index(shared[0]) :]
    lacking = {k: f"unit_{k}" for k, name in enumerate(names) if name not in array.dims}
    order = [lacking.get(k, name) for k, name in enumerate(names)]
    return array.expand_dims(list(lacking.values())).transpose(..., *order)


def _matched(value: Any, name: str, axes: list[_Axis]) -> tuple[Any, list[_Axis]]:
    """`value` in the order of some axes, and those axes with any labels that it adds."""
    value = _by_name(value, axes) if is_data_array(value) else value
    own = _axes_of(value, name)
    axes = own[: max(len(own) - len(axes), 0)] + axes
    for k in range(-len(own), 0):
        if own[k].index is None:
            continue
        if axes[k].index is None:
            axes[k] = own[k]
        elif (order := positions_of(axes[k].index, own[k].index, name, axes[k].owner)) is not None:
            value = (
                value.take(order, len(own) + k)
                if is_pandas(value)
                else value.isel({own[k].name: order})
            )
    return value, axes


class Units:
    """Puts each argument of one call in the order of the prior, or else of an earlier argument."""

    def __init__(self, prior: Distribution | None = None) -> None:
        self._prior, self._axes = prior, list[_Axis]()

    def _known(self) -> list[_Axis]:
        return self._axes or ([] if self._prior is None else _axes_at(self._prior))

    def each(self, **named: Any) -> list[Any]:
        """Arguments with an entry for each unit."""
        labelled = [name for name, value in named.items() if _axes_of(value, name)]
        for name in sorted(labelled, key=lambda name: -named[name].ndim):
            named[name], self._axes = _matched(named[name], name, self._known())
        return list(named.values())

    def observations(self, y: Any, noise: Any = None) -> tuple[Any, Any]:
        """y, whose last axis holds a unit's observations, and the noise of each or of each unit."""
        last = _Axis(None, None, "y")
        if _axes_of(y, "y"):
            if is_data_array(y):
                units = [axis.name for axis in self._known()]
                y = y.transpose(..., *[name for name in y.dims if name not in units][-1:])
            last = _axes_of(y, "y")[-1]
            self._require_observations(last, y.ndim)
            y, (*self._axes, last) = _matched(y, "y", [*self._known(), last])
        if not _axes_of(noise, "noise_variance"):
            return y, noise
        if is_data_array(noise) and is_data_array(y) and set(noise.dims) <= set(y.dims):
            noise = noise.expand_dims([name for name in y.dims if name not in noise.dims])
        if noise.ndim != max(np.ndim(y), 1):
            return y, self.each(noise_variance=noise)[0]
        noise, (*self._axes, _) = _matched(noise, "noise_variance", [*self._known(), last])
        return y, noise

    def _require_observations(self, last: _Axis, rank: int) -> None:
        for axis in self._known()[-1:] if rank <= len(self._known()) else ():
            labelled = axis.index is not None and last.index is not None
            if labelled and len(axis.index) > 1 and set(axis.index) == set(last.index):
                raise InputError(
                    "The last axis of y holds one unit's observations, but it has the labels of "
                    "the units. For one observation of each, pass y.to_frame(), or "
                    "y.expand_dims('observation', -1)."
                )

    def places(self, shape: tuple[int, ...]) -> Places | None:
        """The labels for a result to remember."""
        if not self._axes and self._prior is not None and self._prior.shape == shape:
            return self._prior._places
        if not (known := self._known()):
            return None
        axes = [_Axis(None, None, "")] * (len(shape) - len(known)) + known
        names = [a.name if isinstance(a.name, str) else f"dim_{k}" for k, a in enumerate(axes)]
        names = [name + "_" * names[k + 1 :].count(name) for k, name in enumerate(names)]
        kept: dict[Hashable, Any] = {
            name: axis.index
            for name, axis, size in zip(names, axes, shape, strict=True)
            if axis.index is not None and len(axis.index) == size
        }
        if not kept:
            return None
        each = (np.asarray(kept.get(k, np.arange(n))) for k, n in zip(names, shape, strict=True))
        each = (labels.astype(DATE) if labels.dtype.kind == "M" else labels for labels in each)
        numbers, captions = zip(*map(categories, names, each), strict=True)
        rows = RowLabels(kept[names[0]] if len(shape) == 1 else None, kept)
        legend = Legend(captions=captions, grouped=len(shape) == 1, rows=rows)
        return places(None, numbers, legend)
