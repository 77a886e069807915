"""The picture that suits a distribution: maps, bands, a row for each group, or densities."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jbayes._display.canvas import along, entitle, literal, panels, unwrapped
from jbayes._display.describe import interval
from jbayes._display.maps import maps
from jbayes._display.places import Coordinate, lay_out
from jbayes._display.selection import Selection
from jbayes._display.text import show as as_text
from jbayes._runtime.errors import InputError

# The most curves in one panel, which is as many as matplotlib has colours.
_MOST_CURVES = 10
# The most panels of a forest plot.
_MOST_PANELS = 4
# A forest plot with more rows than this sorts them, and leaves them unlabelled.
_MOST_LABELS = 40
# Error bars are thinned to this many.
_MOST_BARS = 400
# The points along a curve are thinned to this many.
_MOST_STEPS = 2000


def _series(chosen: Selection, splits: list[Coordinate]) -> Iterator[Selection]:
    """A selection for each combination of the categories that occurs."""
    if not splits:
        yield chosen
        return
    for value in chosen.split(splits[0]):
        yield from _series(chosen.on(splits[0], value), splits[1:])


def _first(chosen: Selection, splits: list[Coordinate], most: int) -> tuple[list[Selection], str]:
    """The first few series, and a note if there are more."""
    each = _series(chosen._replace(fixed=()), splits)
    shown = [one for _, one in zip(range(most), each, strict=False)]
    return shown, "" if next(each, None) is None else f"the first {most}"


def _figures(distribution: Any, chosen: Selection, mass: float) -> np.ndarray:
    """The means, and the low and high ends. Infinite ones are not drawn."""
    part = distribution._part(chosen.cells)
    figures = np.reshape([part.mean, *interval(part, mass)], (3, -1))
    return np.where(np.isfinite(figures), figures, np.nan)


def _bands(
    distribution: Any, chosen: Selection, x: Coordinate, ax: Any, mass: float, **style: Any
) -> Any:
    splits, (ax,) = chosen.varying(categorical=True), panels(ax, 1)
    for other in chosen.varying(categorical=False):
        if other.dimension != x.dimension:
            chosen = chosen.middle(other)
    series, note = _first(chosen, splits, _MOST_CURVES)
    for one in series:
        # Points that differ in other columns too do not lie on a curve.
        joined = all(other is x for other in one.varying(categorical=False))
        label = {"label": literal(", ".join(one.fixed))} if splits else {}
        one = one.only(x).ascending(x, _MOST_STEPS if joined else _MOST_BARS)
        at = along(ax.xaxis, x.caption, one.values(x))
        mean, low, high = _figures(distribution, one, mass)
        if joined and len(at) > 1:
            (line,) = ax.plot(at, mean, **label | style)
            ax.fill_between(at, low, high, color=line.get_color(), alpha=0.25, linewidth=0)
        else:
            (line,) = ax.plot(at, mean, ".", **label | style)
            ax.vlines(at, low, high, color=line.get_color(), alpha=0.4)
    quantity = chosen.layout.quantity.title or "mean"
    ax.set_ylabel(literal(f"{quantity}, with {100 * mass:g}% interval"))
    entitle(ax, *chosen.fixed, note)
    if splits:
        ax.legend()
    return ax


def _bars(
    distribution: Any, chosen: Selection, row: Coordinate, ax: Any, mass: float, **style: Any
) -> None:
    """A row for each category. Too many to label are ranked, and thinned."""
    chosen = chosen.only(row)
    count = len(chosen.values(row))
    if count > _MOST_LABELS:
        order = np.argsort(np.ravel(distribution._part(chosen.cells).mean))
        chosen = chosen.keep(row.dimension, order).thinned(row.dimension, _MOST_BARS)
    mean, low, high = _figures(distribution, chosen, mass)
    height, few = np.linspace(1, count, len(mean)), count <= _MOST_LABELS
    (dots,) = ax.plot(
        mean, height, **{"marker": "o", "linestyle": "", "markersize": 5 if few else 2} | style
    )
    ax.hlines(height, low, high, color=dots.get_color(), linewidth=1.5 if few else 0.6, alpha=0.6)
    if few:
        ax.set_yticks(height, [literal(as_text(label)) for label in chosen.values(row)])
        ax.set_ylim(count + 0.6, 0.4)
    ax.set_ylabel(literal(row.caption.title + ("" if few else ", ranked")))


def forest(distribution: Any, chosen: Selection, ax: Any, mass: float, **style: Any) -> Any:
    """A bar for each group, in a panel for each of any other category."""
    row, *others = chosen.varying(categorical=True) or chosen.layout.coordinates[:1]
    splits = [one for one in others if one.dimension != row.dimension]
    series, note = _first(chosen, splits, _MOST_PANELS if ax is None else np.size(ax))
    rows = min(len(chosen.values(row)), _MOST_LABELS)
    size = (2.4 + 3.6 * len(series), 1.6 + 0.2 * rows if rows < _MOST_LABELS else 4.8)
    axes, quantity = panels(ax, len(series), size), chosen.layout.quantity.title or "mean"
    for panel, one in zip(axes, series, strict=True):
        _bars(distribution, one, row, panel, mass, **style)
        panel.set_xlabel(literal(f"{quantity}, with {100 * mass:g}% interval"))
        entitle(panel, *chosen.fixed, *one.fixed, note)
    return unwrapped(axes)


def _density(one: Any, ax: Any, mass: float | None, **style: Any) -> None:
    """The curve of a single element, shaded over the interval that holds `mass`."""
    low, first, third, high = np.asarray(one.quantile(np.array([1e-4, 0.25, 0.75, 1 - 1e-4])))
    if not np.isfinite(third - first):
        ax.plot([], [], **style)
        return
    if not one._discrete and low == high:
        ax.axvline(low, **{"color": ax.plot([], [])[0].get_color()} | style)
        return
    reach = 5 * max(third - first, one._discrete)  # heavy tails would squeeze the rest
    x = np.linspace(max(low, first - reach), min(high, third + reach), 400)
    x = np.unique(x.round()) if one._discrete else x
    density = np.exp(np.asarray(one.log_prob(x)))
    if not one._discrete:
        density[density > 3 * density[5:-5].max()] = np.nan  # at a pole
    (line,) = ax.plot(
        x, density, **({"marker": "o", "markersize": 4} if one._discrete else {}) | style
    )
    if mass is not None:
        start, end = interval(one, mass)
        inside = (start <= x) & (x <= end)
        ax.fill_between(x, density, where=inside, color=line.get_color(), alpha=0.25, linewidth=0)


def _densities(distribution: Any, chosen: Selection, ax: Any, mass: float, **style: Any) -> Any:
    (ax,), cells = panels(ax, 1), np.broadcast_arrays(*chosen.cells)
    count = math.prod(map(len, chosen.positions))
    for k in range(count):
        one = distribution._part(tuple(cell.flat[k] for cell in cells))
        _density(one, ax, mass if count == 1 else None, **{"label": repr(one)} | style)
    ax.set_ylabel("probability" if distribution._discrete else "density")
    if distribution._discrete:
        ax.locator_params(axis="x", integer=True)
    if chosen.layout.quantity.title:
        ax.set_xlabel(literal(chosen.layout.quantity.title))
    ax.set_ylim(bottom=0, auto=None)
    entitle(ax, *chosen.fixed)
    if count > 1:
        ax.legend()
    return ax


def plot(
    distribution: Any, ax: Any, mass: float, at: Any, over: Any, show: Any, **style: Any
) -> Any:
    """See `Distribution.plot`."""
    layout = lay_out(distribution._places, distribution.shape)
    chosen = Selection.of(layout, distribution.shape, at or {})
    plane, count = chosen.plane(over), math.prod(map(len, chosen.positions))
    chosen = chosen.known(*plane)
    if len(plane) == 2:
        return maps(distribution, chosen, plane, ax, show, **style)
    if show is not None:
        raise InputError(
            "show chooses the panels of a map, and this result is not drawn as one; leave it out."
        )
    if plane:
        return _bands(distribution, chosen, plane[0], ax, mass, **style)
    if count == 1 or (count <= _MOST_CURVES and not layout.coordinates):
        return _densities(distribution, chosen, ax, mass, **style)
    return forest(distribution, chosen, ax, mass, **style)
