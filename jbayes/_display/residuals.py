"""Pictures of predictions beside the observations that they did not see."""

from typing import Any

import numpy as np
import scipy.special

from jbayes._display.canvas import along, entitle, literal, panels
from jbayes._display.selection import Selection

# Each panel shows at most this many rows, which include those that were predicted worst.
_MOST_DOTS = 5000
# The colours of a map of residuals run between minus and plus this.
_COLOUR_RANGE = 3.0


def _shown(residual: np.ndarray) -> np.ndarray:
    """The flat positions of the rows to draw, in order of their residuals."""
    known = np.flatnonzero(np.isfinite(residual))
    order = known[np.argsort(residual.ravel()[known])]
    if len(order) <= _MOST_DOTS:
        return order
    ranks = len(order) * scipy.special.ndtr(np.linspace(-5, 5, _MOST_DOTS))
    return order[np.unique(ranks.astype(int))]


def _against_predictions(ax: Any, mean: Any, observed: Any, quantity: str, **style: Any) -> None:
    ax.scatter(mean, observed, **style)
    ax.axline((mean[0], mean[0]), slope=1, color="black", linewidth=0.8)
    ax.set(xlabel=literal(f"predicted {quantity}"), ylabel=literal(f"observed {quantity}"))


def _against_the_normal(ax: Any, residual: np.ndarray, shown: np.ndarray, **style: Any) -> None:
    ranked = np.sort(residual[np.isfinite(residual)])
    values = residual.ravel()[shown]
    expected = scipy.special.ndtri((np.searchsorted(ranked, values) + 0.5) / len(ranked))
    ax.scatter(expected, values, **style)
    ax.axline((0, 0), slope=1, color="black", linewidth=0.8)
    ax.set(xlabel="normal quantile", ylabel="residual")


def _by_place(ax: Any, chosen: Selection, cells: Any, residual: np.ndarray, **style: Any) -> None:
    plane = chosen.plane(None) or chosen.layout.coordinates[:1]
    numbers = [one.numbers[chosen.positions[one.dimension]][cells[one.dimension]] for one in plane]
    residual = residual[known := ~np.isnan(numbers).any(axis=0)]
    places = [
        along(axis, one.caption, chosen.values(one)[cells[one.dimension][known]])
        for axis, one in zip((ax.xaxis, ax.yaxis), plane, strict=False)
    ]
    if len(places) == 1:
        ax.scatter(*places, residual, **style)
        ax.axhline(0, color="black", linewidth=0.8)
        ax.set_ylabel("residual")
        return
    colours = {"cmap": "coolwarm", "vmin": -_COLOUR_RANGE, "vmax": _COLOUR_RANGE}
    dots = ax.scatter(*places, c=residual, **colours | {"s": style["s"]})
    ax.figure.colorbar(dots, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label="residual")


def plot_residuals(chosen: Selection, rows: Any, ax: Any, **style: Any) -> Any:
    """See `Check.plot`. `rows` has the `mean`, `observed` and `residual` of every row."""
    mean, observed, residual = (a[chosen.cells] for a in (rows.mean, rows.observed, rows.residual))
    axes, shown = panels(ax, 3, (13.0, 4.0)), _shown(residual)
    cells, style = np.unravel_index(shown, residual.shape), {"s": 10} | style
    quantity = chosen.layout.quantity.title or "y"
    _against_predictions(axes[0], mean[cells], observed[cells], quantity, **style)
    _against_the_normal(axes[1], residual, shown, **style)
    _by_place(axes[2], chosen, cells, residual[cells], **style)
    entitle(axes[1], *chosen.fixed)
    return axes
