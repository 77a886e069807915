"""Axes, and their labels."""

from typing import Any

import numpy as np

from jbayes._display.text import time_unit
from jbayes._runtime.errors import InputError
from jbayes._runtime.extras import import_extra
from jbayes._tables.captions import Caption


def literal(label: Any) -> str:
    """A label that matplotlib will neither read as mathematics nor leave out of a legend."""
    text = str(label).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" * text.startswith("_") + text


def panels(ax: Any, count: int, size: tuple[float, float] = (6.4, 4.2), **options: Any) -> Any:
    """`count` axes in an array: the caller's, or else those of a new figure."""
    if ax is None:
        pyplot = import_extra("matplotlib.pyplot", "plot")
        return pyplot.subplots(
            1, count, figsize=size, layout="constrained", squeeze=False, **options
        )[1][0]
    given = np.ravel(ax)
    if not all(hasattr(one, "pcolormesh") for one in given):
        raise InputError(f"ax must be matplotlib axes, not {type(ax).__name__}; or leave it out.")
    if len(given) != count:
        raise InputError(
            f"This plot needs {count} axes, but ax has {len(given)}; pass {count}, or leave ax out."
        )
    return given


def unwrapped(axes: np.ndarray) -> Any:
    return axes[0] if len(axes) == 1 else axes


def _in_years(date: Any) -> float:
    start = date.replace(month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
    return date.year + (date - start) / (start.replace(year=date.year + 1) - start)


def along(axis: Any, caption: Caption, values: np.ndarray) -> np.ndarray:
    """Label one axis of a plot for some values, and return them as matplotlib can draw them."""
    title = caption.title
    if values.dtype.kind == "m":  # matplotlib has no durations
        seconds = values / np.timedelta64(1, "s")
        unit, length = time_unit(abs(seconds).max())
        values, title = seconds / length, f"{title} [{unit}]"
    elif caption.clock and caption.clock.calendar:  # nor any calendar but ours
        values, title = np.array(list(map(_in_years, values))), f"{title} [year]"
    elif values.dtype.kind == "M":
        dates = import_extra("matplotlib.dates", "plot")
        zone = caption.clock and caption.clock.tzinfo
        axis.axis_date(zone)
        axis.set_major_locator(locator := dates.AutoDateLocator(zone, minticks=3, maxticks=8))
        axis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
    axis.set_label_text(literal(title))
    return values


def entitle(ax: Any, *parts: str) -> None:
    """Set the title, unless there is nothing to say."""
    if any(parts):
        ax.set_title(literal(", ".join(filter(None, parts))))
