"""Checked conversion of the numbers that describe a model."""

import datetime
import math
import operator
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.decoding import decoded
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import admit, fetch, first_place, is_spread
from jbayes._runtime.trees import Array, is_traced

_UTC_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_NEW_YEAR_1970 = {"year": 1970, "month": 1, "day": 1} | dict.fromkeys(
    ("hour", "minute", "second", "microsecond"), 0
)
# Float64 holds every whole number up to this one.
_EXACT = 2**53


def is_calendar_date(cell: Any) -> bool:
    """Whether a value is one of cftime's dates, whose calendar may be a climate model's."""
    return hasattr(cell, "calendar") and hasattr(cell, "has_year_zero")


def _read_cell(cell: Any) -> float:
    """One element of an object or text array as a number."""
    if isinstance(cell, str | bytes):
        raise TypeError
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return np.nan
    if is_calendar_date(cell):
        return (cell - cell.replace(**_NEW_YEAR_1970)).total_seconds()
    if isinstance(cell, datetime.datetime) and cell.tzinfo is not None:
        return (cell - _UTC_EPOCH).total_seconds()
    cell = getattr(cell, "start_time", cell)  # of a pandas Period
    if isinstance(cell, datetime.date | np.datetime64):
        return float(_seconds(np.asarray(np.datetime64(cell))))
    if isinstance(cell, np.timedelta64):
        return float(_seconds(np.asarray(cell)))
    return cell.total_seconds() if isinstance(cell, datetime.timedelta) else float(cell)


def _seconds(times: np.ndarray) -> np.ndarray:
    if times.dtype.kind == "M":
        times = times - np.datetime64(0, "s")
    if np.datetime_data(times.dtype)[0] in ("Y", "M"):  # of their average length
        times = times.astype("m8[s]")
    return np.asarray(times / np.timedelta64(1, "s"))


def _read_cells(cells: np.ndarray, name: str) -> np.ndarray:
    times = (cell for cell in cells.flat if isinstance(cell, datetime.datetime) and cell == cell)
    if len({time.tzinfo is None for time in times}) > 1:
        raise InputError(f"{name} has times with a zone and times without; give every one a zone.")
    numbers = np.empty(cells.shape)
    for index, cell in np.ndenumerate(cells):
        try:
            numbers[index] = _read_cell(cell)
        except (TypeError, ValueError):
            place = f" in row {index[0]}" if index else ""
            shown = cell.item() if isinstance(cell, np.generic) else cell
            raise InputError(
                f"{name} has {shown!r}{place}, which is not a real number; convert it to a number, "
                "a date or a duration."
            ) from None
    return numbers


def as_numeric(value: Any, name: str) -> Array:
    """`value` as an array of real numbers, uncopied and in its own dtype where it already is one.

    Masked and missing entries become NaN. Dates become seconds since 1970 (UTC), and durations
    seconds. JAX arrays on an accelerator, or on several devices, stay there.
    """
    if isinstance(value, jax.Array) and not jnp.iscomplexobj(value):
        stays = is_traced(value) or is_spread(value)
        if stays or any(device.platform != "cpu" for device in value.devices()):
            return admit(value)
    elif isinstance(value := decoded(value), np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.nan, as_numeric(value.data, name))
    elif isinstance(value, Mapping):
        raise InputError(
            f"{name} is a {type(value).__name__}; pass one of its entries, or a frame of several."
        )
    try:
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} is not rectangular; give each row the same length.") from error
    if array.dtype.kind in "biuf" and array.dtype.itemsize <= 8:
        return array.astype(array.dtype.newbyteorder("="), copy=False).view()
    if array.dtype.kind in "mM":
        return _seconds(array)
    if array.dtype.kind == "c":
        raise InputError(f"{name} is complex; pass its real part or its modulus.")
    if jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(float)
    return _read_cells(np.asarray(value, dtype=object), name)


def noted(array: Array, **notes: Any) -> Array:
    """A float64 copy whose dtype says what the numbers were, until `check_settings` reads it."""
    return array.astype(np.dtype(np.float64, metadata={**notes_on(array), **notes}))


def notes_on(value: Any) -> Mapping[str, Any]:
    """The "unit" of durations that became numbers, the "dates" that did, or a series's "labels"."""
    return getattr(getattr(value, "dtype", None), "metadata", None) or {}


def with_labels_of(value: Any, array: Array) -> Array:
    """The numbers of a setting, with its labels noted if it is a series indexed by text."""
    has_labels = hasattr(value, "iloc") and all(isinstance(k, str) for k in value.index)
    return noted(array, labels=tuple(value.index)) if has_labels else array


def _holds_durations(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_durations, value[:50]))
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    return kind == "m" or isinstance(value, datetime.timedelta) or "unit" in notes_on(value)


def _holds_dates(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_dates, value[:1]))
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    return kind in ("M", "O") or isinstance(value, datetime.date) or is_calendar_date(value)


def is_exact(number: Any) -> bool:
    """Whether a value is a number that float64 tells apart from its neighbours."""
    return isinstance(number, float) or (isinstance(number, int) and abs(number) <= _EXACT)


def as_float(value: Any, name: str) -> Array:
    """`value` as float64, in memory that later changes to `value` do not reach."""
    array = as_numeric(value, name)
    if isinstance(array, np.ndarray):
        return noted(array, unit="seconds") if _holds_durations(value) else array.astype(np.float64)
    return array.astype(float) if is_traced(array) else fetch(array).astype(np.float64)


def ones(*shape: int) -> np.ndarray:
    """Ones, which are read-only and take no memory."""
    return np.broadcast_to(1.0, shape)


def require(holds: Array, message: str) -> None:
    """Raise unless a condition holds everywhere. Under a trace there is no value to check."""
    if not is_traced(holds) and not holds.all():
        raise InputError(message)


def in_row(bad: Array) -> str:
    """Words for where the first true flag is, to follow a fault. Empty for a single number."""
    if is_traced(bad) or not (bad.ndim and bad.any()):
        return ""
    return f" in row {first_place(bad)[0]}"


@jax.jit
def _finite_on_device(array: Array) -> Array:
    return jnp.isfinite(array).all()


def all_finite(array: Array) -> bool:
    """Whether a concrete array has no NaN or infinity, found with no large temporary array."""
    if isinstance(array, jax.Array):  # on a CPU, JAX 0.10's minimum and maximum can skip NaN
        with jax.ensure_compile_time_eval():
            return bool(_finite_on_device(array))
    # A sum is finite only if every term is, and this one takes half the time of any other pass.
    if math.isfinite(np.einsum(array, range(array.ndim), ())):
        return True
    return bool(-np.inf < array.min(initial=0) <= array.max(initial=0) < np.inf)


def as_finite(value: Any, name: str, *, rank: int | None = None) -> Array:
    """`value` as finite float64 numbers, with at most `rank` axes."""
    array = as_float(value, name)
    if rank is not None and array.ndim > rank:
        wanted = ("a single number", "a number or a vector", "at most a matrix")[rank]
        raise InputError(f"{name} has shape {array.shape} but must be {wanted}.")
    if not is_traced(array) and not all_finite(array):
        place = in_row(~np.isfinite(array))
        raise InputError(f"{name} has NaN or infinity{place}; it must be finite.")
    array = with_labels_of(value, array) if rank else array
    return noted(array, dates=value) if rank and _holds_dates(value) else array


def as_positive(value: Any, name: str, *, rank: int | None = None, or_zero: bool = False) -> Array:
    """`value` as finite float64 numbers above zero, with at most `rank` axes."""
    array = as_finite(value, name, rank=rank)
    if not is_traced(array) and not (array >= 0 if or_zero else array > 0).all():
        needed = "zero or positive" if or_zero else "positive"
        bad = array < 0 if or_zero else array <= 0
        raise InputError(f"{name} must be {needed}, not {array[bad][0]:g}{in_row(bad)}.")
    return array


def as_count(value: Any, name: str, *, least: int) -> int:
    """`value` as a whole number that is at least `least`."""
    try:
        count = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}.") from None
    if count < least:
        raise InputError(f"{name} must be at least {least}, not {count}.")
    return count


def as_interval(low: Any, high: Any) -> tuple[Array, Array]:
    """The two ends of an interval that is not empty."""
    low, high = as_finite(low, "low", rank=0), as_finite(high, "high", rank=0)
    if not is_traced(low, high):
        require(low < high, f"low must be below high, but they are {low:g} and {high:g}.")
    return low, high
