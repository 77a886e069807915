"""Maps larger than memory, computed a tile at a time and written as they are made."""

import itertools
import math
import mmap
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from jbayes._data.grid import Grid, axes_of, locations_of
from jbayes._runtime.decoding import packing_of
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import fetch, fetch_part
from jbayes._runtime.progress import progress_bar
from jbayes._runtime.trees import replace
from jbayes._tables.axes import Match, match, require_same_places

# The values in one tile of one result: 128 MB. Two tiles are in memory at once.
_TILE = 1 << 24

Place = tuple[slice, ...]


class _Target(NamedTuple):
    """An array to write into, and how it lies along the grid if it is labelled."""

    array: Any
    found: Match | None

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's shape, with the grid's axes first."""
        if self.found is None:
            return tuple(self.array.shape)
        own = zip(self.found.dimensions, self.found.entries, strict=True)
        along = (1 if k is None else len(np.arange(self.array.shape[k])[at]) for k, at in own)
        return (*along, *(self.array.shape[k] for k in self.found.others))

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The shape of the chunks in which the array is stored, if it is."""
        stored = getattr(self.array, "shards", None) or getattr(self.array, "chunks", None)
        return stored if stored and all(isinstance(size, int) for size in stored) else None

    def write(self, place: Place, values: Any) -> None:
        packing = packing_of(self.array)
        if packing.keys() & {"scale_factor", "add_offset"}:
            values = (values - packing.get("add_offset", 0)) / packing.get("scale_factor", 1)
        if (fill := packing.get("_FillValue", packing.get("missing_value"))) is not None:
            values = np.where(np.isnan(values), np.ravel(fill)[0], values)
        if self.found is None:
            self.array[place] = values
        else:
            self.found.write(self.array, place, values)


def _as_target(grid: Grid, array: Any, name: str) -> _Target:
    is_fixed = (
        not array.flags.writeable if isinstance(array, np.ndarray) else isinstance(array, jax.Array)
    )
    if is_fixed or not all(hasattr(array, needed) for needed in ("__setitem__", "shape", "dtype")):
        raise InputError(
            f"{name} must be an array to write into, such as numpy.lib.format.open_memmap or "
            f"zarr.create_array makes, not a {'read-only ' * is_fixed}{type(array).__name__}."
        )
    target = _Target(array, match(array, axes_of(grid), name))
    if target.found:
        require_same_places(array, target.found, locations_of(grid), name)
    if target.shape[: len(grid.shape)] != grid.shape:
        raise InputError(
            f"{name} has shape {array.shape} but the grid has {grid.shape}; give it that shape."
        )
    if np.dtype(array.dtype).kind != "f":
        raise InputError(f"{name} holds {array.dtype}, which would round; use a float array.")
    return target


def _as_targets(grid: Grid, **arrays: Any) -> dict[str, _Target]:
    if not isinstance(grid, Grid):
        raise InputError(
            f"grid must be a jb.Grid, not a {type(grid).__name__}; jb.Grid.like makes that of a "
            "DataArray."
        )
    if all(array is None for array in arrays.values()):
        raise InputError("There is nowhere to write; pass an array as mean=, variance= or std=.")
    return {k: _as_target(grid, array, k) for k, array in arrays.items() if array is not None}


def _whole_chunks(shape: tuple[int, ...], targets: Sequence[_Target], room: int) -> list[int]:
    """The least box that splits no stored chunk: of every target, as far as there is room."""
    box = [1] * len(shape)
    for target in targets:
        if stored := target.chunks:
            both = list(map(min, map(math.lcm, box, stored), shape))
            box = both if math.prod(box) == 1 or math.prod(both) <= room else box
    return box


def _tile_shape(shape: tuple[int, ...], targets: Sequence[_Target]) -> list[int]:
    """Whole chunks of arrays that are stored in chunks, and whole lines where they fit."""
    room = _TILE // math.prod(targets[0].shape[len(shape) :])
    tile, axes = _whole_chunks(shape, targets, room), range(len(shape))
    # A tile that cut across the lines of a file would touch all of its pages.
    strides = getattr(targets[0].array, "strides", None) or [0] * len(shape)
    for axis in sorted(axes, key=lambda axis: (abs(strides[axis]), -axis)):
        while tile[axis] < shape[axis] and 2 * math.prod(tile) <= room:
            tile[axis] *= 2
        tile[axis] = max(min(tile[axis], shape[axis]), 1)
    return tile


def _part(grid: Grid, place: Place) -> Grid:
    return replace(
        grid,
        axes=tuple(map(fetch_part, grid.axes, place)),
        rasters=tuple(fetch_part(raster, place) for raster in grid.rasters),
        mask=None if grid.mask is None else fetch_part(grid.mask, place),
    )


def _ask(question: Callable[[Grid], Any], part: Grid, targets: Mapping[str, _Target]) -> list[Any]:
    if part.mask is not None and not part.mask.any():
        return [np.nan] * len(targets)
    answer, tiles = question(part), []
    for name, target in targets.items():
        if not hasattr(answer, "variance") and name != "mean":
            raise InputError(f"The question gives a mean alone; for {name}, pass post.predict.")
        tiles.append(fetch(getattr(answer, name) if hasattr(answer, "variance") else answer))
        if tiles[-1].shape != part.shape + tuple(target.shape[len(part.shape) :]):
            raise InputError(
                f"{name} has shape {target.shape}, but on {part.shape} cells the question gives "
                f"{tiles[-1].shape}. Give it a last axis if, and only if, y had one for outputs."
            )
    return tiles


def _release(array: Any) -> None:
    """Drop a memmap's pages from this process, which would otherwise keep all that it touched."""
    mode = "c"
    while isinstance(array, np.ndarray):
        mode, array = getattr(array, "mode", mode), array.base
    # A copy-on-write map holds its changes nowhere else.
    if isinstance(array, mmap.mmap) and mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        array.madvise(mmap.MADV_DONTNEED)


def _write(targets: Mapping[str, _Target], place: Place, tiles: list[Any], grid: Grid) -> None:
    for target, values in zip(targets.values(), tiles, strict=True):
        target.write(place, values)
    for array in (*(target.array for target in targets.values()), *grid.rasters):
        _release(array)


def write_map(
    question: Callable[[Grid], Any],
    grid: Grid,
    *,
    mean: Any = None,
    variance: Any = None,
    std: Any = None,
) -> None:
    """Ask a question on a grid of any size, tile by tile, and write the answer into arrays.

    Memory does not grow with the grid. One tile is written while the next is computed.

    Args:
        question: `post.predict`, `post.latent`, `post.predict_mean`, or any function from a grid
            to a distribution or a mean on it.
        grid: Where to ask. Its rasters may be memmaps.
        mean: An array of the grid's shape, with a last axis if there are several outputs: a
            memmap, a Zarr array, an HDF5 data set or an ordinary array. An `xarray.DataArray` is
            matched to the grid by its dimensions and coordinates.
        variance: The same, for the variance.
        std: The same, for the standard deviation.

    Example:
        >>> post = jb.fit([0, 1, 2], [1, 3, 5], jb.basis.Polynomial(1), noise_variance=1.0)
        >>> mean = np.empty(3)
        >>> jb.write_map(post.predict, jb.Grid([0, 5, 10]), mean=mean)
        >>> mean.round(6).tolist()
        [0.0, 13.0, 26.0]
    """
    targets = _as_targets(grid, mean=mean, variance=variance, std=std)
    tile = _tile_shape(grid.shape, list(targets.values()))
    corners = list(itertools.product(*map(range, itertools.repeat(0), grid.shape, tile)))
    writing: Future[None] | None = None
    with ThreadPoolExecutor(1) as writer:
        for corner in progress_bar("writing the map", iterable=corners, unit="tile"):
            place = tuple(slice(a, a + size) for a, size in zip(corner, tile, strict=True))
            try:
                tiles = _ask(question, _part(grid, place), targets)
            except InputError as error:
                raise InputError(f"In the tile that starts at cell {corner}: {error}") from None
            if writing:
                writing.result()
            writing = writer.submit(_write, targets, place, tiles, grid)
            del tiles
    if writing:
        writing.result()
    for target in targets.values():
        if isinstance(target.array, np.memmap):
            target.array.flush()
