"""What dates were before they became seconds since 1970: their calendar, zone and period."""

import datetime
import importlib
import zoneinfo
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jbayes._runtime.decoding import pandas_array
from jbayes._runtime.numbers import is_calendar_date

DATE, DURATION = "datetime64[us]", "timedelta64[us]"
# cftime's names for the calendars that agree with NumPy's on the time since 1970.
_CIVIL = ("", "standard", "proleptic_gregorian")
# Times with no zone are read as UTC, so these agree with them.
_UTC = ("", "UTC", "Etc/UTC")


class Clock(NamedTuple):
    """How some dates are told. Each part is empty if they have none."""

    zone: str = ""  # a name such as "America/Denver", or an offset such as "-0700"
    calendar: str = ""  # cftime's
    period: str = ""  # the frequency of pandas's periods

    @property
    def tzinfo(self) -> datetime.tzinfo | None:
        if self.zone.startswith(("+", "-")):
            return datetime.datetime.strptime(self.zone, "%z").tzinfo
        return zoneinfo.ZoneInfo(self.zone) if self.zone else None

    def differs(self, other: "Clock") -> str:
        """Words for how these dates cannot be compared with the other's, and the remedy."""
        own, others = ("" if c.calendar in _CIVIL else c.calendar for c in (self, other))
        if own != others:
            return (
                f"is in the {own or 'standard'} calendar, but {{other}} is in the "
                f"{others or 'standard'} calendar; convert it with xarray's "
                f".convert_calendar({others or 'standard'!r})"
            )
        if other.zone not in _UTC and not self.zone:
            return (
                f"has no time zone, but {{other}} is in {other.zone}; give it one, as with "
                f"pandas's .tz_localize({str(other.tzinfo)!r})"
            )
        if self.zone not in _UTC and not other.zone:
            return (
                f"is in the time zone {self.zone}, but {{other}} has none; convert it to that "
                "clock and drop its zone, as with pandas's .tz_convert(zone).tz_localize(None)"
            )
        return ""

    def on_calendar(self, microseconds: np.ndarray) -> np.ndarray:
        """Times since 1970 as cftime's dates."""
        cftime = importlib.import_module("cftime")
        return cftime.num2date(microseconds, "microseconds since 1970-01-01", self.calendar)

    def parse(self, text: str) -> Any:
        """A date in ISO 8601, as told by this clock."""
        moment = np.datetime64(text, "us").item()
        if not self.calendar:
            return moment.replace(tzinfo=self.tzinfo)
        cftime = importlib.import_module("cftime")
        return cftime.datetime(*moment.timetuple()[:6], calendar=self.calendar)

    def for_pandas(self, dates: np.ndarray) -> Any:
        """Dates in UTC with their zone again; or as periods, if each is the start of one."""
        if not (self.zone or self.period):
            return dates
        index = importlib.import_module("pandas").DatetimeIndex(dates)
        if self.zone:
            # By name, so that pandas 2 takes the zone from pytz, as it does for the user's times.
            return index.tz_localize("UTC").tz_convert(getattr(self.tzinfo, "key", self.tzinfo))
        periods = index.to_period(self.period)
        return periods if (periods.start_time == index).all() else dates


def _zone(moment: Any) -> str:
    if (zone := getattr(moment, "tzinfo", None)) is None:
        return ""
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo's; pytz's
        return name
    return moment.strftime("%z").replace("+0000", "UTC")


def is_missing(label: Any) -> bool:
    """Whether a label is None, NaN or one of pandas's marks for a gap."""
    return label is None or type(label).__name__ == "NAType" or label != label


def first_of(values: Any) -> Any:
    """The first value of an array, a series or nested lists that is not missing; or None."""
    if isinstance(values, jax.Array | Mapping):
        return 0.0
    if (cells := pandas_array(values)) is not None:
        values = cells
    elif hasattr(type(values), "dims") or isinstance(values, np.ndarray):
        values = np.asarray(values).flat
    elif hasattr(type(values), "iloc") and values.ndim == 2:
        values = (column for _, column in values.items())
    elif isinstance(values, str | bytes) or not getattr(values, "ndim", np.iterable(values)):
        return getattr(values, "as_py", lambda: values)()  # Arrow wraps its values
    return next((cell for cell in map(first_of, values) if not is_missing(cell)), None)


def time_type(values: Any) -> tuple[str, Clock | None]:
    """NumPy's type for dates or durations, or "" for anything else; and the clock of dates."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        name = str(dtype.newbyteorder("=")) if dtype.kind in "mM" else ""
        return name, Clock() if dtype.kind == "M" else None
    first = first_of(values)
    if is_calendar_date(first):
        return DATE, Clock(calendar=first.calendar)
    if hasattr(first, "start_time"):
        return DATE, Clock(period=first.freqstr)
    if isinstance(first, datetime.date | np.datetime64):
        unit = getattr(dtype, "unit", "us")  # of pandas's zoned times
        return f"datetime64[{unit}]", Clock(_zone(first))
    return DURATION if isinstance(first, datetime.timedelta | np.timedelta64) else "", None
