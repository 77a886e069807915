"""Rows that are far from what all the others say, and that their neighbours do not bear out."""

import numpy as np
from scipy.spatial import KDTree

from jbayes._runtime import linalg
from jbayes._solvers.process.evidence import Sample, covariance
from jbayes.prior._process import Process

# An outlier's leave-one-out residual is more than this many robust standard deviations.
_FAR = 5.0
# It is this many times the largest among its neighbours, and they are this many.
_BEYOND, _NEIGHBOURS = 3.0, 12
# At most this share of the rows are outliers.
_MOST = 0.05
# Suspects of one sign that are within this many neighbours of each other are a feature of f.
_ADJACENT = 12
# Residuals that differ by over this factor are of different causes, and the larger hides the other.
_ALIKE = 20.0
# The upper quartile of the size of a standard normal variable.
_QUARTILE = 1.1503


def _suspects(precision: np.ndarray, y: np.ndarray) -> tuple[list[int], np.ndarray]:
    """The worst rows, left out in turn; and the standardised residuals of the rest without them."""
    suspects, kept = list[int](), np.ones(len(y), bool)
    alpha, own, removed = precision @ y, np.diag(precision).copy(), np.zeros((0, len(y)))
    while True:
        z = np.where(kept, alpha, 0) / np.sqrt(np.where(kept, own, 1))
        worst, scale = int(np.argmax(abs(z))), np.quantile(abs(z[kept]), 0.75) / _QUARTILE
        if abs(z[worst]) <= _FAR * scale or len(suspects) + 1 > _MOST * len(y):
            return suspects, z
        column = (precision[worst] - removed[:, worst] @ removed) / np.sqrt(own[worst])
        alpha, own, removed = alpha - column * z[worst], own - column**2, np.r_[removed, [column]]
        suspects.append(worst)
        kept[worst] = False


def find_outliers(process: Process, sample: Sample, values_of_y: np.ndarray) -> np.ndarray:
    """The residual of each outlier, in the unit of the process, and 0 for every other row."""
    y, found = sample.y, np.zeros(len(sample.y))
    values = covariance(process, sample, np.arange(len(y))).values
    root = linalg.invert(linalg.cholesky(values), exact=False)
    precision = np.asarray(linalg.product(root.T, root))
    suspects, z = _suspects(precision, y) if np.isfinite(root[-1, -1]) else ([], y)
    if not suspects:
        return found
    joint = np.linalg.inv(precision[np.ix_(suspects, suspects)])
    found[suspects] = joint @ (precision[suspects] @ y)
    sizes, points = abs(found[suspects]) / np.sqrt(np.diag(joint)), sample.rows.points.place
    near = KDTree(points).query(points[suspects], _NEIGHBOURS + 1)[1]
    near = np.array([row[row != k][:_NEIGHBOURS] for row, k in zip(near, suspects, strict=True)])
    stands_out = sizes > _BEYOND * abs(z[near]).max(axis=1)
    # Rows that have the very same y hold a code for a missing value, and bear nothing out.
    adjacent, own = near[:, :_ADJACENT], np.array(suspects)[:, None]
    agrees = (found[adjacent] / found[own] > 1 / _ALIKE) & (
        values_of_y[adjacent] != values_of_y[own]
    )
    is_largest = abs(found[suspects]) > abs(found).max() / _ALIKE
    found[suspects] *= stands_out & ~agrees.any(axis=1) & is_largest
    return found
