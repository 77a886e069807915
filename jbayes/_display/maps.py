"""Values over two coordinates, as colours."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jbayes._display.canvas import along, entitle, literal, panels, unwrapped
from jbayes._display.dataset import one_each
from jbayes._display.given import on_places
from jbayes._display.places import Coordinate
from jbayes._display.selection import EAST, NORTH, Selection, direction, words
from jbayes._runtime.errors import InputError

# A grid is thinned to this many cells along an axis, which is as many as a screen shows.
MOST_CELLS = 800
# Scattered points are thinned to this many.
_MOST_DOTS = 20_000
_STATISTICS = {"mean": "mean", "std": "standard deviation", "variance": "variance"}
# Beyond this ratio of sides, true proportions would leave a sliver.
_LONGEST = 5.0


def on_plane(chosen: Selection, across: Coordinate, up: Coordinate) -> Selection:
    """One slice, thinned, with both axes of a grid ascending."""
    chosen = chosen.only(across, up)
    if across.dimension == up.dimension:
        return chosen.thinned(up.dimension, _MOST_DOTS)
    return chosen.ascending(across, MOST_CELLS).ascending(up, MOST_CELLS)


def as_image(values: Any, across: Coordinate, up: Coordinate) -> np.ndarray:
    """The values of a slice of a grid, with a row for each step up."""
    image = np.moveaxis(np.asarray(values), (up.dimension, across.dimension), (0, 1))
    return np.ma.masked_invalid(image.reshape(image.shape[:2]))


def _proportions(chosen: Selection, across: Coordinate, up: Coordinate) -> tuple[Any, float]:
    """The aspect that keeps a map of the ground true to shape, and its height over its width."""
    if (direction(across.caption), direction(up.caption)) != (EAST, NORTH):
        return None, 0.85
    x, y = (chosen.values(one).astype(float) for one in (across, up))
    in_degrees = words(up.caption) & {"lat", "latitude", "degrees"} and abs(y).max() <= 90
    aspect = 1 / np.cos(np.radians((y.min() + y.max()) / 2)) if in_degrees else 1.0
    height = aspect * np.ptp(y) / (np.ptp(x) or np.inf)
    return (aspect, height) if 1 / _LONGEST < height < _LONGEST else (None, 0.85)


def _layers(distribution: Any, chosen: Selection, show: Any) -> list[tuple[str, Any, bool]]:
    """The title and the values of each panel, and whether it shows a spread."""
    part, layers = distribution._part(chosen.cells), []
    for item in [show] if isinstance(show, str | Mapping) else show:
        if isinstance(item, Mapping):
            for title, values in item.items():
                ordered = on_places(distribution._places, distribution.shape, values, title)
                whole = one_each(ordered, distribution.shape, title)
                layers.append((title, whole[chosen.cells], False))
        elif isinstance(item, str) and item in _STATISTICS:
            layers.append((_STATISTICS[item], getattr(part, item), item != "mean"))
        else:
            raise InputError('show takes "mean", "std", "variance" and {title: array}.')
    return layers


def _paint(ax: Any, chosen: Selection, plane: list[Coordinate], values: Any, **style: Any) -> Any:
    across, up = plane
    x = along(ax.xaxis, across.caption, chosen.values(across))
    y = along(ax.yaxis, up.caption, chosen.values(up))
    if across.dimension == up.dimension:
        style = {"s": float(np.clip(2e4 / len(x), 2, 36)), "linewidths": 0} | style
        painted = ax.scatter(x, y, c=np.ravel(values), **style)
    else:
        painted = ax.pcolormesh(x, y, as_image(values, across, up), shading="nearest", **style)
    default = "down" if "depth" in words(up.caption) and y.min() >= y.dtype.type(0) else "up"
    if up.caption.attrs.get("positive", default) == "down":
        ax.yaxis.set_inverted(True)
    if x.dtype.kind != "M":
        ax.locator_params(axis="x", nbins=5)  # projected coordinates have long numbers
    return painted


def maps(
    distribution: Any, chosen: Selection, plane: list[Coordinate], ax: Any, show: Any, **style: Any
) -> Any:
    """A panel, with its colour bar, for each of `show`."""
    chosen = on_plane(chosen, *plane)
    if show is None:
        show = ("mean", "std") if ax is None or np.size(ax) > 1 else "mean"
    layers, (aspect, height) = _layers(distribution, chosen, show), _proportions(chosen, *plane)
    width = min(4.2, 4.6 / height)
    size = (len(layers) * (width + 1.1) + 0.6, width * height + 1.1 + 0.2 * len(chosen.fixed))
    axes = panels(ax, len(layers), size, sharex=True, sharey=True)
    for one, (title, values, is_spread) in zip(axes, layers, strict=True):
        colours = {"cmap": "magma" if is_spread else "viridis", "rasterized": True}
        painted = _paint(one, chosen, plane, values, **colours | style)
        label = chosen.layout.quantity.title if title in ("mean", "standard deviation") else ""
        # An inset keeps to the height of a map whose aspect is fixed.
        one.figure.colorbar(painted, cax=one.inset_axes((1.03, 0, 0.04, 1)), label=literal(label))
        entitle(one, "\n".join([title, *chosen.fixed]))
        if aspect:
            one.set_aspect(aspect)
    for one in axes[1:] if ax is None else ():
        one.set_ylabel("")
    return unwrapped(axes)
