"""Choosing the part of a result that one picture can show. Grids and points are treated alike."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jbayes._display.places import Coordinate, Layout
from jbayes._display.text import show
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_finite, as_float
from jbayes._tables.captions import Caption, caption_of, require_alike
from jbayes._tables.dates import Clock

TIME, EAST, UNKNOWN, NORTH, HEIGHT = range(5)
_WORDS = {
    EAST: {"x", "xc", "lon", "long", "lng", "longitude", "rlon", "east", "easting"},
    NORTH: {"y", "yc", "lat", "latitude", "rlat", "north", "northing"},
    HEIGHT: {"z", "depth", "height", "altitude", "elevation", "level"},
}


def words(caption: Caption) -> set[str]:
    """The words of a coordinate's name, and of the CF attributes that say what it is."""
    said = (caption.attrs.get(key, "") for key in ("axis", "standard_name", "units"))
    return set(re.split(r"[\W_]+", " ".join(map(str, (caption.name, *said))).lower()))


def direction(caption: Caption) -> int:
    """Which way a coordinate runs. Of two on a map, the lesser goes across."""
    if caption.is_time:
        return TIME
    said = words(caption)
    return next((way for way, names in _WORDS.items() if names & said), UNKNOWN)


class Selection(NamedTuple):
    """Some positions along each dimension of a result, and what was fixed to get them."""

    layout: Layout
    positions: tuple[np.ndarray, ...]
    fixed: tuple[str, ...] = ()

    @classmethod
    def of(cls, layout: Layout, shape: tuple[int, ...], at: Mapping[str, Any]) -> "Selection":
        """The elements nearest to `at`. Dimensions that have no coordinate are numbered."""
        if 0 in shape:
            raise InputError(
                f"There is nothing to plot: the result has shape {shape}. Ask at some places."
            )
        known = {one.dimension for one in layout.coordinates}
        numbered = [
            Coordinate.of(Caption(name, levels=()), k, np.arange(shape[k]))
            for k, name in enumerate(layout.dimensions)
            if k not in known
        ]
        layout = layout._replace(coordinates=[*layout.coordinates, *numbered])
        chosen = cls(layout, tuple(map(np.arange, shape)))
        for name, value in at.items():
            chosen = chosen.at(chosen.find(name), value)
        return chosen

    @property
    def cells(self) -> tuple[np.ndarray, ...]:
        """The selection as a NumPy index."""
        return np.ix_(*self.positions)

    def find(self, name: str) -> Coordinate:
        by_name = {one.caption.name: one for one in self.layout.coordinates}
        if name not in by_name:
            raise InputError(f"There is no coordinate {name!r}; the names are {list(by_name)}.")
        return by_name[name]

    def values(self, coordinate: Coordinate) -> np.ndarray:
        return coordinate.values[self.positions[coordinate.dimension]]

    def varying(self, *, categorical: bool) -> list[Coordinate]:
        """The categorical coordinates, or the others, that still take more than one value."""
        kind = (c for c in self.layout.coordinates if (c.caption.levels is not None) == categorical)
        each = ((one, self.known(one).values(one)) for one in kind)
        return [one for one, values in each if (values != values[:1]).any()]

    def known(self, *coordinates: Coordinate) -> "Selection":
        """The elements at which none of these coordinates is missing."""
        chosen = self
        for one in coordinates:
            numbers = one.numbers[chosen.positions[one.dimension]]
            chosen = chosen.keep(one.dimension, ~np.isnan(numbers))
        return chosen

    def keep(self, dimension: int, chosen: np.ndarray | slice) -> "Selection":
        kept = (p[chosen] if k == dimension else p for k, p in enumerate(self.positions))
        return self._replace(positions=tuple(kept))

    def at(self, coordinate: Coordinate, value: Any) -> "Selection":
        """The elements at one level of a category, or at the nearest value of anything else."""
        values, name = self.known(coordinate).values(coordinate), coordinate.caption.name
        caption, clock = coordinate.caption, coordinate.caption.clock or Clock()
        if isinstance(value, str) and (values.dtype.kind == "M" or clock.calendar):
            with contextlib.suppress(ValueError):
                value = clock.parse(value)
        if values.dtype.kind == "U":
            value = str(value)
        elif coordinate.caption.levels is None or values.dtype.kind == "M":
            require_alike(caption_of(value), caption, f"at[{name!r}]", "the result")
            gaps = as_float(values, name) - as_finite(value, f"at[{name!r}]", rank=0)
            value = values[np.abs(gaps).argmin()]
        if not (values == value).any():
            first = show(values[0], caption)
            raise InputError(
                f"{name} is never {value!r}; choose one of its values, such as {first}."
            )
        return self.on(coordinate, value)

    def on(self, coordinate: Coordinate, value: Any) -> "Selection":
        """The elements at one of the values of a coordinate."""
        fixed = (*self.fixed, f"{coordinate.caption.name} = {show(value, coordinate.caption)}")
        return self.keep(coordinate.dimension, self.values(coordinate) == value)._replace(
            fixed=fixed
        )

    def middle(self, coordinate: Coordinate) -> "Selection":
        """The elements at the middle value of a coordinate, or at the first of a category."""
        values = self.values(coordinate)
        is_category = coordinate.caption.levels is not None
        return self.on(coordinate, values[0] if is_category else np.sort(values)[len(values) // 2])

    def only(self, *shown: Coordinate) -> "Selection":
        """One slice along these coordinates."""
        chosen, free = self, {one.dimension for one in shown}
        for one in (*self.varying(categorical=False), *self.varying(categorical=True)):
            chosen = chosen if one.dimension in free else chosen.middle(one)
        for dimension in set(range(len(self.positions))) - free:
            chosen = chosen.keep(dimension, slice(1))
        return chosen

    def thinned(self, dimension: int, most: int) -> "Selection":
        """At most so many evenly spaced positions, which include both ends."""
        count = len(self.positions[dimension])
        return self.keep(dimension, np.linspace(0, count - 1, min(count, most)).round().astype(int))

    def ascending(self, coordinate: Coordinate, most: int) -> "Selection":
        """The elements in order of a coordinate, thinned."""
        order = np.argsort(self.values(coordinate), kind="stable")
        return self.keep(coordinate.dimension, order).thinned(coordinate.dimension, most)

    def split(self, coordinate: Coordinate) -> list[Any]:
        """The distinct values of a coordinate, in order of appearance."""
        values = self.values(coordinate)
        return list(values[np.sort(np.unique(values, return_index=True)[1])])

    def plane(self, over: Any) -> list[Coordinate]:
        """The coordinates that go across and up: those named, or else up to two likely ones."""
        if over is not None:
            named = [self.find(name) for name in ([over] if isinstance(over, str) else over)]
            if len(named) not in (1, 2) or any(one.caption.levels is not None for one in named):
                raise InputError("over must name one or two coordinates that are not categories.")
            return named

        def rank(one: Coordinate) -> tuple[bool, bool, int]:
            return (
                direction(one.caption) not in (EAST, NORTH),
                direction(one.caption) == TIME,
                one.column,
            )

        likeliest = sorted(self.varying(categorical=False), key=rank)[:2]
        return sorted(likeliest, key=lambda one: (direction(one.caption), one.column))
