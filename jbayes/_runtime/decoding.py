"""Values as their own library decodes them: fill values, packing, masks, zones and periods."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jbayes._runtime.extras import import_extra

# The attributes that say how stored numbers stand for values, and the setting of each that
# changes nothing. "nodata" is GDAL's name for a fill value, and the others are CF's.
PACKING = {
    "_FillValue": np.nan,
    "missing_value": np.nan,
    "nodata": np.nan,
    "scale_factor": 1,
    "add_offset": 0,
    "_Unsigned": None,
}


def packing_of(value: Any) -> dict[str, Any]:
    """The attributes of an array that are yet to be applied to its numbers."""
    attrs, dtype = getattr(value, "attrs", None), getattr(value, "dtype", None)
    if not (isinstance(attrs, Mapping) and isinstance(dtype, np.dtype) and dtype.kind in "iuf"):
        return {}
    given = {key: attrs[key] for key in PACKING if attrs.get(key) is not None}
    return {
        "missing_value" if key == "nodata" else key: setting
        for key, setting in given.items()
        if np.any((setting == setting) & (setting != PACKING[key]))
        if key == "_Unsigned" or not isinstance(setting, str)  # Zarr holds a fill value in base 64
    }


def _unpacked(value: Any, packing: dict[str, Any]) -> np.ndarray:
    xarray, stored = import_extra("xarray", "xarray"), np.asarray(value)
    dataset = xarray.Dataset({"values": ("cell", stored.ravel(), packing)})
    return xarray.decode_cf(dataset)["values"].values.reshape(stored.shape)


def _read_netcdf(variable: Any) -> np.ndarray:
    masks, scales = variable.mask, variable.scale
    variable.set_auto_maskandscale(True)
    try:
        return variable[...]
    finally:
        variable.set_auto_mask(masks)
        variable.set_auto_scale(scales)


def pandas_array(value: Any) -> Any:
    """The values of a series, an index or a `DataArray`, if their type is one of pandas's own."""
    if not type(getattr(value, "dtype", None)).__module__.startswith("pandas"):
        return None
    return value.data if hasattr(type(value), "dims") else getattr(value, "array", value)


def _from_pandas(cells: Any) -> Any:
    """Zoned times in UTC, and periods as their starts."""
    if getattr(cells.dtype, "tz", None) is not None:
        return cells.tz_convert(None)
    return cells.start_time if hasattr(cells, "to_timestamp") else cells


def decoded(value: Any) -> Any:
    """`value` in a form from which NumPy would lose nothing, or else as a masked array."""
    library = type(value).__module__.partition(".")[0]
    if library == "netCDF4":
        return _read_netcdf(value)
    if library == "dask":
        return decoded(value.compute())
    if packing := packing_of(value):
        return _unpacked(value, packing)
    if isinstance(value, list | tuple) and value and isinstance(value[0], np.ma.MaskedArray):
        return np.ma.stack(value)
    cells = pandas_array(value)
    return value if cells is None else _from_pandas(cells)
