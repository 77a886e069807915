"""What a column was before it became numbers, kept so that results can be labelled with it."""

import datetime
import json
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from jbayes._runtime.numbers import as_float

_DATE, _DURATION = "datetime64[us]", "timedelta64[us]"


class Caption(NamedTuple):
    """A name, a type and attributes. It is static in a pytree, so every part is hashable."""

    name: str = ""
    dtype: str = ""  # of dates and durations, and of xarray's coordinates
    attributes: str = "{}"  # xarray's, as JSON
    # Present for categories. Numbers stand for themselves, and any others are given by position.
    levels: tuple[Hashable, ...] | None = None

    @property
    def is_time(self) -> bool:
        """Whether the numbers are seconds that stand for dates or durations."""
        return self.dtype.startswith(("datetime64", "timedelta64"))

    @property
    def attrs(self) -> dict[str, Any]:
        return json.loads(self.attributes)

    @property
    def title(self) -> str:
        """The name as a plot shows it."""
        attrs = self.attrs
        units = f" [{attrs['units']}]" if attrs.get("units") else ""
        return f"{attrs.get('long_name') or self.name}{units}"

    def over(self, other: "Caption") -> "Caption":
        """This caption, with `other` supplying what it leaves blank."""
        own = {key: value for key, value in self._asdict().items() if value != getattr(BLANK, key)}
        return other._replace(**own)

    def restore(self, numbers: np.ndarray) -> np.ndarray:
        """The dates, durations or labels that some numbers stand for."""
        if self.levels and not all(isinstance(level, int | float) for level in self.levels):
            return _as_labels(self.levels)[numbers.astype(int)]
        if self.is_time:
            # Multiplying seconds since 1970 by 10⁶ would round, so the fraction is scaled apart.
            whole = np.floor(numbers)
            ticks = whole.astype(np.int64) * 10**6 + np.rint((numbers - whole) * 1e6).astype(int)
            numbers = ticks.astype(_DATE if self.dtype.startswith("date") else _DURATION)
        cast = numbers.astype(
            self.dtype or (np.array(self.levels) if self.levels else numbers).dtype
        )
        return cast if np.array_equal(cast.astype(numbers.dtype), numbers) else numbers


BLANK = Caption()


def _as_labels(levels: tuple[Hashable, ...]) -> np.ndarray:
    """Labels in a type that files can hold: dates or durations if they all are, or else text."""
    for kind, dtype in ((datetime.date, _DATE), (datetime.timedelta, _DURATION)):
        if all(isinstance(level, kind) for level in levels):
            return Caption(dtype=dtype).restore(np.asarray(as_float(levels, "labels")))
    return np.array([str(level) for level in levels])


def _time_type(values: Any) -> str:
    dtype = getattr(values, "dtype", None)
    kind = getattr(dtype, "kind", None)
    if kind in ("m", "M"):
        return str(dtype) if isinstance(dtype, np.dtype) else _DATE if kind == "M" else _DURATION
    # Polars's types have no `kind`, but say whether they are numeric.
    if kind not in (None, "O") or getattr(dtype, "is_numeric", bool)():
        return ""
    try:
        first = next(iter(values), None)
    except TypeError:
        first = values
    if isinstance(first, datetime.date | np.datetime64):
        return _DATE
    return _DURATION if isinstance(first, datetime.timedelta | np.timedelta64) else ""


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def caption_of(values: Any) -> Caption:
    """The caption of an array, a list, a series or an `xarray.DataArray`."""
    name, dtype = getattr(values, "name", None), _time_type(values)
    caption = Caption(name if isinstance(name, str) else "", dtype)
    if not is_data_array(values):
        return caption
    attrs = json.dumps({str(key): value for key, value in values.attrs.items()}, default=_plain)
    numeric = values.dtype.name if values.dtype.kind in "iuf" else ""
    return Caption(caption.name, dtype or numeric, attrs)


def is_data_array(value: Any) -> bool:
    """Whether `value` is an `xarray.DataArray`, without importing xarray."""
    return all(hasattr(type(value), name) for name in ("dims", "coords", "dtype"))
