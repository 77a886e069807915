"""A pointwise log likelihood that xarray computes when it is first read.

It has a number for each draw and each observation, so with many rows it can dwarf all else. This is
the lazy array of xarray's guide "How to add a new backend". Only `to_arviz` imports it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from jbayes._runtime.device import require_host_memory
from jbayes._runtime.precision import in_float64

# From flat positions among the draws and in y, to an array of shape (draws, observations).
LogLikelihood = Callable[[np.ndarray, np.ndarray], Any]

# The most numbers to compute at once.
_BLOCK = 1 << 20
# The most observations to take at once, since each also has its features.
_MOST_CELLS = 1024
# `arviz.loo` holds several arrays of the log likelihood's size at once.
_COPIES = 4


class _Pointwise(BackendArray):
    def __init__(self, compute: LogLikelihood, sampled: tuple[int, ...], cells: np.ndarray) -> None:
        self.compute, self.cells = compute, cells
        self.shape, self.dtype = (*sampled, len(cells)), np.dtype(float)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def __deepcopy__(self, memo: Any) -> "_Pointwise":
        return self  # ArviZ copies its input, and nothing here changes

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        chains, draws = (np.arange(size)[k] for size, k in zip(self.shape, key[:2], strict=False))
        which, cells = np.add.outer(chains * self.shape[1], draws), self.cells[key[2]]
        require_host_memory(
            _COPIES * which.size * cells.size,
            f"Using the log likelihood of {cells.size:,} observations under {which.size:,} draws",
            "take a part with .isel(draw=..., observation=...), or delete the group log_likelihood",
        )
        found = np.empty((which.size, cells.size))
        step = min(max(_BLOCK // max(which.size, 1), 1), _MOST_CELLS)
        for start in range(0, cells.size if which.size else 0, step):
            part = slice(start, start + step)
            found[:, part] = in_float64(self.compute)(which.ravel(), cells.ravel()[part])
        return found.reshape(which.shape + cells.shape)


def on_demand(compute: LogLikelihood, sampled: tuple[int, ...], cells: np.ndarray) -> Any:
    """Data for an xarray variable of shape (chain, draw, observation), kept once it is computed."""
    lazy = indexing.LazilyIndexedArray(_Pointwise(compute, sampled, cells))
    return indexing.MemoryCachedArray(lazy)
