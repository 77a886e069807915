"""Local functions on regular meshes of several scales."""

import math
from collections.abc import Hashable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jbayes._display.text import as_call
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_count, as_finite, require
from jbayes._runtime.trees import Array, replace
from jbayes._tables.columns import Columns, as_selection
from jbayes.basis._bands import khatri_rao
from jbayes.basis._base import Basis

# A prior's stencil tells apart the two nodes nearest each edge, and those between.
FEWEST_NODES = 5
# How far from a node a row may lie, in cells, and count as on it.
ON_A_NODE = 0.01
_MOST_SCALES, _COARSEST_CELLS = 3, 8


class Meshes(NamedTuple):
    """Nested meshes that share their first node, finest first."""

    shape: tuple[int, ...]  # the nodes of the finest
    scales: int
    ratio: int

    @property
    def strides(self) -> list[int]:
        """The side of each mesh's cells, in cells of the finest."""
        return [self.ratio**k for k in range(self.scales)]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The nodes of each mesh. A coarse one may reach past the far end of the finest."""
        return [
            tuple(max(-((1 - nodes) // stride) + 1, FEWEST_NODES) for nodes in self.shape)
            for stride in self.strides
        ]

    @property
    def starts(self) -> list[int]:
        """Where the nodes of each mesh begin among all of them, and then their number."""
        return np.cumsum([0, *map(math.prod, self.shapes)]).tolist()


class Lattice(Basis):
    """Piecewise linear functions on regular meshes over one or two columns, for rough fields.

    There is a function for each node of a fine mesh, and of a few coarser ones over the same
    region. Under the `Markov` prior the posterior is sparse, so a million functions are practical
    and variances are still exact. Under a `Markov` prior, `Auto` chooses the lattice.

    Args:
        low: The low corner of the region, which must hold all the data.
        high: The high corner.
        nodes: The nodes of the finest mesh along each axis, the two ends included.
        scales: How many meshes there are. Left out, up to 3, as the size allows.
        ratio: How many times coarser each mesh is than the one before.
        columns: Positions or names. Left out, the first one or two.

    Example:
        >>> jb.basis.Lattice([0, 0], [5, 3], nodes=[501, 301]).size
        161037
    """

    default_prior: ClassVar[str] = "Markov"

    low: Array
    high: Array
    meshes: Meshes = eqx.field(static=True)
    columns: tuple[Hashable, ...] | None = eqx.field(static=True)
    indices: tuple[int, ...] = eqx.field(static=True, repr=False)

    def __init__(
        self,
        low: Any,
        high: Any,
        nodes: Any,
        *,
        scales: int | None = None,
        ratio: int = 4,
        columns: Any = None,
    ) -> None:
        self.columns = as_selection(columns)
        ends = as_finite(low, "low", rank=1), as_finite(high, "high", rank=1)
        sizes = [
            as_count(n, "nodes", least=FEWEST_NODES) for n in np.ravel(np.array(nodes, object))
        ]
        lengths = {ends[0].size, ends[1].size, len(sizes)}
        axes = len(self.columns) if self.columns else max(lengths)
        if axes > 2 or not lengths <= {1, axes}:
            raise InputError(
                "A Lattice spans one or two columns, and low, high and nodes must each have one "
                "value, or one for each of them. Add other columns as terms, such as Linear."
            )
        self.low, self.high = (np.broadcast_to(end, axes).copy() for end in ends)
        require(self.low < self.high, "low must be below high in each column of a Lattice.")
        ratio = as_count(ratio, "ratio", least=2)
        if scales is None:
            fitting = (max(sizes) > _COARSEST_CELLS * ratio**k for k in range(1, _MOST_SCALES))
            scales = 1 + sum(fitting)
        scales = as_count(scales, "scales", least=1)
        if scales > 1 and (scales - 1) * math.log(ratio) > math.log(max(sizes)):
            raise InputError(
                f"With {scales} scales and a ratio of {ratio}, one cell of the coarsest mesh is "
                "larger than the region; use fewer scales."
            )
        self.meshes = Meshes(tuple(sizes * (axes // len(sizes))), scales, ratio)
        self.indices = tuple(range(axes))

    def __repr__(self) -> str:
        return as_call(self, meshes=None, nodes=self.nodes, scales=self.scales, ratio=self.ratio)

    @property
    def size(self) -> int:
        return self.meshes.starts[-1]

    @property
    def nodes(self) -> tuple[int, ...]:
        """The nodes of the finest mesh along each axis."""
        return self.meshes.shape

    @property
    def scales(self) -> int:
        return self.meshes.scales

    @property
    def ratio(self) -> int:
        return self.meshes.ratio

    @property
    def reads(self) -> tuple[int, ...]:
        return self.indices

    @property
    def spacing(self) -> Array:
        """The sides of a cell of the finest mesh."""
        return (self.high - self.low) / (np.array(self.meshes.shape) - 1.0)

    @property
    def cells(self) -> Array:
        """The sides of a cell of each mesh: (scales, axes)."""
        return np.array(self.meshes.strides, float)[:, None] * self.spacing[None, :]

    def bind(self, columns: Columns, position: int = 0) -> Basis:
        keys = self.columns or range(position, position + len(self.indices))
        indices = tuple(map(columns.find, keys))
        if len(set(indices)) < len(indices):
            raise InputError(f"Lattice has a column twice in {self.columns}; name each once.")
        return replace(self, indices=indices)

    def position(self, X: Array) -> Array:
        """The rows of X in cells of the finest mesh, from its first node: (axes, n)."""
        return (X.T[np.array(self.indices)] - self.low[:, None]) / self.spacing[:, None]

    def boxes(self, X: np.ndarray, side: int) -> np.ndarray:
        """On the host, which box of `side` cells holds each row. Rounding moves none off a node."""
        return np.maximum(self.position(X) + ON_A_NODE, 0).astype(np.int64) // side

    def features(self, X: Array) -> Array:
        position, found = self.position(X), []
        for stride, shape in zip(self.meshes.strides, self.meshes.shapes, strict=True):
            gaps = (
                along[None, :] / stride - np.arange(float(nodes))[:, None]
                for along, nodes in zip(position, shape, strict=True)
            )
            found.append(khatri_rao([jnp.maximum(1 - jnp.abs(gap), 0) for gap in gaps]))
        return jnp.concatenate(found)
