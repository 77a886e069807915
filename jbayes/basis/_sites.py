"""Sums of tensor products of functions, at scattered points or on a grid."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.device import on_cpu
from jbayes._runtime.trees import Array, add_up, in_every_lane, in_trace, namespace
from jbayes.basis._bands import Band, khatri_rao
from jbayes.basis._base import Basis

T = TypeVar("T")

# How many multiply-adds of a matrix product one gathered or scattered element costs.
_GATHER_COST = 16
# Sums over a window are unrolled, so it must be narrow.
_WIDEST_WINDOW = 16
# Fewer features than this cost less to compute twice than to keep.
_WORTH_STORING = 3


class Factor(NamedTuple):
    """Functions that vary along one axis of the sites, or past the last axis, with a raster."""

    axis: int
    band: Band


class Form(NamedTuple):
    """The function Σ tensor[p, q, …] fₚ(x) g_q(x) …, with one factor for each axis of tensor."""

    tensor: Array
    factors: Sequence[Factor]


def _stored(compute: Callable[[Array], Band], X: Array) -> Band:
    """`compute(X)`, worked out once however often it is used.

    XLA's CPU backend fuses cheap-looking functions, sines among them, into every use, and ignores
    optimisation barriers. It cannot fuse across a branch, even one that always goes the same way.
    """
    band = compute(X)  # for its shape, and for what needs no storing
    if not (in_trace() and on_cpu()) or len(band.values) < _WORTH_STORING:
        return band
    never = in_every_lane((X[0, 0] > 1) & (X[0, 0] < 0))
    shape = band.values.shape
    return band._replace(
        values=jax.lax.cond(never, lambda _: xp.zeros(shape), lambda X: compute(X).values, X)
    )


class Sites:
    """Where functions are evaluated.

    Scattered points are one (n, d) array with no `layout`. A grid has a vector for each of its two
    or more axes, then any rasters of its own shape, and `layout` gives the column that each of
    those supplies, or -1 for none. Results are NaN where `mask` is false, and have the given
    `dtype`.
    """

    def __init__(
        self,
        arrays: Sequence[Array],
        layout: tuple[int, ...] | None = None,
        mask: Array | None = None,
        dtype: str = "float64",
    ) -> None:
        self.arrays, self.layout, self.mask, self.dtype = tuple(arrays), layout, mask, dtype
        self.axes = tuple(array for array in arrays if layout is None or array.ndim == 1)
        self.shape = tuple(len(axis) for axis in self.axes)
        self.width = max(layout) + 1 if layout else arrays[0].shape[-1]  # the number of columns
        self._known: dict[int, tuple[Basis, Factor]] = {}

    def afresh(self) -> "Sites":
        """The same sites with nothing remembered, for use inside a branch."""
        return type(self)(self.arrays, self.layout)

    def points(self) -> Array:
        """Every site as a row, last axis fastest."""
        if self.layout is None:
            return self.arrays[0]
        library = namespace(*self.arrays)
        columns = [library.broadcast_to(self.column(k), self.shape) for k in range(self.width)]
        return library.stack(columns, axis=-1).reshape(-1, len(columns))

    def column(self, index: int) -> Array:
        """One coordinate of every site, in a shape that broadcasts to the sites'."""
        if self.layout is None:
            return self.arrays[0][:, index]
        source = self.layout.index(index)
        if source >= len(self.axes):
            return self.arrays[source]
        return self.axes[source].reshape([-1 if k == source else 1 for k in range(len(self.axes))])

    def _axis(self, basis: Basis) -> int:
        return self.layout.index(basis.reads[0]) if self.layout and basis.reads else 0

    def apply(self, basis: Basis, method: Callable[[Array], T]) -> T:
        """Call a method of a basis, which on a grid must read at most one column."""
        values = self.arrays[self._axis(basis)]
        if self.layout is None:
            return method(values)
        return method(xp.broadcast_to(values.reshape(-1, 1), (values.size, self.width)))

    def evaluate(self, basis: Basis, method: Callable[[Array], Band]) -> Factor:
        """The functions that a method of a basis gives, with the axis that they vary along."""
        return Factor(self._axis(basis), self.apply(basis, method))

    def factor(self, basis: Basis) -> Factor:
        """The features of a basis, taken as a whole."""
        if id(basis) not in self._known:
            is_free = all(len(monomial) == 1 for monomial in basis.monomials() or [()])
            method = basis.band if is_free else functools.partial(_stored, basis.band)
            self._known[id(basis)] = basis, self.evaluate(basis, method)
        return self._known[id(basis)][1]

    def features(self, term: Basis) -> list[Factor]:
        """The features of each factor of a term."""
        return [self.factor(factor) for factor in term.factors]

    def products(self, basis: Basis) -> Factor:
        """The functions that span the products of a basis."""
        band = self.factor(basis).band
        method = functools.partial(basis.product_band, band=band)
        return self.evaluate(
            basis, method if band.start is None else functools.partial(_stored, method)
        )

    def constant(self, value: Array) -> Form:
        """A number as a form, which on a grid is added at no cost."""
        return Form(value.reshape(1), [Factor(0, Band.full(xp.ones((1, self.shape[0]))))])

    def total(self, forms: Sequence[Form]) -> Array:
        """The sum of some forms at every site."""
        if self.layout is None:
            return add_up(
                _at_points(tensor, [f.band for f in factors]) for tensor, factors in forms
            )
        plain = [form for form in forms if all(f.axis < len(self.axes) for f in form.factors)]
        others = [self._with_rasters(*form) for form in forms if not any(form is p for p in plain)]
        return add_up([self.on_axes(plain), *others] if plain else others)

    def on_axes(self, forms: Sequence[Form]) -> Array:
        """The sum on a grid of forms that involve no raster."""
        return xp.matmul(*self.along_lines(forms))

    def _with_rasters(self, tensor: Array, factors: Sequence[Factor]) -> Array:
        """A form whose few functions of rasters multiply, cell by cell, forms over the axes."""
        loose = [k for k, factor in enumerate(factors) if factor.axis >= len(self.axes)]
        rest = [factor for factor in factors if factor.axis < len(self.axes)]
        cells = khatri_rao([factors[k].band.dense() for k in loose]).reshape(-1, *self.shape)
        tensor = xp.moveaxis(tensor, loose, range(len(loose)))
        tensor = tensor.reshape(len(cells), *tensor.shape[len(loose) :])
        return add_up(
            cell * self.total([Form(part, rest)]) for cell, part in zip(cells, tensor, strict=True)
        )

    def along_lines(self, forms: Sequence[Form]) -> tuple[Array, Array]:
        """The sum of forms on each line of a grid, as a combination of k functions.

        Returns coefficients (…, *shape[:-1], k) and functions (k, shape[-1]). Axes of the tensors
        that come before those of their factors are carried through.
        """
        coefficients, functions, level = [], [], []
        for tensor, factors in forms:
            batch = tensor.ndim - len(factors)
            order = sorted(range(len(factors)), key=lambda k: factors[k].axis)
            matrices = [
                khatri_rao([f.band.dense() for f in factors if f.axis == axis] or [xp.ones((1, n))])
                for axis, n in enumerate(self.shape)
            ]
            result = tensor.transpose(*range(batch), *(batch + k for k in order))
            result = result.reshape(*tensor.shape[:batch], *map(len, matrices))
            for matrix in matrices[:-1]:
                result = xp.tensordot(result, matrix, axes=(batch, 0))
            if all(f.axis < len(self.shape) - 1 for f in factors):
                level.append(xp.moveaxis(result, batch, -1))
            else:
                coefficients.append(xp.moveaxis(result, batch, -1))
                functions.append(matrices[-1])
        if level:  # all the forms that are constant along a line share one function
            coefficients.append(sum(level[1:], start=level[0]))
            functions.append(xp.ones((1, self.shape[-1])))
        return xp.concatenate(coefficients, axis=-1), xp.concatenate(functions)


def column_sums(matrix: Array) -> Array:
    """The sum down each column.

    As a product it fuses with what computes `matrix`; XLA's CPU reduction is three times slower.
    """
    return xp.ones(len(matrix), matrix.dtype) @ matrix


def column_squares(matrix: Array) -> Array:
    """The sum of squares down each column."""
    return column_sums(matrix**2) if in_trace() else np.einsum("ij,ij->j", matrix, matrix)


def _is_local(bands: Sequence[Band]) -> bool:
    """Whether it is cheaper to visit only the functions that are not zero."""
    if not in_trace():
        return False
    widths, sizes = (len(band.values) for band in bands), (band.size for band in bands)
    return _GATHER_COST * math.prod(widths) < math.prod(sizes) and all(
        len(band.values) <= _WIDEST_WINDOW for band in bands[:-1]
    )


def _starts(bands: Sequence[Band]) -> list[Array]:
    anywhere = xp.zeros(bands[0].values.shape[1], np.int32)
    return [anywhere if band.start is None else band.start for band in bands]


def _halves(bands: Sequence[Band]) -> tuple[Array, Array]:
    """The tensor product of the bands as two matrices, as near in size as possible."""
    sizes = [band.size for band in bands]
    cut = min(range(len(bands)), key=lambda k: math.prod(sizes[:k]) + math.prod(sizes[k:]))
    matrices = [band.dense() for band in bands]
    return khatri_rao(matrices[:cut] or [xp.ones_like(matrices[0][:1])]), khatri_rao(matrices[cut:])


def _at_points(tensor: Array, bands: Sequence[Band]) -> Array:
    if not _is_local(bands):
        left, right = _halves(bands)
        return column_sums(left * (tensor.reshape(len(left), -1) @ right))
    widths = [len(band.values) for band in bands]
    near: Array = jax.vmap(
        lambda *corner: jax.lax.dynamic_slice(tensor, corner, widths, allow_negative_indices=False)
    )(*_starts(bands))
    for band in bands[:-1]:
        spread = (-1,) + (1,) * (near.ndim - 2)
        near = add_up(near[:, k] * row.reshape(spread) for k, row in enumerate(band.values))
    return (near * bands[-1].values.T) @ xp.ones(widths[-1])


def accumulate(tensor: Array, bands: Sequence[Band], weight: Array) -> Array:
    """Add Σᵢ weightᵢ fₚ(xᵢ) g_q(xᵢ) … to tensor[p, q, …]: the transpose of evaluating a form."""
    if not _is_local(bands):
        left, right = _halves(bands)
        return tensor + ((left * weight[None, :]) @ right.T).reshape(tensor.shape)
    updates = khatri_rao([weight[None, :], *(band.values for band in bands)]).T
    axes = tuple(range(len(bands)))
    return jax.lax.scatter_add(
        tensor,
        xp.stack(_starts(bands), axis=1),
        updates.reshape(-1, *(len(band.values) for band in bands)),
        jax.lax.ScatterDimensionNumbers(tuple(k + 1 for k in axes), (), axes),
        mode="promise_in_bounds",
    )
