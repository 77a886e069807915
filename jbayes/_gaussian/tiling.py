"""How much work to do at once.

A chunk is what one step of a compiled loop handles, and on a CPU it should fit a core's cache. A
block is what one call from the host handles, and should take a few milliseconds.
"""

import math
from typing import NamedTuple

from jbayes._foundation.device import on_cpu

_ACCELERATOR_CHUNK = 1 << 25  # elements of the widest temporary array
_LONGEST_LINE = 1 << 13  # cells along one axis of a tile, each with hundreds of functions


class Tiling(NamedTuple):
    """The shapes of a chunk and of a block."""

    chunk: tuple[int, ...]
    block: tuple[int, ...]


def _power_of_two(count: float, least: int, most: int) -> int:
    return min(max(1 << max(int(count).bit_length() - 1, 0), least), most)


def is_small(points: int, size: int) -> bool:
    """Whether a job on so many points and features takes about a millisecond, however compiled."""
    return size <= 100 and points * size <= 1 << 15


def for_rows(dense: int, size: int) -> Tiling:
    """For points, under a basis of `size` features of which `dense` have no structure."""
    if not on_cpu():
        chunk = _power_of_two(_ACCELERATOR_CHUNK / max(dense, size**0.75), 1 << 10, 1 << 20)
        return Tiling((chunk,), (8 * chunk,))
    chunk = _power_of_two(dense / 2, 256, 2048)
    return Tiling((chunk,), (_power_of_two(2**29 / max(dense, 1) ** 2, 4 * chunk, 1 << 15),))


def spread(cells: int, shape: tuple[int, ...], last: int) -> tuple[int, ...]:
    """A tile of about `cells` cells in a grid of `shape`, if possible `last` or more across."""
    sides = [_power_of_two(2 * length - 1, 1, cells) for length in shape]
    tile = [1] * (len(shape) - 1) + [min(last, sides[-1], cells)]
    room = cells // tile[-1]
    while room > 1 and (short := [k for k, side in enumerate(sides) if tile[k] < side]):
        tile[min(short, key=tile.__getitem__)] *= 2
        room //= 2
    return tuple(tile)


def for_grid(shape: tuple[int, ...], copies: int = 1, width: int = 0) -> Tiling:
    """For `copies` sums of thin matrix products on a grid, with `width` more values to a line."""
    cells = _power_of_two((1 << 20 if on_cpu() else _ACCELERATOR_CHUNK) / copies, 64, 1 << 30)
    tile = spread(cells, shape, 1024 if on_cpu() else 1 << 13)
    lines = _power_of_two(4 * cells / max(width, 1), 1, 1 << 30)
    if math.prod(tile[:-1]) > lines:
        tile = (*spread(lines, shape[:-1], 1), tile[-1])
    tile = (*tile[:-1], min(tile[-1], max(_LONGEST_LINE // (1 + width // 256), 64)))
    tile = tuple(min(side, _LONGEST_LINE) for side in tile)
    return Tiling(tile, tile)
