"""What a column was before it became numbers, kept so that results can be labelled with it."""

import datetime
import json
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from jbayes._runtime.decoding import PACKING
from jbayes._runtime.errors import InputError
from jbayes._runtime.extras import import_extra
from jbayes._runtime.numbers import as_float, is_exact
from jbayes._tables.dates import DATE, DURATION, Clock, time_type

Levels = tuple[Hashable, ...]

# A coordinate with any of these attributes describes a coordinate reference system.
_SAYS_CRS = {"crs_wkt", "spatial_ref", "grid_mapping_name"}


class Caption(NamedTuple):
    """A name, a type and attributes. It is static in a pytree, so every part is hashable."""

    name: str = ""
    dtype: str = ""  # of dates and durations, and of xarray's coordinates
    attributes: str = "{}"  # xarray's, as JSON
    levels: Levels | None = None  # of a category
    clock: Clock | None = None  # of dates, if it is known
    crs: str = ""  # the name and the attributes of xarray's grid mapping, as JSON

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
        units = attrs.get("units") or (self.clock and self.clock.zone)
        return f"{attrs.get('long_name') or self.name}{f' [{units}]' if units else ''}"

    def over(self, other: "Caption") -> "Caption":
        """This caption, with `other` supplying what it leaves blank."""
        own = {key: value for key, value in self._asdict().items() if value != getattr(BLANK, key)}
        return other._replace(**own)

    @property
    def _no_time(self) -> Any:
        """What stands for a missing date or duration."""
        return None if self.clock and self.clock.calendar else np.array("NaT", self.dtype)

    def restore(self, numbers: np.ndarray) -> np.ndarray:
        """The dates (in UTC), durations or labels that some numbers stand for."""
        if self.levels and not all(map(is_exact, self.levels)):
            return _as_labels(self.levels)[numbers.astype(int)]
        if self.dtype and (gaps := np.isnan(numbers)).any():
            if not self.is_time:
                return numbers
            return np.where(gaps, self._no_time, self.restore(np.nan_to_num(numbers)))
        if self.is_time:
            # Multiplying seconds since 1970 by 10⁶ would round, so the fraction is scaled apart.
            whole = np.floor(numbers)
            ticks = whole.astype(np.int64) * 10**6 + np.rint((numbers - whole) * 1e6).astype(int)
            if self.clock and self.clock.calendar:
                return self.clock.on_calendar(ticks)
            numbers = ticks.astype(DATE if self.dtype.startswith("date") else DURATION)
        cast = numbers.astype(
            self.dtype or (np.array(self.levels) if self.levels else numbers).dtype
        )
        return cast if np.array_equal(cast.astype(numbers.dtype), numbers) else numbers


BLANK = Caption()


def codes(levels: Levels) -> list[float]:
    """The number that stands for each level: itself if float64 holds them all, or its place."""
    numbers: Any = levels if all(map(is_exact, levels)) else range(len(levels))
    return list(map(float, numbers))


def _as_labels(levels: Levels) -> np.ndarray:
    """Labels in a type that files can hold: dates, durations or integers if all are, or text."""
    for kind, dtype in ((datetime.date, DATE), (datetime.timedelta, DURATION)):
        if all(isinstance(level, kind) for level in levels):
            return Caption(dtype=dtype).restore(np.asarray(as_float(levels, "labels")))
    if all(isinstance(level, int) and abs(level) < 2**63 for level in levels):
        return np.array(levels)
    return np.array([str(level) for level in levels])


def _as_json(value: Any) -> str:
    def plain(part: Any) -> Any:
        return part.tolist() if isinstance(part, np.ndarray | np.generic) else str(part)

    return json.dumps(value, default=plain)


def _crs(array: Any) -> str:
    each = ((name, one.attrs) for name, one in array.coords.variables.items() if not one.ndim)
    return next((_as_json(found) for found in each if _SAYS_CRS & found[1].keys()), "")


def caption_of(values: Any) -> Caption:
    """The caption of an array, a list, a series or an `xarray.DataArray`."""
    name, (dtype, clock) = getattr(values, "name", None), time_type(values)
    caption = Caption(name if isinstance(name, str) else "", dtype, clock=clock)
    if hasattr(type(values), "ncattrs"):
        attrs = {key: values.getncattr(key) for key in values.ncattrs()}
    elif is_data_array(values):
        numeric = values.dtype.name if values.dtype.kind in "iuf" else ""
        attrs, caption = values.attrs, caption._replace(dtype=dtype or numeric, crs=_crs(values))
    else:
        return caption
    kept = {str(key): value for key, value in attrs.items() if key not in PACKING}
    return caption._replace(attributes=_as_json(kept))


def _in_words(caption: Caption) -> str:
    """What kind of value a column has, where its numbers cannot be compared with another kind's."""
    if caption.is_time:
        return "dates" if caption.dtype.startswith("date") else "durations"
    units = str(caption.attrs.get("units", ""))
    return f"numbers of {units}" if " since " in units else "numbers"


def _crs_differs(given: str, wanted: str) -> str:
    if not (given and wanted) or given == wanted:
        return ""
    own, other = ({**json.loads(text)[1], "GeoTransform": None} for text in (given, wanted))
    if own == other:
        return ""
    own_crs, other_crs = map(import_extra("pyproj", "raster").CRS.from_cf, (own, other))
    if own_crs.equals(other_crs, ignore_axis_order=True):
        return ""
    return f"is in {own_crs.name}, but {{other}} is in {other_crs.name}; use .rio.reproject"


def require_alike(given: Caption, wanted: Caption, name: str, other: str) -> None:
    """Refuse values whose numbers would not mean what the other's do.

    Plain numbers can stand for anything, since dates reach `jit` only as seconds.
    """
    own, others = _in_words(given), _in_words(wanted)
    if own not in ("numbers", others) and (given.is_time or others != "numbers"):
        undecoded = " since " in own + others
        remedy = "decode both with xarray.decode_cf" if undecoded else f"convert it to {others}"
        fault = f"holds {own}, but {{other}} holds {others}; {remedy}"
    elif given.clock and wanted.clock:
        fault = given.clock.differs(wanted.clock)
    else:
        fault = _crs_differs(given.crs, wanted.crs)
    if fault:
        raise InputError(f"{name} {fault.replace('{other}', other)}.")


def is_data_array(value: Any) -> bool:
    """Whether `value` is an `xarray.DataArray`, without importing xarray."""
    return all(hasattr(type(value), name) for name in ("dims", "coords", "dtype"))
