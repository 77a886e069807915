"""Maps larger than memory, computed a tile at a time and written as they are made."""

import itertools
import math
import mmap
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from jbayes._data.grid import Grid
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import fetch, fetch_part
from jbayes._runtime.progress import progress_bar
from jbayes._runtime.trees import replace

# The values in one tile of one result: 128 MB. Two tiles are in memory at once.
_TILE = 1 << 24
_QUANTITIES = ("mean", "variance", "std")

Place = tuple[slice, ...]


def _require_targets(grid: Grid, targets: Mapping[str, Any]) -> None:
    if not isinstance(grid, Grid):
        raise InputError(f"grid must be a jb.Grid, not a {type(grid).__name__}.")
    if not targets:
        raise InputError("There is nowhere to write; pass an array as mean=, variance= or std=.")
    for name, target in targets.items():
        if not (hasattr(target, "__setitem__") and hasattr(target, "shape")):
            raise InputError(
                f"{name} must be an array to write into, such as numpy.lib.format.open_memmap or "
                f"zarr.create_array makes, not a {type(target).__name__}."
            )
        if tuple(target.shape[: len(grid.shape)]) != grid.shape:
            raise InputError(f"{name} has shape {target.shape} but the grid has {grid.shape}.")
        if np.dtype(target.dtype).kind != "f":
            raise InputError(f"{name} holds {target.dtype}, which would round; use a float array.")


def _whole_chunks(shape: tuple[int, ...], targets: Sequence[Any], room: int) -> list[int]:
    """The least box that splits no stored chunk: of every target, as far as there is room."""
    box = [1] * len(shape)
    for target in targets:
        if stored := getattr(target, "shards", None) or getattr(target, "chunks", None):
            both = list(map(min, map(math.lcm, box, stored), shape))
            box = both if math.prod(box) == 1 or math.prod(both) <= room else box
    return box


def _tile_shape(shape: tuple[int, ...], targets: Sequence[Any]) -> list[int]:
    """Whole chunks of arrays that are stored in chunks, and whole lines where they fit."""
    room = _TILE // math.prod(targets[0].shape[len(shape) :])
    tile, axes = _whole_chunks(shape, targets, room), range(len(shape))
    # A tile that cut across the lines of a file would touch all of its pages.
    strides = getattr(targets[0], "strides", None) or [0] * len(shape)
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


def _ask(question: Callable[[Grid], Any], part: Grid, targets: Mapping[str, Any]) -> list[Any]:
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
                f"{tiles[-1].shape}. Several outputs need a last axis."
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


def _write(targets: Mapping[str, Any], place: Place, tiles: list[Any], grid: Grid) -> None:
    for target, values in zip(targets.values(), tiles, strict=True):
        target[place] = values
    for array in (*targets.values(), *grid.rasters):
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
            memmap, a Zarr array, an HDF5 data set or an ordinary array.
        variance: The same, for the variance.
        std: The same, for the standard deviation.

    Example:
        >>> post = jb.fit([0, 1, 2], [1, 3, 5], jb.basis.Polynomial(1), noise_variance=1.0)
        >>> mean = np.empty(3)
        >>> jb.write_map(post.predict, jb.Grid([0, 5, 10]), mean=mean)
        >>> mean.round(6).tolist()
        [0.0, 13.0, 26.0]
    """
    given = zip(_QUANTITIES, (mean, variance, std), strict=True)
    targets = {name: target for name, target in given if target is not None}
    _require_targets(grid, targets)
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
        if isinstance(target, np.memmap):
            target.flush()
