"""A grid as the columns of a model."""

from collections.abc import Hashable, Sequence

import numpy as np

from jbayes._data.grid import Grid
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import first_place
from jbayes._runtime.trees import Array, is_traced, namespace
from jbayes._tables.captions import Caption, Levels, codes, require_alike
from jbayes._tables.categories import encode, has_spares, places_among, time_codes
from jbayes._tables.columns import Columns
from jbayes._tables.table import Categories, require_names
from jbayes.basis._sites import Sites


def layout_of(grid: Grid, columns: Columns) -> tuple[int, ...]:
    """The column that each axis and raster supplies, or -1 for an axis that supplies none."""
    names = (*grid.names, *grid.raster_names) if grid.names else ()
    read: Sequence[Hashable] = [name for name in names if name not in grid.unread]
    if names and columns.names and all(isinstance(n, str) for n in columns.names):
        require_names(names, columns.names, "The grid")
        lone = [name for name, size in zip(names, grid.shape, strict=False) if size == 1]
        read = columns.names if set(read) <= {*columns.names, *lone} else ()
    elif not grid.unread:
        read = ()
    if len(read) == columns.width:
        return tuple(read.index(name) if name in read else -1 for name in names)
    if len(grid.axes) + len(grid.rasters) != columns.width:
        raise InputError(
            f"The grid has {len(grid.axes)} axes and {len(grid.rasters)} further columns, but the "
            f"model was fitted to {columns.width} column(s); give one for each."
        )
    if set(grid.raster_names) <= set(columns.names or ()):
        # Rasters go where their names say, and the unnamed axes fill the other places in order.
        placed = tuple(map(columns.find, grid.raster_names))
        return (*(index for index in range(columns.width) if index not in placed), *placed)
    return tuple(range(columns.width))


def _filled(raster: Array, mask: Array | None, name: str, may_be_missing: bool) -> Array:
    """A raster that is finite, or missing if it may be. Masked cells copy one that is not."""
    xp = namespace(raster, mask)
    if mask is not None and raster.size:
        raster = xp.where(mask, raster, raster.ravel()[xp.argmax(mask)])
    if not is_traced(raster) and (mask is None or mask.any()) and not xp.isfinite(raster).all():
        bad = xp.isinf(raster) if may_be_missing else ~xp.isfinite(raster)
        if bad.any():
            cell = first_place(bad & (True if mask is None else mask))
            raise InputError(
                f"{name} is {raster[cell]} in cell {cell}; fill it in, or leave such cells out "
                "with grid.where(mask)."
            )
    return raster


def _input(grid: Grid, k: int, may_be_missing: bool = False) -> tuple[Array, Caption]:
    """One of the axes, or of the rasters that follow them."""
    if k < len(grid.axes):
        return grid.axes[k], grid.captions[k]
    k -= len(grid.axes)
    raster = _filled(grid.rasters[k], grid.mask, grid.raster_names[k], may_be_missing)
    return raster, grid.raster_captions[k]


def _levels_held(array: Array, caption: Caption, name: str) -> Levels:
    held = encode(array, None, name)[1]
    labelled = zip(caption.levels or (), codes(caption.levels or ()), strict=True)
    return tuple(level for level, code in labelled if code in held) or held


def _as_column(array: Array, given: Caption, columns: Columns, index: int) -> Array:
    """The numbers of an axis or a raster as the model reads them."""
    wanted = columns.caption(index)
    name = f"The grid's column {wanted.name!r}"
    if wanted.levels and has_spares(wanted.levels):
        if given.levels is None:
            return encode(array, wanted.levels, name)[0]
        xp, places = namespace(array), places_among([*given.levels, None], wanted.levels, name)
        return xp.asarray(places)[xp.nan_to_num(array, nan=len(given.levels)).astype(int)]
    if given.levels is None:
        if wanted.levels is None:
            require_alike(given if columns.are_typed else wanted, wanted, name, "the training data")
        elif given.is_time and not is_traced(array):
            return time_codes(array, given, wanted.levels, name)
        else:  # levels that are not numbers are given by their places
            encode(array, tuple(codes(wanted.levels)), name)
        return array
    held = _levels_held(np.nan_to_num(array), given, name)
    if wanted.levels is None and any(isinstance(level, str) for level in held):
        raise InputError(
            f"{name} holds text, where the model needs numbers. Select one of its entries, or give "
            'it a Categorical term; or, to fit each entry on its own, rename it "output".'
        )
    code = dict(zip(wanted.levels or (), codes(wanted.levels or ()), strict=True))
    for level in (level for level in held if wanted.levels and level not in code):
        raise InputError(
            f"{name} has {level!r}, which is not a level; list it in Categorical(levels=...), or "
            "leave such cells out with grid.where(mask)."
        )
    numbers = np.array([code.get(k, 0) for k in given.levels] if code else given.levels, float)
    return namespace(array).asarray(numbers)[namespace(array).nan_to_num(array).astype(int)]


def grid_sites(grid: Grid, columns: Columns) -> Sites:
    """A grid as the sites of a model with the given columns."""
    layout = layout_of(grid, columns)
    optional = {*columns.may_be_missing, *(k for k, own in columns.levels if has_spares(own))}
    inputs = (_input(grid, k, index in optional) for k, index in enumerate(layout))
    arrays = [
        _as_column(array, caption, columns, index) if index >= 0 else array
        for (array, caption), index in zip(inputs, layout, strict=True)
    ]
    if len(grid.axes) > 1:
        return Sites(arrays, layout, grid.mask)
    read = (arrays[k].astype(float) for k in map(layout.index, range(columns.width)))
    return Sites((namespace(*arrays).stack(list(read), axis=1),), mask=grid.mask)


def grid_columns(grid: Grid, categories: Categories, unread: Sequence[str]) -> Columns:
    """The columns of a model that is fitted to a grid, less the axes that it does not read."""
    captions = grid.captions + grid.raster_captions
    read = [k for k, caption in enumerate(captions) if caption.name not in unread]
    names = tuple(captions[k].name for k in read) if grid.names else None
    columns = Columns(len(read), names).captioned(captions[k]._replace(name="") for k in read)
    levels = {
        (index := columns.find(key)): given or _levels_held(*_input(grid, read[index]), "X")
        for key, given in categories
    }
    return columns._replace(levels=tuple(sorted(levels.items())))
