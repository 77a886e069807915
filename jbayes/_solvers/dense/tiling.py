"""How much work to do at once.

A chunk is what one step of a compiled loop handles: on a CPU it should fit a core's cache, and on
an accelerator a small share of its memory. A block is what one call from the host handles, and
should take a few milliseconds.
"""

import math
from typing import NamedTuple

from jbayes._runtime.device import memory_bytes, on_cpu, results_stay
from jbayes._runtime.padding import power_below

_LANE = 1024  # the fewest rows of a chunk that are worth a total of their own


class Tiling(NamedTuple):
    """The shapes of a chunk and of a block."""

    chunk: tuple[int, ...]
    block: tuple[int, ...]


def _power_of_two(count: float, least: int, most: int) -> int:
    return min(max(power_below(count), least), most)


def _widest() -> int:
    """The entries of an accelerator's widest temporary array. Past 2²⁶, nothing runs faster."""
    return _power_of_two(memory_bytes() / 512, 1 << 20, 1 << 26)


def for_rows(dense: int, size: int) -> Tiling:
    """For points, under a basis of `size` features of which `dense` have no structure."""
    if not on_cpu():
        chunk = _power_of_two(_widest() / max(dense, size**0.75), 1 << 8, 1 << 20)
        return Tiling((chunk,), (min(8 * chunk, 1 << 21),))
    chunk = _power_of_two(dense / 2, 256, 2048)
    return Tiling((chunk,), (_power_of_two(2**29 / max(dense, 1) ** 2, 4 * chunk, 1 << 15),))


def lanes(rows: int, entries: int) -> int:
    """How many separate totals, of so many `entries` each, should share a chunk of `rows`.

    One long sum with a small result would leave most of an accelerator idle.
    """
    return 1 if on_cpu() else _power_of_two(min(rows / _LANE, 2 * _widest() / entries), 1, rows)


def spread(cells: int, shape: tuple[int, ...], last: int) -> tuple[int, ...]:
    """A tile of about `cells` cells in a grid of `shape`, if possible `last` or more across."""
    sides = [_power_of_two(2 * length - 1, 1, cells) for length in shape]
    tile = [1] * (len(shape) - 1) + [min(last, sides[-1], cells)]
    room = cells // tile[-1]
    while room > 1 and (short := [k for k, side in enumerate(sides) if tile[k] < side]):
        tile[min(short, key=tile.__getitem__)] *= 2
        room //= 2
    return tuple(tile)


def _grid_limits() -> tuple[float, int, int]:
    """The cells of a tile, and the cells that it should and may have along a line."""
    if on_cpu():
        return 1 << 20, 1 << 10, 1 << 13
    # A tile that is the whole result needs no copying. Tiles for the host travel several at once.
    return memory_bytes() / 200 if results_stay() else _widest() / 8, 1 << 14, 1 << 14


def for_grid(shape: tuple[int, ...], copies: int = 1, width: int = 0) -> Tiling:
    """For `copies` sums of thin matrix products on a grid, with `width` more values to a line."""
    room, last, longest = _grid_limits()
    cells = _power_of_two(room / copies, 64, 1 << 28)
    tile = spread(cells, shape, last)
    # However short a line is, it has a coefficient for each of a hundred or so functions.
    lines = _power_of_two(4 * cells / max(width, 1 if on_cpu() else 512), 1, 1 << 30)
    if math.prod(tile[:-1]) > lines:
        tile = (*spread(lines, shape[:-1], 1), tile[-1])
    tile = (*tile[:-1], min(tile[-1], max(longest // (1 + width // 256), 64)))
    tile = tuple(min(side, longest) for side in tile)
    return Tiling(tile, tile)


def by_line(shape: tuple[int, ...], length: int, size: int) -> tuple[int, ...]:
    """A chunk for sums of squares along lines of `length` cells, under `size` features."""
    lines = 16 if on_cpu() else _power_of_two(_widest() / (32 * max(length, size)), 1, 1 << 12)
    return (*spread(lines, shape[:-1], 1), length)
