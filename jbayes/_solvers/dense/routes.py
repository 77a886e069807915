"""How a basis meets a set of sites: on a grid's axes or point by point, and in what tiles."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jbayes._runtime.blocks import map_blocks
from jbayes._runtime.chunks import map_chunks
from jbayes._runtime.device import on_cpu
from jbayes._runtime.errors import InputError
from jbayes._runtime.kernel import Mode
from jbayes._runtime.mesh import first_place
from jbayes._runtime.numbers import all_finite
from jbayes._runtime.shards import worth_sharing
from jbayes._runtime.trees import Array, is_traced, namespace
from jbayes._solvers.dense import tiling
from jbayes._solvers.dense.pairs import grid_blocks, is_structured, point_blocks
from jbayes._solvers.dense.single import SingleGrid, narrowed
from jbayes.basis._base import Basis, shape_of, spans
from jbayes.basis._sites import Form, Sites

# Up to this many cells, a separable grid takes NumPy only a few milliseconds.
_FEW_CELLS = 1 << 18
# A term may multiply this many functions of rasters before each cell is better taken as a point.
_MOST_CELLWISE = 4
# NumPy finds the variance at this many points in less time than compiling would take.
_FEW_POINTS = 2048
# That holds up to this many operations.
_FEW_OPERATIONS = 6e9


class Route(NamedTuple):
    """The static facts that a kernel needs about its sites."""

    layout: tuple[int, ...] | None
    separable: bool
    chunk: tuple[int, ...]
    block: tuple[int, ...]
    mode: Mode = "optimised"
    single: bool = False  # whether the large products are float32

    def blocks(self, basis: Basis) -> list[Basis]:
        """The terms in the form that suits the sites."""
        return (grid_blocks(basis) if self.separable else None) or point_blocks(basis)

    def on_axes(self, sites: Sites) -> bool:
        """Whether all the functions vary along the axes of a grid, and none with a raster."""
        return self.separable and len(sites.arrays) == len(sites.axes)

    def assemble(
        self,
        function: Callable[[Sites], tuple[Array, ...]],
        arrays: Sequence[Array],
        outputs: int,
        lead: tuple[int, ...] = (),
        checks: int = 0,
    ) -> tuple[Array, ...]:
        """Inside a kernel: `function` over all the sites, a chunk at a time, by `map_chunks`."""
        kind, dtype = (SingleGrid, np.float32) if self.single else (Sites, np.float64)

        def tile(arrays: tuple[Array, ...]) -> tuple[Array, ...]:
            given = kind([array.astype(float) for array in arrays], self.layout)
            results = function(given if self.separable else Sites((given.points(),)))
            shaped = (part.reshape(lead + given.shape).astype(dtype) for part in results[:outputs])
            return *shaped, *results[outputs:]

        return map_chunks(
            tile, arrays, chunk=self.chunk, outputs=outputs, dtype=dtype, lead=lead, checks=checks
        )

    def run(
        self,
        kernel: Callable[..., tuple[Array, ...]],
        sites: Sites,
        outputs: int,
        lead: tuple[int, ...] = (),
    ) -> tuple[Array, ...]:
        """Outside: `kernel(arrays, route=self)` over all the sites, a block at a time.

        On a mesh, only a kernel of the form that `shards` describes is compiled just once.
        """
        bound = functools.partial(kernel, route=self)
        if self.mode == "numpy":  # which needs no padding
            results = bound(sites.arrays)
        else:
            results = map_blocks(bound, sites.arrays, block=self.block, outputs=outputs, lead=lead)
        # Beside a variance that is in range, a mean too small to hold is as good as zero.
        return tuple(narrowed(r, sites.dtype, may_vanish=r is not results[-1]) for r in results)


def _separates(basis: Basis, sites: Sites, most_cellwise: int) -> bool:
    if sites.layout is None or (blocks := grid_blocks(basis)) is None:
        return False
    rasters = set(sites.layout[len(sites.axes) :])
    cellwise = ([f.size for f in block.factors if rasters & set(f.reads)] for block in blocks)
    return all(not sizes or math.prod(sizes) <= most_cellwise for sizes in cellwise)


def choose(
    basis: Basis,
    sites: Sites,
    *,
    squares: bool = False,
    copies: int = 1,
    width: int = 0,
    by_axes: bool = True,
) -> Route:
    """The route for sums of forms, or for a sum of `squares`.

    `copies` functions are evaluated at once, with `width` more dense features than the basis has.
    Unless `by_axes`, a grid's cells are taken as points.
    """
    count = math.prod(sites.shape)
    is_plain = count and sites.dtype == "float64" and not worth_sharing(count, *sites.arrays)
    mode = basis.mode_for(count, width + copies - 1) if is_plain else "optimised"
    is_few = squares and count <= _FEW_POINTS and count * basis.size**2 <= _FEW_OPERATIONS
    mode = "numpy" if is_plain and is_few and basis.mode_for(0) == "numpy" else mode
    if by_axes and _separates(basis, sites, 0 if squares else _MOST_CELLWISE):
        if is_plain and not squares and count * copies <= _FEW_CELLS:
            mode = basis.mode_for(max(*sites.shape, count // min(sites.shape), basis.size), width)
        chunk, block = tiling.for_grid(sites.shape, copies, width)
        if squares:
            chunk = tiling.by_line(sites.shape, block[-1], basis.size)
        return Route(sites.layout, True, chunk, block, mode)
    dense = sum(term.size for term in basis.terms if squares or not is_structured(term))
    lengths = tiling.for_rows(dense + width + copies - 1, basis.size)
    chunk, block = (tiling.spread(n, sites.shape, 1) if sites.layout else (n,) for (n,) in lengths)
    return Route(sites.layout, False, chunk, block, mode)


def linear_forms(blocks: Sequence[Basis], sites: Sites, weights: Array) -> list[Form]:
    """weights · φ. Leading axes of `weights` are kept."""

    def form(term: Basis, place: slice) -> Form:
        # Under a caller's jit, only a barrier keeps XLA from handing cuBLAS a misaligned slice.
        own = weights[..., place] if on_cpu() else jax.lax.optimization_barrier(weights[..., place])
        return Form(own.reshape(*weights.shape[:-1], *shape_of(term)), sites.features(term))

    return [form(*placed) for placed in spans(blocks)]


def require_finite_features(values: Array, name: str) -> None:
    """Refuse results that the basis has made NaN or infinite, naming the first place."""
    if is_traced(values) or all_finite(values):
        return
    bad = first_place(~namespace(values).isfinite(values))
    place = f"cell {bad}" if bad[1:] else f"row {bad[0]}"
    raise InputError(
        f"The basis gives NaN or overflows at {place} of {name}; keep the inputs where its "
        "functions are defined, or rescale them."
    )


def _rim_is_finite(values: Array) -> Array:
    xp, axes = namespace(values), range(values.ndim)
    faces = (values[(slice(None),) * axis + (end,)] for axis in axes for end in (0, -1))
    return xp.stack([xp.isfinite(face).all() for face in faces]).all()


_rim_on_device = jax.jit(_rim_is_finite)


def require_finite_mean(mean: Array, sites: Sites, route: Route, name: str) -> None:
    """`require_finite_features`, at sites that are not masked."""
    if is_traced(mean) or not mean.size:
        return
    # A feature that is not finite on an axis spoils a whole line, which reaches the rim.
    rim_is_finite = _rim_is_finite if namespace(mean) is np else _rim_on_device
    if not (route.on_axes(sites) and rim_is_finite(mean)):
        require_finite_features(masked(mean, sites, 0), name)


def masked(values: Array, sites: Sites, fill: float = np.nan) -> Array:
    """`values`, with `fill` outside the mask of the sites."""
    if sites.mask is None:
        return values
    mask = sites.mask[(None,) * (values.ndim - sites.mask.ndim)]
    return namespace(values, mask).where(mask, values, fill)
