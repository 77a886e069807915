"""Rows that are far from what their neighbours say, and that none of those bears out."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from jbayes._data.order import in_z_order
from jbayes._runtime.backend import put
from jbayes._runtime.trees import Array
from jbayes._solvers.process.evidence import Sample, covariance
from jbayes.prior._process import Process

# Each row is predicted from this many of its neighbours.
_GIVEN = 20
# An outlier's residual is more than this many robust standard deviations of all the residuals.
_FAR = 5.0
# It is also this many times the largest among its nearest neighbours, and they are this many.
_BEYOND, _NEAREST = 3.0, 12
# Residuals that differ by over this factor are of different causes, and the larger hides the other.
_ALIKE = 20.0
# The least outlier is this many times the largest of all other residuals.
_GAP = 3.0
# Outliers are at most this many, plus this share of the rows. More are a part of what y is.
_FEW, _SHARE = 3, 0.02
# Suspects are set aside this many times, each of which may show others that they hid.
_PASSES = 3
# The error variance that sets a row aside, where y has a variance of 1.
_ASIDE = 1e10
# The upper quartile of the size of a standard normal variable.
_QUARTILE = 1.1503
# Among more rows than this, only the surroundings of some are searched.
_MANY_ROWS = 2048
# Those are the rows farthest from a running median of this many: so many, and any beyond a gap.
_WINDOW, _SUSPECTS = 9, 48
# Suspects are mostly alone if this share of them are.
_MOSTLY = 0.6
# At most this share of the rows have one code for a missing value.
_MOST_CODED = 0.25
# Rows are predicted this many at a time.
_CHUNK = 256


def _predict_some(
    process: Process, sample: Sample, near: np.ndarray, aside: np.ndarray
) -> np.ndarray:
    """The residual, and the standardised one, of the first row of each neighbourhood."""
    values, others = np.array(covariance(process, sample, near).values), np.arange(1, near.shape[1])
    values[:, others, others] += _ASIDE * aside[near[:, 1:]]
    first = np.linalg.solve(values, np.eye(near.shape[1])[None, :, :1])[..., 0]
    alpha = (first * sample.y[near]).sum(axis=1)
    return np.array([alpha / first[:, 0], alpha / np.sqrt(first[:, 0])])


def _predict(process: Process, sample: Sample, near: np.ndarray, aside: np.ndarray) -> np.ndarray:
    chunks = np.split(near, np.arange(_CHUNK, len(near), _CHUNK))
    return np.hstack([_predict_some(process, sample, chunk, aside) for chunk in chunks])


def _neighbourhoods(points: np.ndarray) -> np.ndarray:
    """Each row, and then its nearest others."""
    own = np.arange(len(points))[:, None]
    near = KDTree(points).query(points, min(_GIVEN + 1, len(points)))[1]
    others = np.take_along_axis(near, np.argsort(near == own, axis=1, kind="stable"), axis=1)
    return np.c_[own, others[:, :-1]]


def _beyond_the_tail(sizes: np.ndarray, count: int) -> np.ndarray:
    """The few sizes above a wide gap. A long tail has none, and dropping it would bias the mean."""
    ranked = np.sort(sizes)[::-1][: int(_FEW + _SHARE * count) + 1]
    gaps = np.flatnonzero(ranked[:-1] > _GAP * ranked[1:])
    return sizes >= (ranked[gaps[-1]] if len(gaps) else np.inf)


def _among(process: Process, sample: Sample, y: np.ndarray, count: int) -> np.ndarray:
    """The outliers in a sample that has the worst of `count` rows."""
    near, suspect = _neighbourhoods(np.asarray(sample.rows.points.place)), np.zeros(len(y), bool)
    found = residual, z = _predict(process, sample, near, suspect)
    for _ in range(_PASSES):
        size = np.where(suspect, 0, abs(z))
        new = (size > _FAR * np.quantile(abs(z), 0.75) / _QUARTILE) & (
            size >= size[near].max(axis=1)
        )
        if not new.any():
            break
        suspect |= new
        changed = new[near].any(axis=1)
        found[:, changed] = _predict(process, sample, near[changed], suspect)
    nearest, suspected = near[:, 1 : _NEAREST + 1], residual * suspect
    stands_out = abs(z) > _BEYOND * np.where(suspect, 0, abs(z))[nearest].max(axis=1)
    # Neighbouring suspects of one sign are a feature of f, unless they have the very same y,
    # which is a code for a missing value.
    agrees = (suspected[nearest] / residual[:, None] > 1 / _ALIKE) & (y[nearest] != y[:, None])
    is_largest = abs(residual) > abs(suspected).max() / _ALIKE
    odd = suspect & stands_out & is_largest
    odd &= _beyond_the_tail(np.where(sample.rows.known < 1, abs(z), 0), count)
    alone = odd & ~agrees.any(axis=1)
    # Where most are alone, the rest are neighbours by chance.
    return np.where(odd if alone.sum() > _MOSTLY * odd.sum() else alone, residual, 0)


def _from_running_median(points: Array, y: np.ndarray) -> tuple[Array, np.ndarray]:
    """An order of the rows that keeps neighbours together, and their residuals in that order."""
    order = in_z_order(points)
    return order, y[order] - ndimage.median_filter(y[order], _WINDOW, mode="mirror")


def suspects(points: Array, y: np.ndarray, usual: np.ndarray) -> Array:
    """Among many rows, the residuals of those that stand out with no model at all; otherwise 0.

    A process that is learned with them may pass through them, and so hide them.
    """
    if len(y) <= _MANY_ROWS:
        return np.zeros(len(y))
    order, residuals = _from_running_median(points, y)
    return put(0 * y, order, residuals * _beyond_the_tail(abs(residuals) * usual[order], len(y)))


def codes(y: np.ndarray) -> np.ndarray:
    """Whether each y is a repeated value far beyond all others, as codes for missing ones are."""
    is_code = np.zeros(len(y), bool)
    for _ in range(_PASSES):
        sizes = abs(y - np.median(y)) * ~is_code
        is_last = y == y[sizes.argmax()]
        rest = y[~(is_code | is_last)]
        # Among a few distinct values, a far one is only another of them.
        is_varied = len(np.unique(rest[:: 1 + len(y) // 1000])) >= _GIVEN
        is_far = sizes.max() >= _FAR * sizes[~is_last].max(initial=0)
        if not (is_varied and is_far and 1 < is_last.sum() <= _MOST_CODED * len(y)):
            break
        is_code |= is_last
    return is_code


def _worth_searching(sample: Sample) -> np.ndarray:
    """The rows that a quick look finds most suspect, and those about them."""
    order, residuals = _from_running_median(sample.rows.points.place, sample.y)
    sizes = abs(residuals) * (sample.rows.known[order] < 1)
    suspect = _beyond_the_tail(sizes, len(sizes))
    suspect[np.argpartition(sizes, -_SUSPECTS)[-_SUSPECTS:]] = True
    return np.sort(order[ndimage.maximum_filter1d(suspect, 2 * _GIVEN + 1)])


def find_outliers(process: Process, sample: Sample, y: np.ndarray) -> Array:
    """The residual of each outlier, in the unit of the process, and 0 for every other row."""
    searched = _worth_searching(sample) if len(y) > _MANY_ROWS else np.arange(len(y))
    return put(
        np.zeros(len(y)), searched, _among(process, sample.take(searched), y[searched], len(y))
    )
