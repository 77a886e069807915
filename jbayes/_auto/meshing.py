"""The lattice that `Auto` chooses under a `Markov` prior."""

import math

import numpy as np

from jbayes._auto.survey import Region
from jbayes._data.rows import Rows
from jbayes._runtime.device import memory_bytes
from jbayes._runtime.errors import ResolutionWarning, warn
from jbayes._solvers.lattice.pattern import Pattern, number
from jbayes._tables.columns import Columns
from jbayes.basis import Lattice
from jbayes.basis._lattice import ON_A_NODE

# Scattered sites get this many nodes each. Sites on a grid get its nodes, up to the second number.
_NODES, _MOST_NODES = 2, 6
# By the number of axes: the least room around the region, in cells, and as a share of it.
_MARGIN = {1: (32, 0.02), 2: (4, 0.0)}
# A mesh is thinned where that adds less than this share to the variance within its cells,
_FAINT = 0.1
# but not below this many nodes, which cost little.
_CHEAP = 1 << 16
_SHARE_OF_MEMORY = 0.6
# With this many others in the cell of a typical site, detail may be lost.
_CROWDED = 4
# It is, if the process has a lengthscale of fewer cells than this.
_FEWEST_CELLS = 2.0
# Cells are stretched with the process, by a power of 2 up to this one along each axis.
_MOST_STRETCH = 2


def _grid_step(values: np.ndarray) -> float | None:
    """The spacing of the evenly spaced lines on which all the values lie, if there are any."""
    lines = np.unique(values)
    gaps = np.diff(lines)
    gaps = gaps[gaps > 1e-9 * (lines[-1] - lines[0])]
    step = gaps[gaps < 1.5 * gaps.min()].mean()
    step = (lines[-1] - lines[0]) / np.round(gaps / step).sum()
    places = (lines - lines[0]) / step
    return float(step) if np.abs(places - np.round(places)).max() < ON_A_NODE else None


def _boxes(points: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """The number of the box that holds each point."""
    corners = ((points - points.min(axis=0)) / sides + ON_A_NODE).astype(np.int64).T
    return np.asarray(number(corners, tuple(corners.max(axis=1) + 1)))


def _crowding(sites: np.ndarray, sides: np.ndarray) -> float:
    """How many other sites share the box of the median one."""
    boxes = _boxes(sites, sides)
    return float(np.median(np.bincount(boxes)[boxes])) - 1


def _distinct(points: np.ndarray) -> np.ndarray:
    # As complex numbers, rows sort ten times faster.
    return points[np.unique(points[:, 0] + 1j * points[:, -1], return_index=True)[1]]


def _between_lines(steps: np.ndarray, extent: np.ndarray) -> np.ndarray:
    """A grid's spacing, divided across lines that are far apart for the rows along them."""
    cells = np.round(extent / steps)
    parts = np.minimum(np.sqrt(cells.max() / cells), _CHEAP / cells.prod())
    return steps / np.floor(parts).clip(1)


def _finest_spacing(points: np.ndarray, proportions: np.ndarray) -> np.ndarray:
    """The spacing of the data's own grid, or else one that gives most rows a cell each.

    Repeats can never have that. They get the finest mesh that is cheap, since it would otherwise
    bend to pass through their means.
    """
    extent, steps = np.ptp(points, axis=0), [_grid_step(values) for values in points.T]
    sites = _distinct(points)
    if None not in steps and np.prod(extent / np.array(steps)) <= _MOST_NODES * len(sites):
        return _between_lines(np.array(steps), extent)
    # Rounding keeps the sizes few, since each is compiled afresh.
    cells = np.log2((_NODES * len(sites)) ** (1 / len(extent)) * proportions)
    cells, most = 2 ** (np.ceil(4 * cells) / 4), max(_MOST_NODES * len(sites), _CHEAP)
    while 2 * cells.prod() <= most and _crowding(points, extent / cells) > 1:
        cells *= 2 ** (1 / len(extent))
    return extent / np.ceil(cells - ON_A_NODE)


def _variance_within(points: np.ndarray, y: np.ndarray, sides: np.ndarray) -> float:
    """Half the mean squared difference between rows that share a box."""
    boxes = _boxes(points, sides)
    counts = np.bincount(boxes)
    left = y - (np.bincount(boxes, y) / np.maximum(counts, 1))[boxes]
    return float(left @ left) / max(len(y) - int(np.count_nonzero(counts)), 1)


def _needed_spacing(points: np.ndarray, y: np.ndarray, finest: np.ndarray) -> np.ndarray:
    """A coarser spacing, where the noise hides whatever lies between its nodes."""
    spacing, noise = finest, _variance_within(points, y, 2 * finest)
    while np.prod(np.ptp(points, axis=0) / (2 * spacing)) >= _CHEAP:
        if _variance_within(points, y, 4 * spacing) > (1 + _FAINT) * noise:
            break
        spacing = 2 * spacing
    return spacing


def _covering(region: Region, origin: np.ndarray, spacing: np.ndarray, columns: Columns) -> Lattice:
    """A lattice over the region and a margin, with a node at `origin`."""
    least, share = _MARGIN[len(spacing)]
    margin = np.maximum(least, share * region.extent / spacing)
    first = np.floor((region.low - origin) / spacing - margin + ON_A_NODE)
    last = np.ceil((region.high - origin) / spacing + margin - ON_A_NODE)
    low, high = origin + first * spacing, origin + last * spacing
    return Lattice(
        low, high, (last - first + 1).astype(int), columns=map(columns.key, region.indices)
    )


def _proportions(lengths: np.ndarray) -> np.ndarray:
    """Of the cells along each axis, given the lengthscales that span it. Their product is 1."""
    stretch = np.log2(lengths) - np.log2(lengths).mean()
    return np.asarray(2 ** np.trunc(stretch).clip(-_MOST_STRETCH, _MOST_STRETCH))


def choose_lattice(
    region: Region, data: Rows, lengthscale: np.ndarray, dense: int, columns: Columns
) -> Lattice:
    """A lattice as fine as the data can use, if memory allows, beside `dense` other features."""
    points, room = data.X[:, region.indices], _SHARE_OF_MEMORY * memory_bytes() / 8
    finest = _finest_spacing(points, _proportions(np.ptp(points, axis=0) / lengthscale))
    wanted = _needed_spacing(points, np.asarray(data.y), finest)
    lattice, thinning = _covering(region, points.min(axis=0), wanted, columns), 1
    needed = Pattern(lattice.meshes, dense).floats
    while Pattern(lattice.meshes, dense).floats > room and lattice.size > _CHEAP:
        thinning = math.ceil(1.2 * thinning)
        lattice = _covering(region, points.min(axis=0), thinning * wanted, columns)
    if thinning > 1:
        warn(
            f"A lattice as fine as this data needs {8 * needed / 1e9:,.0f} GB of memory, so Auto "
            f"chose one {thinning} times coarser. Finer detail is smoothed away and counted in the "
            "variance. Fit the region in overlapping pieces to keep it.",
            ResolutionWarning,
        )
    _check_clusters(np.asarray(lattice.spacing), points, lengthscale)
    return lattice


def _check_clusters(spacing: np.ndarray, points: np.ndarray, lengthscale: np.ndarray) -> None:
    """Warn if most sites crowd into cells within which the process still varies."""
    is_coarse = (lengthscale < _FEWEST_CELLS * spacing).any()
    if is_coarse and _crowding(_distinct(points), spacing) >= _CROWDED:
        sides = " × ".join(f"{side:.3g}" for side in spacing)
        warn(
            f"The rows lie in clusters with finer detail than the lattice's cells, of {sides} in "
            "the units of X. It is smoothed away and counted in the variance. Fit each cluster "
            "alone, or pass a finer Lattice, to keep it.",
            ResolutionWarning,
        )
