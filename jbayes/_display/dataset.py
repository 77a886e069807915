"""Arrays and their layout as an `xarray.Dataset`."""

from typing import Any

import numpy as np

from jbayes._display.places import Layout
from jbayes._runtime.errors import InputError
from jbayes._runtime.extras import import_extra


def one_each(values: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    """`values` on the host, if there is one for each element of a result."""
    if (values := np.asarray(values)).shape != shape:
        raise InputError(f"{name} has shape {values.shape}, but the result has shape {shape}.")
    return values


def as_dataset(
    layout: Layout, shape: tuple[int, ...], variables: dict[str, tuple[Any, dict[str, Any]]]
) -> Any:
    """A dataset of some arrays of one shape, each with its attributes. They are not copied."""
    xarray = import_extra("xarray", "xarray")
    names = [one.caption.name for one in layout.coordinates]
    if repeated := [name for name in names if [*names, *variables].count(name) > 1]:
        raise InputError(
            f"The dataset would hold two things named {repeated[0]!r}; rename that column or axis."
        )
    coordinates = {
        name: (layout.dimensions[one.dimension], np.array(one.values), one.caption.attrs)
        for name, one in zip(names, layout.coordinates, strict=True)
    }
    data = {
        name: (layout.dimensions, one_each(values, shape, name), attrs)
        for name, (values, attrs) in variables.items()
    }
    return xarray.Dataset(data, coordinates)


def attributes(layout: Layout, statistic: str, power: int = 1) -> dict[str, str]:
    """CF attributes for a statistic of the quantity, whose units it has to some power."""
    attrs = layout.quantity.attrs
    name, units = attrs.get("long_name") or layout.quantity.name, attrs.get("units")
    found = {"long_name": f"{statistic} of {name}" if name else statistic}
    return found | ({"units": units if power == 1 else f"({units})^{power}"} if units else {})
