"""Arrays and their layout as an `xarray.Dataset`."""

import json
from typing import Any

import numpy as np

from jbayes._display.places import Coordinate, Layout
from jbayes._runtime.errors import InputError
from jbayes._runtime.extras import import_extra


def one_each(values: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """`values` on the host, if there is one for each element of a result."""
    if (values := np.asarray(values)).shape != shape:
        raise InputError(
            f"{name} has shape {values.shape}; give it the result's shape, which is {shape}."
        )
    return values


def _values(coordinate: Coordinate) -> Any:
    values, clock = np.array(coordinate.values), coordinate.caption.clock
    return clock.for_pandas(values) if clock and values.dtype.kind == "M" else values


def _describes(transform: str, coordinates: list[Coordinate]) -> bool:
    """Whether GDAL's origin and cell size put the cells where these coordinates do."""
    left, width, _, top, _, height = map(float, transform.split())

    def lies_along(numbers: np.ndarray, edge: float, step: float) -> bool:
        centres = edge + step * (np.arange(len(numbers)) + 0.5)
        return bool(np.allclose(numbers, centres, rtol=0, atol=1e-6 * abs(step)))

    each = ((left, width), (top, height))
    return all(any(lies_along(one.numbers, *axis) for one in coordinates) for axis in each)


def _grid_mapping(layout: Layout) -> dict[str, Any]:
    """The coordinate that holds the coordinate reference system, if there is one."""
    captions = [one.caption for one in layout.coordinates] + [c for c, _, _ in layout.rasters]
    for name, attrs in (json.loads(caption.crs) for caption in captions if caption.crs):
        if not (
            layout.rasters or _describes(attrs.get("GeoTransform", "0 " * 6), layout.coordinates)
        ):
            attrs.pop("GeoTransform", None)
        return {name: ((), 0, attrs)}
    return {}


def _storable(rows: Any) -> Any:
    """The labels of rows, unless they have gaps, tuples or intervals, which no file holds."""
    if rows is None or rows.nlevels > 1 or rows.hasnans:
        return None
    if hasattr(rows, "categories"):
        rows = rows.categories[rows.codes]
    is_plain = rows.dtype.kind != "O" or rows.inferred_type in ("string", "period")
    return rows if is_plain else None


def _coordinates(layout: Layout) -> list[tuple[str, Any]]:
    names = layout.dimensions
    found: list[tuple[str, Any]] = [
        (one.caption.name, (names[one.dimension], _values(one), one.caption.attrs))
        for one in layout.coordinates
    ]
    for caption, along, values in layout.rasters:
        found.append((caption.name, ([names[k] for k in along], values, caption.attrs)))
    if "point" in names and (rows := _storable(layout.rows)) is not None:
        found.append(("point", ("point", rows)))
    return found


def as_dataset(
    layout: Layout, shape: tuple[int, ...], variables: dict[str, tuple[Any, dict[str, Any]]]
) -> Any:
    """A dataset of some arrays of one shape, each with its attributes. They are not copied."""
    xarray, coordinates = import_extra("xarray", "xarray"), _coordinates(layout)
    names = [name for name, _ in coordinates]
    if repeated := [name for name in names if [*names, *variables].count(name) > 1]:
        raise InputError(
            f"The dataset would hold two things named {repeated[0]!r}; rename that column or axis."
        )
    data = {
        name: xarray.Variable(layout.dimensions, one_each(values, shape, name), attrs)
        for name, (values, attrs) in variables.items()
    }
    for name in (mapping := _grid_mapping(layout)):
        for variable in data.values():  # a GeoTIFF takes its no-data value from the fill value
            gaps = {"_FillValue": np.nan} if variable.dtype.kind == "f" else {}
            variable.encoding = {"grid_mapping": name, **gaps}
    return xarray.Dataset(data, mapping | dict(coordinates))


def attributes(layout: Layout, statistic: str, power: int = 1) -> dict[str, str]:
    """CF attributes for a statistic of the quantity, whose units it has to some power."""
    attrs = layout.quantity.attrs
    name, units = attrs.get("long_name") or layout.quantity.name, attrs.get("units")
    found = {"long_name": f"{statistic} of {name}" if name else statistic}
    found |= {"crs": attrs["crs"]} if "crs" in attrs else {}
    return found | ({"units": units if power == 1 else f"({units})^{power}"} if units else {})
