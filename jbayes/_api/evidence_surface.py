"""The evidence over a grid of hyperparameters, with its coordinates."""

from typing import Any

import numpy as np

from jbayes._display.canvas import along, entitle, panels
from jbayes._display.dataset import as_dataset
from jbayes._display.maps import MOST_CELLS, as_image, on_plane
from jbayes._display.places import Coordinate, Layout, Places, lay_out
from jbayes._display.selection import Selection
from jbayes._display.text import Text, numbers, table
from jbayes._runtime.errors import InputError
from jbayes._runtime.extras import import_extra
from jbayes._runtime.trees import Array, Module

# Contours of the log evidence less its best. The first few bound the values that the data allow.
_LEVELS = (-300, -100, -30, -10, -3, -1, -0.3, 0)


def _is_geometric(values: np.ndarray) -> bool:
    """Whether ascending values are more evenly spaced in their logarithms."""
    steps, ratios = np.diff(values), np.diff(np.log(values))
    return len(values) > 2 and ratios.std() * steps.mean() < steps.std() * ratios.mean()


def _axis(ax: Any, which: str, chosen: Selection, coordinate: Coordinate) -> np.ndarray:
    values = along(getattr(ax, f"{which}axis"), coordinate.caption, chosen.values(coordinate))
    ax.set(**{f"{which}scale": "log" if _is_geometric(values) else "linear"})
    return values


class EvidenceSurface(Module):
    """The log evidence at every combination of some hyperparameters.

    Attributes:
        log_evidence: An axis for each hyperparameter that was given a vector, then any outputs.
    """

    log_evidence: Array
    _places: Places

    @property
    def _layout(self) -> Layout:
        return lay_out(self._places, self.log_evidence.shape)

    @property
    def best(self) -> dict[str, Array]:
        """The value of each hyperparameter at the highest point, for each output."""
        shape, count = self.log_evidence.shape, len(self._places.axes)
        flat = np.nanargmax(np.reshape(np.asarray(self.log_evidence), (-1, *shape[count:])), axis=0)
        index = np.unravel_index(flat, shape[:count])
        return {
            c.caption.name: c.values[index[c.dimension]] for c in self._layout.coordinates[:count]
        }

    def to_xarray(self) -> Any:
        """An `xarray.Dataset` of "log_evidence", with the hyperparameters as its coordinates."""
        variables: dict[str, Any] = {"log_evidence": (self.log_evidence, {})}
        return as_dataset(self._layout, self.log_evidence.shape, variables)

    def _through_the_peak(self, at: Any, over: Any) -> tuple[Selection, list[Coordinate]]:
        chosen = Selection.of(self._layout, self.log_evidence.shape, at or {})
        plane, hyperparameters = chosen.plane(over), chosen.varying(categorical=False)
        if not plane:
            raise InputError(
                "There is nothing to plot: no hyperparameter has several values. Give one a "
                "vector, and leave it out of at."
            )
        chosen = chosen.only(*hyperparameters)
        heights = np.asarray(self.log_evidence)[chosen.cells]
        peak = np.unravel_index(np.nanargmax(heights), heights.shape)
        for one in hyperparameters:
            if one.dimension not in [shown.dimension for shown in plane]:
                chosen = chosen.at(one, chosen.values(one)[peak[one.dimension]])
        return chosen, plane

    def plot(self, ax: Any = None, *, at: Any = None, over: Any = None, **style: Any) -> Any:
        """Draw a curve or contours with the peak marked, and return the matplotlib axes.

        Other hyperparameters are held at the peak. The arguments are as for a prediction.
        """
        (chosen, plane), (ax,) = self._through_the_peak(at, over), panels(ax, 1, (6.4, 4.8))
        chosen = on_plane(chosen, *plane) if plane[1:] else chosen.ascending(plane[0], MOST_CELLS)
        heights, x = np.asarray(self.log_evidence)[chosen.cells], _axis(ax, "x", chosen, plane[0])
        if plane[1:]:
            y, image = _axis(ax, "y", chosen, plane[1]), as_image(heights, *plane)
            shades = import_extra("matplotlib", "plot").colormaps["viridis"](
                np.linspace(0, 1, len(_LEVELS))
            )
            style = {
                "levels": _LEVELS,
                "extend": "min",
                "colors": None if "cmap" in style else shades,
            } | style
            contours = ax.contourf(x, y, image - image.max(), **style)
            ax.figure.colorbar(contours, ax=ax, label="log evidence, less its best", format="%g")
            row, column = np.unravel_index(image.argmax(), image.shape)
            ax.plot(x[column], y[row], "k+", markersize=10)
        else:
            ax.plot(
                x, heights.ravel(), **{"marker": "o", "markevery": [np.nanargmax(heights)]} | style
            )
            ax.set_ylabel("log evidence")
        entitle(ax, *chosen.fixed)
        return ax

    def summary(self) -> Text:
        """The range of each hyperparameter, and its value at the peak."""
        ranges = {one.caption.name: one.values for one in self._layout.coordinates}
        rows = [(k, ranges[k].min(), ranges[k].max(), numbers(x)) for k, x in self.best.items()]
        edges = [k for k, x in self.best.items() if np.isin(x, np.sort(ranges[k])[[0, -1]]).any()]
        notes = [f"The peak is at an end of the values of {k}; try a wider range." for k in edges]
        return Text("\n".join([repr(self), *table(("from", "to", "best"), rows), *notes]))

    def __repr__(self) -> str:
        sizes = zip(self._places.legend.captions, self._places.axes, strict=True)
        return f"EvidenceSurface({', '.join(f'{c.name}: {axis.shape[-1]:,}' for c, axis in sizes)})"
