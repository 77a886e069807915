"""The names of columns and the levels of categories, as JSON that keeps their types."""

import datetime
import decimal
import importlib
import math
import sys
import uuid
import zoneinfo
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._tables.captions import Caption
from jbayes._tables.categories import Spare
from jbayes._tables.columns import Columns
from jbayes._tables.dates import Clock


def _read_moment(text: str, zone: str | None) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(text)
    return moment if zone is None else moment.astimezone(zoneinfo.ZoneInfo(zone))


def _pandas() -> Any:
    # Only pandas makes such labels, so whoever predicts with them has it.
    return importlib.import_module("pandas")


_READERS: dict[str, Callable[..., Hashable]] = {
    "tuple": lambda *items: items,
    "spare": Spare,
    "float": float,
    "bytes": bytes.fromhex,
    "decimal": decimal.Decimal,
    "uuid": uuid.UUID,
    "datetime": _read_moment,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "duration": datetime.timedelta,
    "datetime64": np.datetime64,
    "interval": lambda *parts: _pandas().Interval(*parts),
    "period": lambda *parts: _pandas().Period(*parts),
}


def _parts(label: Any) -> tuple[Any, ...]:
    """The name of a label's reader and then its arguments; or nothing, if it has none."""
    pandas: Any = sys.modules.get("pandas")
    match label:
        case tuple():
            return "tuple", *label
        case Spare():
            return "spare", label.value
        case float():
            return "float", str(label)
        case bytes():
            return "bytes", label.hex()
        case decimal.Decimal() | uuid.UUID() | np.datetime64():
            return type(label).__name__.lower(), str(label)
        case datetime.datetime():
            return "datetime", label.isoformat(), getattr(label.tzinfo, "key", None)
        case datetime.date() | datetime.time():
            return "date" if isinstance(label, datetime.date) else "time", label.isoformat()
        case datetime.timedelta():
            return "duration", label.days, label.seconds, label.microseconds
    if pandas and isinstance(label, pandas.Interval):
        return "interval", label.left, label.right, label.closed
    if pandas and isinstance(label, pandas.Period):
        return "period", str(label.start_time), label.freqstr
    return ()


def write_label(label: Any) -> Any:
    """Text, a number or None as itself, and anything else as [its type, its parts...]."""
    if isinstance(label, np.generic) and label.dtype.kind in "biufU":
        label = label.item()
    if label is None or isinstance(label, str | int):
        return label
    if isinstance(label, float) and math.isfinite(label):
        return label
    record = [write_label(part) for part in _parts(label)]
    if not record or (read_label(record) != label and label == label):
        raise InputError(
            f"The label {label!r}, of type {type(label).__name__}, cannot be saved. Make it text, "
            "a number, a date or a tuple of those, and fit again."
        )
    return record


def read_label(record: Any) -> Any:
    if isinstance(record, list):
        return _READERS[record[0]](*map(read_label, record[1:]))
    if record is None or isinstance(record, str | int | float):
        return record
    raise TypeError("a label is not text, a number or a list")


def _write_caption(caption: Caption) -> dict[str, Any]:
    record = {"name": caption.name, "type": caption.dtype, "attributes": caption.attributes}
    clock = {"clock": caption.clock._asdict()} if caption.clock else {}
    return record | clock | ({"crs": caption.crs} if caption.crs else {})


def _read_caption(record: dict[str, Any]) -> Caption:
    told = record.get("clock")
    clock = Clock(*(str(told[key]) for key in ("zone", "calendar", "period"))) if told else None
    name, dtype, attributes = (str(record[key]) for key in ("name", "type", "attributes"))
    return Caption(name, dtype, attributes, clock=clock, crs=str(record.get("crs", "")))


def write_columns(columns: Columns) -> dict[str, Any]:
    return {
        "count": columns.width,
        "names": write_label(columns.names),
        "levels": [[index, write_label(levels)] for index, levels in columns.levels],
        "outputs": write_label(columns.outputs),
        "captions": list(map(_write_caption, columns.captions)),
        "response": _write_caption(columns.response),
        "typed": columns.are_typed,
        "gaps": list(map(list, columns.gaps)),
        "remarks": list(columns.remarks),
    }


def read_columns(record: dict[str, Any]) -> Columns:
    return Columns(
        width=record["count"],
        names=read_label(record["names"]),
        levels=tuple((index, read_label(levels)) for index, levels in record["levels"]),
        outputs=read_label(record["outputs"]),
        captions=tuple(map(_read_caption, record["captions"])),
        response=_read_caption(record["response"]),
        are_typed=bool(record.get("typed", record["captions"])),
        gaps=tuple((int(index), int(count)) for index, count in record.get("gaps", ())),
        remarks=tuple(map(str, record.get("remarks", ()))),
    )
