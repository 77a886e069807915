"""Which entries of the precision can be other than zero, and the order in which they are kept.

The unknowns are the nodes of each mesh, finest first, and then the dense weights. The entries
come in three runs: each unknown with those after it within two nodes on its own mesh; each node
with the 3 × 3 nodes around it on each coarser mesh; and each unknown with each dense weight.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, overload

import jax
import numpy as np

from jbayes._runtime.device import require_memory
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import Array
from jbayes._solvers.lattice.capacity import capacity
from jbayes._solvers.lattice.dissection import Level, dissect
from jbayes._solvers.lattice.frontal import Plan
from jbayes._solvers.lattice.schedule import schedule
from jbayes._solvers.lattice.tiles import NOWHERE
from jbayes.basis._lattice import FEWEST_NODES, Meshes

# By the number of axes: the longest side of a box that is not cut, in cells.
_LEAF = {1: 48, 2: 14}
# By the number of axes: the cuts that make one depth of the tree.
_CUTS_AT_ONCE = {1: 3, 2: 1}
# By the number of axes: the side of a tile, a power of two. Fronts on a line are small.
_TILE = {1: 16, 2: 64}
# All lattices with up to this many unknowns are padded to one length.
_FEW_UNKNOWNS = 512


def window(axes: int, low: int, high: int) -> np.ndarray:
    """All the offsets from `low` to `high` on each axis, last axis fastest: (axes, count)."""
    return np.array(list(itertools.product(range(low, high + 1), repeat=axes)), np.int32).T


@overload
def number(places: np.ndarray, shape: Sequence[int]) -> np.ndarray: ...
@overload
def number(places: Array | Sequence[Array], shape: Sequence[int | Array]) -> Array: ...
def number(places: Array | Sequence[Array], shape: Sequence[int | Array]) -> Array:
    """The flat index of places (axes, ...) in an array of a shape."""
    index = places[0]
    for axis in range(1, len(shape)):
        index = index * shape[axis] + places[axis]
    return index


def _nodes(shape: tuple[int, ...]) -> np.ndarray:
    return np.indices(shape, np.int32).reshape(len(shape), -1)


def _numbered(places: np.ndarray, shape: tuple[int, ...], start: int) -> np.ndarray:
    """The unknown at each place of a mesh, or -1 beyond its edge."""
    inside = np.all([(p >= 0) & (p < n) for p, n in zip(places, shape, strict=True)], axis=0)
    return np.where(inside, start + number(places, shape), -1)


class Pattern(NamedTuple):
    """The meshes, and the number of dense weights beside them."""

    meshes: Meshes
    dense: int

    @property
    def axes(self) -> int:
        return len(self.meshes.shape)

    @property
    def nodes(self) -> int:
        return self.meshes.starts[-1]

    @property
    def size(self) -> int:
        return self.nodes + self.dense

    @property
    def half(self) -> int:
        """The entries that each unknown has in the first run."""
        return 5**self.axes // 2 + 1

    def pairs(self) -> Iterator[tuple[int, int, int]]:
        """Each mesh with each coarser one, and where their entries begin."""
        start = self.size * self.half
        for fine, coarse in itertools.combinations(range(self.meshes.scales), 2):
            yield fine, coarse, start
            start += math.prod(self.meshes.shapes[fine]) * 3**self.axes

    @property
    def dense_start(self) -> int:
        """Where the third run begins."""
        counts = (math.prod(self.meshes.shapes[fine]) for fine, _, _ in self.pairs())
        return self.size * self.half + sum(counts) * 3**self.axes

    @property
    def entries(self) -> int:
        return self.dense_start + self.size * self.dense

    @property
    def padded_size(self) -> int:
        """The length to which a kernel's arrays over the unknowns are padded."""
        kind = "unknowns", self.axes, self.meshes.scales, self.meshes.ratio, self.dense
        return capacity(kind, self.size, _FEW_UNKNOWNS)

    @property
    def values_each(self) -> int:
        """The most entries that an unknown can have, and one more for a right-hand side."""
        return self.half + (self.meshes.scales - 1) * 3**self.axes + self.dense + 1

    @property
    def padded_values(self) -> int:
        """The padded length of an array over the entries and then the unknowns."""
        return min(self.padded_size * self.values_each, NOWHERE)

    @property
    def floats(self) -> float:
        """About the most memory that a fit holds at once, in float64 numbers."""
        fronts = 450 if self.axes == 1 else 125 * math.log2(self.nodes)
        return self.nodes * (fronts + 25 * self.dense + self.dense**2 / 8)

    def neighbours(self) -> np.ndarray:
        """The unknowns in the 5 × 5 window of each, and -1 beyond the edge."""
        offsets = window(self.axes, -2, 2)
        found = [
            _numbered(_nodes(shape)[:, :, None] + offsets[:, None, :], shape, start)
            for shape, start in zip(self.meshes.shapes, self.meshes.starts, strict=False)
        ]
        alone = np.where(offsets.any(axis=0), -1, np.arange(self.nodes, self.size)[:, None])
        return np.concatenate([*found, alone], dtype=np.int32)

    def kinds(self) -> np.ndarray:
        """The stencil of each unknown: by its mesh and its distance from the edges, or its own."""
        found, each = [], FEWEST_NODES**self.axes
        for k, shape in enumerate(self.meshes.shapes):
            nodes, ends = _nodes(shape), np.array(shape)[:, None]
            kind = np.minimum(nodes, 2) + np.maximum(nodes - ends + 3, 0)
            found.append(k * each + number(kind, (FEWEST_NODES,) * self.axes))
        dense = len(found) * each + np.arange(self.dense)
        return np.concatenate([*found, dense]).astype(np.int32)

    def _overlaps(self, fine: int, coarse: int) -> np.ndarray:
        """For each node of one mesh, the nodes of a coarser one whose functions overlap its own."""
        shapes, ratio = self.meshes.shapes, self.meshes.ratio ** (coarse - fine)
        nodes = _nodes(shapes[fine])[:, :, None]
        places = (nodes - 1) // ratio + window(self.axes, 0, 2)[:, None, :]
        found = _numbered(places, shapes[coarse], self.meshes.starts[coarse])
        return np.where((places <= nodes // ratio + 1).all(axis=0), found, -1)

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and column of each entry. The row is -1 where the entry is always zero."""
        runs = [(0, self.neighbours()[:, -self.half :])]
        runs += [(self.meshes.starts[a], self._overlaps(a, b)) for a, b, _ in self.pairs()]
        runs.append((0, np.tile(np.arange(self.nodes, self.size), (self.size, 1))))
        rows = [run.ravel() for _, run in runs]
        columns = [np.repeat(start + np.arange(len(run)), run.shape[1]) for start, run in runs]
        return np.concatenate(rows, dtype=np.int32), np.concatenate(columns, dtype=np.int32)

    def levels(self) -> list[Level]:
        """The dissection, by the cells of the finest mesh that each unknown's function covers."""
        meshes = list(zip(self.meshes.strides, map(_nodes, self.meshes.shapes), strict=True))
        everywhere = np.full((self.axes, self.dense), max(self.meshes.shape))
        first = np.hstack([*((nodes - 1) * stride for stride, nodes in meshes), -everywhere])
        last = np.hstack([*((nodes + 1) * stride - 1 for stride, nodes in meshes), everywhere])
        return dissect(
            first,
            last,
            self.meshes.shape,
            *self.ends(),
            leaf=_LEAF[self.axes],
            cuts_at_once=_CUTS_AT_ONCE[self.axes],
            side=_TILE[self.axes],
        )

    def plan(self) -> Plan:
        """How to factorise a matrix of this pattern."""
        steps = schedule(self.levels(), _TILE[self.axes], self.padded_size)
        return Plan(steps, self.entries, self.size, self.padded_values, self.padded_size)


class Layout(NamedTuple):
    """All that is worked out once for a pattern."""

    plan: Plan
    kinds: Array  # on the device, padded
    neighbours: Array  # on the device, padded


def require_room(pattern: Pattern) -> None:
    """Refuse a lattice whose factor cannot fit in memory."""
    shape = " × ".join(f"{nodes:,}" for nodes in pattern.meshes.shape)
    remedy = "use a coarser mesh, fit the region in pieces, or use fewer other features"
    subject = f"A lattice of {shape} nodes, with {pattern.dense:,} other feature(s),"
    require_memory(pattern.floats, subject, remedy)
    if pattern.size * pattern.values_each >= 2**31 - 1:
        raise InputError(f"{subject} has more entries than can be indexed; {remedy}.")


@functools.lru_cache(maxsize=2)
def _layout(pattern: Pattern, device: Any) -> Layout:
    spare = pattern.padded_size - pattern.size
    kinds = np.pad(pattern.kinds(), (0, spare))
    neighbours = np.pad(pattern.neighbours().clip(0), ((0, spare), (0, 0)))
    with jax.ensure_compile_time_eval():
        return Layout(pattern.plan(), *jax.device_put((kinds, neighbours)))


def layout(pattern: Pattern) -> Layout:
    """The layout of a pattern. The last two are remembered."""
    return _layout(pattern, jax.default_device.value)
