"""Numbers and tables as text."""

import dataclasses
import datetime
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jbayes._runtime.trees import is_traced
from jbayes._tables.captions import BLANK, Caption

MOST_INLINE = 6
_UNITS = (("years", 365.2425 * 86400), ("days", 86400.0), ("hours", 3600.0), ("minutes", 60.0))


class Text(str):
    """A summary, which reads the same at a prompt as it does when printed."""

    def __repr__(self) -> str:
        return str(self)


def time_unit(seconds: float) -> tuple[str, float]:
    """The name, and the length in seconds, of a unit that suits a duration."""
    return next((unit for unit in _UNITS if seconds >= 2 * unit[1]), ("seconds", 1.0))


def duration(seconds: float) -> str:
    unit, length = time_unit(abs(seconds))
    return f"{seconds / length:.4g} {unit}"


def show(value: Any, caption: Caption = BLANK) -> str:
    """One number, date, duration or label. A date is told in the zone of its caption."""
    if isinstance(value, np.datetime64 | np.timedelta64) and np.isnat(value):
        return "NaT"
    if isinstance(value, np.datetime64):
        if caption.clock and (zone := caption.clock.tzinfo):
            moment = value.astype("datetime64[s]").item().replace(tzinfo=datetime.UTC)
            return moment.astimezone(zone).strftime("%Y-%m-%d %H:%M:%S %Z")
        return str(np.datetime_as_string(value.astype("datetime64[s]"), "auto")).replace("T", " ")
    if isinstance(value, np.timedelta64):
        return duration(value / np.timedelta64(1, "s"))
    return f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)


def numbers(values: Any) -> str:
    """A number, or the first few of an array."""
    flat = np.ravel(np.asarray(values))
    shown = ", ".join(f"{value:.4g}" for value in flat[:MOST_INLINE])
    return shown if len(flat) == 1 else f"[{shown}{', …' * (len(flat) > MOST_INLINE)}]"


def _argument(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        shape = "×".join(map(str, value.shape))
        is_plain = not is_traced(value) and value.ndim < 2 and value.size <= MOST_INLINE
        return numbers(value) if is_plain else f"<{shape or 'a number'}{' numbers' * bool(shape)}>"
    if isinstance(value, tuple) and len(value) > MOST_INLINE:
        return f"({', '.join(map(repr, value[:MOST_INLINE]))}, …)"
    return repr(value)


def as_call(module: Any, **changes: Any) -> str:
    """A module as the call that would make it, less what is None, with long arrays cut short."""
    fields = {f.name: getattr(module, f.name, None) for f in dataclasses.fields(module) if f.repr}
    given = {key: value for key, value in (fields | changes).items() if value is not None}
    return f"{type(module).__name__}({', '.join(f'{k}={_argument(v)}' for k, v in given.items())})"


def left_out(*missing: Any) -> list[str]:
    """A line on missing observations, if there are any, from a count for each output."""
    total = sum(map(int, missing))
    return [f"{total:,} missing observation(s) left out."] if total else []


def table(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    """Aligned lines. Each row is a label, then numbers or text."""
    cells = [
        [cell if isinstance(cell, str) else f"{float(cell):.4g}" for cell in row]
        for row in [["", *headings], *rows]
    ]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        label.ljust(first)
        + "".join(c.rjust(max(w + 2, 9)) for c, w in zip(rest, widths, strict=True))
        for label, *rest in cells
    ]
