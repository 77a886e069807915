"""Which rows a lattice's hyperparameters are learned from, where sites repeat.

A lattice can pass through every site. Rows that agree there, or one row of weight 2, would prove
that there is no noise: the evidence grows without limit as the noise falls. A weight below 1 pushes
the noise up likewise. And what the mesh misses between nodes is taken as independent from row to
row, so close repeats would prove that it misses nothing.
"""

import numpy as np

from jbayes._data.rows import Rows
from jbayes._solvers.lattice.pattern import number
from jbayes.basis._lattice import ON_A_NODE, Lattice

# Where this share of sites have the same y as the next, rows may well agree by chance.
_COMMON_TIES = 0.1
# A site with less weight than this is meant to count for little, and still does.
_LIGHT = 0.25
# Neighbours that differ by less than this many times as much as repeats do are mostly noise.
_CLEARLY = 1.4


def _are_close(position: np.ndarray, y: np.ndarray, differences: np.ndarray) -> bool:
    """Whether sites lie between nodes, and differ clearly more from neighbours than within."""
    from scipy.spatial import KDTree

    if len(y) < 2 or np.median(np.abs(position - position.round()).max(axis=1)) < ON_A_NODE:
        return False
    nearest = KDTree(position).query(position, 2)[1][:, 1]
    return bool(_CLEARLY * np.mean(differences**2) < np.mean((y - y[nearest]) ** 2))


def _by_site(data: Rows, lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows by site, random within each; and which of them begin a site.

    Where most sites share their cell with others, the whole cell is one site.
    """
    order = np.lexsort((data.y, *data.X.T))
    sites = np.cumsum(np.r_[True, np.diff(data.X[order], axis=0).any(axis=1)])
    cells = np.asarray(number(lattice.boxes(data.X, 1), lattice.nodes))[order]
    is_first = np.diff(sites, prepend=0) > 0
    if np.median(np.bincount(cells[is_first])[cells[is_first]]) > 1:
        sites = cells
    shuffle = np.argsort(sites + np.random.default_rng(0).random(len(sites)) / 2)
    return order[shuffle], np.diff(sites[shuffle], prepend=-1) > 0


def counted_once(data: Rows, lattice: Lattice) -> Rows | None:
    """The rows, with each such site left only one, of weight 1; or None if there is none."""
    order, is_first = _by_site(data, lattice)
    weight, X, y = (np.asarray(part)[order] for part in data[:3])
    site, firsts = np.cumsum(is_first) - 1, y[is_first]
    differences = y - firsts[site]
    once = np.bincount(site, differences != 0) == 0
    if not once.all():
        once &= np.count_nonzero(np.diff(firsts) == 0) < _COMMON_TIES * len(firsts)
        once |= _are_close(
            np.asarray(lattice.position(X[is_first])).T, firsts, differences[~is_first]
        )
    alone = is_first * np.minimum(np.bincount(site, weight) / _LIGHT, 1)[site]
    found = np.empty(len(y))
    found[order] = np.where(once[site], alone, weight)
    return None if (found == data.counts).all() else data._replace(counts=found)
