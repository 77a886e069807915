"""Means and variances at very many places, for a process of one or two columns.

On a small box, only the covariances with the nearby rows have kinks. Put polynomials of low degree
in their stead, and the mean, the variance and QF (see `features`) are smooth, so a Chebyshev series
holds them. A change Δ in the features then restores the kinks exactly:

    mean += wᵀΔ,    variance += Δᵀ(2QF + QΔ).

Each box gets its series from that of the box around it, and has fewer rows nearby. The last
coefficients of a series tell its error. Places where that is too large are computed directly.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from jbayes._runtime.blas import numpy_on_one_thread
from jbayes._runtime.device import on_cpu
from jbayes._runtime.shards import worth_sharing
from jbayes._runtime.trees import Array, in_trace, to_numpy
from jbayes._solvers.dense.routes import masked
from jbayes._solvers.dense.single import narrowed
from jbayes._solvers.process import predict
from jbayes._solvers.process.features import Forms
from jbayes._solvers.process.posterior import ProcessPosterior, design_of, place_of, process_of
from jbayes.basis._sites import Sites
from jbayes.prior._components import SMOOTHNESS

# The error allowed in a mean, as a share of the standard deviation; and in a variance, of itself.
_TOLERANCE = 1e-6
# Fewer places than this are computed directly.
_FEWEST_PLACES = 8192
# So are fewer than this many for each row, since most rows are then near every box.
_FEWEST_FOR_A_ROW = 50
# A series has this many terms along each axis.
_TERMS = 18
# The polynomial that stands in for a covariance has this many. More would spoil the products.
_LOW_TERMS = 5
# A row is near a line if its distances to the ends add up to less than this many lengths of it.
_NEAR = 1.45
# Making a series costs about as much as this many covariances, besides those at its nodes.
_OVERHEAD = 16000
# No box of more places than this is evaluated at once.
_MOST_PLACES = 1 << 14

_NODES = np.cos(np.pi * (np.arange(_TERMS) + 0.5) / _TERMS)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, _TERMS - 1))
_TO_LOW = chebyshev.chebvander(_NODES, _LOW_TERMS - 1) @ _TO_SERIES[:_LOW_TERMS]

Axes = Sequence[np.ndarray]


def _along_axes(matrices: Axes, values: np.ndarray) -> np.ndarray:
    """Multiply each axis but the first by its matrix."""
    values = matrices[0] @ values if matrices[1:] else values
    product = values.reshape(-1, values.shape[-1]) @ matrices[-1].T
    return product.reshape(*values.shape[:-1], -1)


def _place(forms: Forms, axes: Axes) -> np.ndarray:
    """The cells of a grid in the frame of the process: (count, d)."""
    frame, shape = forms.process.frame, [len(axis) for axis in axes]
    cells = np.empty((len(axes), *shape))
    for k, axis in enumerate(np.ix_(*axes)):
        cells[k] = axis - frame.centre[k]
    return (np.asarray(frame.matrix).T @ cells.reshape(len(axes), -1)).T


class Series(NamedTuple):
    """What is known on one box."""

    ends: np.ndarray  # (d, 2)
    near: np.ndarray  # the numbers of the rows
    smooth: np.ndarray  # the coefficients of the mean, then of any variance and QF
    low: np.ndarray  # those of the polynomials that stand in for the features of the near rows
    square: np.ndarray | None  # the part of Q for those features
    errors: np.ndarray  # of the mean, and of any variance
    least: float  # about the least variance on the box

    def is_resolved(self) -> bool:
        return not _too_large(2 * self.errors, self.least) and self.least > 0

    def at(self, forms: Forms, axes: Axes, design: Array | float = 0.0) -> np.ndarray:
        """What `Forms.exactly` gives, on a grid within the box."""
        pairs = zip(axes, self.ends, strict=True)
        within = ((2 * axis - low - high) / ((high - low) or 1) for axis, (low, high) in pairs)
        terms = [chebyshev.chebvander(axis, _TERMS - 1) for axis in within]
        change = forms.features(_place(forms, axes), self.near)
        change -= _along_axes([t[:, :_LOW_TERMS] for t in terms], self.low).reshape(change.shape)
        change[forms.tangents : forms.shared] = design
        values = _along_axes(terms, self.smooth).reshape(len(self.smooth), -1)
        return _changed(values, change, forms.weights[forms.active(self.near)], self.square)


def _too_large(errors: np.ndarray, variance: Array | float) -> Array:
    """Whether the errors are too large beside some variances."""
    needed = np.max([(errors[0] / _TOLERANCE) ** 2, *errors[1:] / _TOLERANCE])
    return ~(needed <= np.asarray(variance))


def _changed(
    values: np.ndarray, change: np.ndarray, weights: np.ndarray, square: np.ndarray | None
) -> np.ndarray:
    """The mean, the variance and QF after a change in the features. It overwrites `values`."""
    values[0] += weights @ change
    if square is not None:
        values[1] += np.einsum("ip,ip->p", change, values[2:])
        values[2:] += square @ change
        values[1] += np.einsum("ip,ip->p", change, values[2:])
    return values


def _series(forms: Forms, ends: np.ndarray, near: np.ndarray, outer: Series | None) -> Series:
    """The series on a box, from that of an `outer` one, or else from all the rows."""
    nodes = [low + (high - low) * (1 + _NODES) / 2 for low, high in ends]
    place, active, shape = _place(forms, nodes), forms.active(near), (-1,) + (_TERMS,) * len(ends)
    if outer is None:
        values, least = forms.exactly(place, near)
    else:
        values, least = outer.at(forms, nodes), outer.least
        if forms.has_variance:
            values = values[np.r_[0, 1, 2 + forms.active(np.searchsorted(outer.near, near))]]
    features = forms.features(place, near).reshape(shape)
    change = (_along_axes([_TO_LOW] * len(ends), features) - features).reshape(len(active), -1)
    square = forms.square[active[:, None], active] if forms.has_variance else None
    values = _changed(values, change, forms.weights[active], square)
    smooth = _along_axes([_TO_SERIES] * len(ends), values.reshape(shape))
    last = (np.indices(shape[1:]).max(axis=0) >= _TERMS - 2).ravel()
    tails = abs(smooth.reshape(len(smooth), -1)[:, last]).sum(axis=1)
    errors = tails[:2] + (0 if outer is None else outer.errors)
    if forms.has_variance:
        errors[1] += 2 * tails[2:] @ (abs(change).max(axis=1) + forms.sizes[active])
    low = _along_axes([_TO_SERIES[:_LOW_TERMS]] * len(ends), features)
    return Series(ends, near, smooth, low, square, errors, least)


def _near(forms: Forms, ends: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Those of some rows whose kinks would slow the convergence of a series on a box."""
    lattice = _place(forms, [np.array([low, (low + high) / 2, high]) for low, high in ends])
    is_near, gaps = np.zeros(len(rows), bool), lattice[:, None] - forms.found.points.place[rows]
    for root in forms.roots.values():
        distances = np.sqrt(((gaps @ root) ** 2).sum(axis=-1)).reshape(*[3] * len(ends), len(rows))
        for axis, length in enumerate(_lengths(forms, ends, root)):
            both = distances.take(0, axis) + distances.take(2, axis)
            is_near |= np.atleast_2d(both).min(axis=0) <= _NEAR * length
    return rows[is_near]


def _lengths(forms: Forms, ends: np.ndarray, root: Array) -> np.ndarray:
    """The sides of a box, in lengthscales."""
    return (ends[:, 1] - ends[:, 0]) * np.sqrt(
        ((forms.process.frame.matrix @ root) ** 2).sum(axis=1)
    )


def _leaves(
    forms: Forms, axes: Axes, box: tuple[slice, ...], rows: np.ndarray, outer: Series | None
) -> Iterator[tuple[tuple[slice, ...], Series]]:
    """Boxes within a box of some sorted axes, with their series. Hopeless ones are left out."""
    own = [axis[part] for axis, part in zip(axes, box, strict=True)]
    ends, count = np.array([axis[[0, -1]] for axis in own]), math.prod(map(len, own))
    near, nodes = _near(forms, ends, rows), _TERMS ** len(axes)
    lengths = _lengths(forms, ends, list(forms.roots.values())[-1])
    saving = (0.75 * count - 5 * nodes) * len(near) - 2 ** len(axes) * _OVERHEAD
    is_small, series = saving <= 0 and count <= _MOST_PLACES, None
    if outer is not None or is_small or 2 * len(near) < len(forms.found.root):
        series = _series(forms, ends, near, outer)
        if not series.is_resolved():
            series = None
    if series is not None and (is_small or not lengths.any()):
        yield box, series
    elif lengths.any() and (series is not None or count > max(8 * nodes, 512)):
        halves = []
        for axis, part, length in zip(own, box, lengths, strict=True):
            middle = np.searchsorted(axis, (axis[0] + axis[-1]) / 2).clip(1, len(axis) - 1)
            cut = part.start + middle
            is_long = length > 0.7 * lengths.max()
            halves.append([slice(part.start, cut), slice(cut, part.stop)] if is_long else [part])
        for inner in itertools.product(*halves):
            yield from _leaves(forms, axes, inner, near, series)


def _as_grid(fit: ProcessPosterior, sites: Sites) -> tuple[Axes, np.ndarray] | None:
    """Sorted axes for the process's columns, with the number of the site at each cell."""
    reads, count = fit.model.basis.terms[place_of(fit.model)].reads, math.prod(sites.shape)
    is_few = count < max(_FEWEST_PLACES, _FEWEST_FOR_A_ROW * len(fit.rows.y))
    if is_few or in_trace() or not on_cpu() or worth_sharing(count, *sites.arrays):
        return None
    process = process_of(fit.model)
    if not (process.frame.coordinates.are_columns and SMOOTHNESS.keys() & process.parts):
        return None
    if len(reads) == 1:
        given, index = [np.broadcast_to(sites.column(reads[0]), sites.shape)], np.arange(count)
    elif sites.layout and len(sites.axes) == 2 and sorted(sites.layout[:2]) == sorted(reads):
        given = [np.asarray(sites.column(k)) for k in reads]
        index = np.arange(count).reshape(sites.shape)
        index = index if sites.layout[0] == reads[0] else index.T
    else:
        return None
    axes = [np.asarray(axis, float).ravel() for axis in given]
    orders = [np.argsort(axis, kind="stable") for axis in axes]
    axes = [axis[order] for axis, order in zip(axes, orders, strict=True)]
    return (axes, index[np.ix_(*orders)]) if all(np.isfinite(a).all() for a in axes) else None


def evaluate(
    fit: ProcessPosterior, sites: Sites, outputs: int, *, noisy: bool = False
) -> tuple[Array, ...]:
    """The mean at the sites, and the variance too if there are two `outputs`."""
    direct = predict.means if outputs == 1 else functools.partial(predict.moments, noisy=noisy)
    if (grid := _as_grid(fit, sites)) is None:
        return predict.over_sites(direct, fit, sites, outputs)
    fit, X, (axes, index) = to_numpy(fit), np.asarray(sites.points(), float), grid
    results, is_left = np.zeros((outputs, len(X))), np.ones(len(X), bool)
    forms = Forms(fit, has_variance=outputs == 2, noisy=noisy)
    whole = tuple(slice(0, len(axis)) for axis in axes)
    with numpy_on_one_thread(), np.errstate(all="ignore"):
        for box, series in _leaves(forms, axes, whole, np.arange(len(fit.rows.y)), None):
            own, cells = [a[part] for a, part in zip(axes, box, strict=True)], index[box].ravel()
            values = series.at(forms, own, design_of(fit.model, X.take(cells, axis=0)).T)
            for result, found in zip(results, values, strict=False):
                result[cells] = found
            is_left[cells] = outputs == 2 and _too_large(series.errors, values[1])
    results[0] = fit.offset + forms.process.scale * results[0]
    results[1:] *= forms.process.inflation * forms.process.scale**2
    if (is_left := is_left & (True if sites.mask is None else np.ravel(sites.mask))).any():
        results[:, is_left] = predict.over_sites(direct, fit, Sites((X[is_left],)), outputs)
    shaped = enumerate(results.reshape(outputs, *sites.shape), 1)
    return tuple(masked(narrowed(r, sites.dtype, may_vanish=k < outputs), sites) for k, r in shaped)
