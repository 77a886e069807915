"""Checked conversion of the numbers that describe a model."""

import datetime
import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import admit, fetch, first_place, is_spread
from jbayes._runtime.trees import Array, is_traced

_UTC_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def _read_cell(cell: Any) -> float:
    """One element of an object or text array as a number."""
    if isinstance(cell, str | bytes):
        raise TypeError
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return np.nan
    if isinstance(cell, datetime.datetime) and cell.tzinfo is not None:
        return (cell - _UTC_EPOCH).total_seconds()
    if isinstance(cell, datetime.date | np.datetime64):
        return float(_seconds(np.asarray(np.datetime64(cell))))
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    return float(cell)


def _seconds(times: np.ndarray) -> np.ndarray:
    if times.dtype.kind == "M":
        times = times - np.datetime64(0, "s")
    if np.datetime_data(times.dtype)[0] in ("Y", "M"):  # of their average length
        times = times.astype("m8[s]")
    return np.asarray(times / np.timedelta64(1, "s"))


def _read_cells(cells: np.ndarray, name: str) -> np.ndarray:
    numbers = np.empty(cells.shape)
    for index, cell in np.ndenumerate(cells):
        try:
            numbers[index] = _read_cell(cell)
        except (TypeError, ValueError):
            place = f" in row {index[0]}" if index else ""
            shown = cell.item() if isinstance(cell, np.generic) else cell
            raise InputError(
                f"{name} has {shown!r}{place}, which is not a real number; convert it to one."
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
    elif isinstance(value, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(value), np.nan, as_numeric(value.data, name))
    elif getattr(getattr(value, "dtype", None), "tz", None) is not None:
        value = value.to_numpy(dtype=value.dtype.base)  # zoned pandas times, as UTC
    try:
        array = np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} is not rectangular; give each row the same length.") from error
    if array.dtype.kind in "biuf":
        return array.view()
    if array.dtype.kind in "mM":
        return _seconds(array)
    if array.dtype.kind == "c":
        raise InputError(f"{name} is complex; pass its real part or its modulus.")
    if jnp.issubdtype(array.dtype, jnp.floating):
        return array.astype(float)
    return _read_cells(np.asarray(value, dtype=object), name)


def as_float(value: Any, name: str) -> Array:
    """`value` as float64, in memory that later changes to `value` do not reach."""
    array = as_numeric(value, name)
    if isinstance(array, np.ndarray):
        return array.astype(np.float64)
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
    return array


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
