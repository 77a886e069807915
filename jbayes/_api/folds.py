"""Dividing rows into folds: at random, by spatial block or by group."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jbayes._data.covering import for_each_column
from jbayes._data.observations import Observations
from jbayes._data.rows import Cells
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import fetch
from jbayes._runtime.numbers import as_count
from jbayes._tables.categories import as_cells, encode


def _blocks(data: Observations, blocks: Any, used: np.ndarray) -> np.ndarray:
    """The block of each row that is used, with equal blocks over the range of each column."""
    points = fetch(data.X.sites().points() if isinstance(data.X, Cells) else data.X)[used]
    places: list[np.ndarray] = [np.zeros(len(points))]
    for index, count in enumerate(for_each_column(blocks, data.columns, "blocks")):
        is_for_all = not (isinstance(blocks, Mapping) or np.ndim(blocks))
        if count is not None and not (is_for_all and index in dict(data.columns.levels)):
            x = points[:, index].astype(float)
            edges = np.linspace(np.nanmin(x), np.nanmax(x), as_count(count, "blocks", least=1) + 1)
            places.append(np.where(np.isnan(x), -1, np.digitize(x, edges[1:-1])))
    return np.unique(places, axis=1, return_inverse=True)[1].ravel()


def _groups(groups: Any, shape: tuple[int, ...], used: np.ndarray) -> np.ndarray:
    if np.shape(groups) != shape:
        raise InputError(
            f"groups has shape {np.shape(groups)}; give one label for each of {shape}."
        )
    cells = as_cells(groups).ravel()
    return np.unique(encode(cells[used], None, "groups")[0], return_inverse=True)[1]


def assign_folds(
    data: Observations, used: np.ndarray, folds: int, blocks: Any, groups: Any
) -> np.ndarray:
    """The fold of each row, or -1 if it is not used. Folds hold like numbers of rows."""
    if blocks is not None and groups is not None:
        raise InputError("blocks and groups each say how to fold the rows; leave one of them out.")
    if blocks is not None:
        units, kind = _blocks(data, blocks, used), "blocks with rows"
    elif groups is not None:
        units, kind = _groups(groups, data.shape, used), "groups"
    else:
        units, kind = np.arange(used.sum()), "rows"
    sizes = np.bincount(units)
    if len(sizes) < folds:
        raise InputError(
            f"folds is {folds}, but there are {len(sizes)} {kind}; ask for fewer folds, or give "
            f"more {kind}."
        )
    # The units are ranked by size, with ties at random, and dealt out to and fro.
    order = np.lexsort((np.random.default_rng(0).random(len(sizes)), -sizes))
    turn, seat = np.divmod(np.argsort(order), folds)
    found = np.full(len(used), -1)
    found[used] = np.where(turn % 2, folds - 1 - seat, seat)[units]
    return found
