"""Which rows a lattice's hyperparameters are learned from, where sites repeat.

A lattice can pass through every site. Rows that agree there, or one row of weight 2, would prove
that there is no noise: the evidence grows without limit as the noise falls. A weight below 1 pushes
the noise up likewise. And what the mesh misses between nodes is taken as independent from row to
row, so close repeats would prove that it misses nothing.
"""

import numpy as np

from jbayes._lattice.rows import Data
from jbayes.basis._lattice import ON_A_NODE, Lattice

# Where this share of sites have the same y as the next, rows may well agree by chance.
_COMMON_TIES = 0.1
# A site with less weight than this is meant to count for little, and still does.
_LIGHT = 0.25


def _are_close(position: np.ndarray, y: np.ndarray, differences: np.ndarray) -> bool:
    """Whether sites lie between nodes, and differ from neighbours far more than from repeats."""
    from scipy.spatial import KDTree

    if len(y) < 2 or np.median(np.abs(position - position.round()).max(axis=1)) < ON_A_NODE:
        return False
    nearest = KDTree(position).query(position, 2)[1][:, 1]
    return bool(2 * np.mean(differences**2) < np.mean((y - y[nearest]) ** 2))


def counted_once(data: Data, lattice: Lattice) -> Data | None:
    """The rows, with each such site left only its first, of weight 1; or None if there is none."""
    order = np.lexsort(data.X.T)
    weight, X, y = (part[order] for part in data[:3])
    is_first = np.r_[True, (X[1:] != X[:-1]).any(axis=1)]
    site, firsts = np.cumsum(is_first) - 1, y[is_first]
    differences = y - firsts[site]
    once = np.bincount(site, differences != 0) == 0
    if not once.all():
        once &= np.count_nonzero(np.diff(firsts) == 0) < _COMMON_TIES * len(firsts)
        once |= _are_close(lattice.position(X[is_first]).T, firsts, differences[~is_first])
    alone = is_first * np.minimum(np.bincount(site, weight) / _LIGHT, 1)[site]
    found = np.empty(len(y))
    found[order] = np.where(once[site], alone, weight)
    return None if (found == data.weight).all() else data._replace(weight=found)
