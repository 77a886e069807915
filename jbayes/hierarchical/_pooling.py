"""Sums over any number of groups, as sums over a few representative variances.

The evidence needs Σⱼ cⱼ g(vⱼ), for g(v) = 1 / (t + v) and log(t + v) at ever-changing t. In log v
both are analytic within π of the real axis, whatever t is. So on each short panel one interpolating
polynomial matches them to rounding error, and each cⱼ can be shared out among its nodes once.
"""

import numpy as np
from numpy.polynomial import chebyshev

# The number of terms that costs a sampler no more than its own bookkeeping.
FEW = 128
# The error falls by a factor of 8.5 with each node.
_NODES, _PANEL = 16, 1.5


def _totals(kind: np.ndarray, weights: np.ndarray, kinds: int) -> np.ndarray:
    return np.array([np.bincount(kind, row, kinds) for row in weights])


def pool(variance: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As few variances as possible, with the same sums for each row of `weights`."""
    distinct, kind = np.unique(variance, return_inverse=True)
    weights = _totals(kind, weights, len(distinct))
    if len(distinct) <= FEW:
        return distinct, weights
    exact = int(distinct[0] == 0)
    position = np.log(distinct[exact:] / distinct[exact]) / _PANEL
    panels, panel = np.unique(np.floor(position), return_inverse=True)
    if exact + _NODES * len(panels) > FEW:
        return distinct, weights
    nodes = chebyshev.chebpts1(_NODES)
    terms = chebyshev.chebvander(2 * (position % 1) - 1, _NODES - 1).T
    moments = np.stack([_totals(panel, terms * row[exact:], len(panels)).T for row in weights])
    shares = moments @ np.linalg.inv(chebyshev.chebvander(nodes, _NODES - 1))
    places = distinct[exact] * np.exp(_PANEL * (panels[:, None] + (nodes + 1) / 2))
    pooled = np.hstack([weights[:, :exact], shares.reshape(len(weights), -1)])
    return np.append(distinct[:exact], places), pooled
