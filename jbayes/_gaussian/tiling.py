"""How much work to do at once.

A chunk is what one step of a compiled loop handles, and on a CPU it should fit a core's cache. A
block is what one call from the host handles, and should take a few milliseconds.
"""

from typing import NamedTuple

from jbayes._foundation.device import on_cpu

_ACCELERATOR_CHUNK = 1 << 25  # elements of the widest temporary array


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
    return Tiling((chunk,), (_power_of_two(2**33 / max(dense, 1) ** 2, chunk, 1 << 15),))


def spread(cells: int, shape: tuple[int, ...], last: int) -> tuple[int, ...]:
    """A tile of about `cells` cells in a grid of `shape`, if possible `last` or more across."""
    sides = [_power_of_two(2 * length - 1, 1, cells) for length in shape]
    tile = [1] * (len(shape) - 1) + [min(last, sides[-1])]
    room = cells // tile[-1]
    while room > 1 and (short := [k for k, side in enumerate(sides) if tile[k] < side]):
        tile[min(short, key=tile.__getitem__)] *= 2
        room //= 2
    return tuple(tile)


def for_grid(shape: tuple[int, ...]) -> Tiling:
    """For a grid whose variance is a product of thin matrices."""
    tile = spread(1 << 20, shape, 1024) if on_cpu() else spread(_ACCELERATOR_CHUNK, shape, 1 << 13)
    return Tiling(tile, tile)
