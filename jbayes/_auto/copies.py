"""Which rows the default model's hyperparameters are learned from, where rows repeat.

A row of weight 2 is the row twice, and two rows that agree exactly say that there is no noise. A
process can bend to meet each such pair, so the search would call the noise signal. Copies count in
the posterior, but only once in the search, unless y takes values that make them likely by chance.
"""

import jax
import numpy as np

from jbayes._auto.residuals import Sample
from jbayes._data.rows import Cells, Rows
from jbayes._runtime.mesh import fetch
from jbayes._runtime.trees import to_numpy

# Copies with less than this share of the weight cannot sway a search.
_HARMLESS = 0.01
# Rows agree by chance if y differs within this share of repeated sites, by so few of its own steps.
_DIFFERING, _STEPS = 0.1, 3
# Or if, besides, most copies have a value that is found at this share of the other sites.
_COMMON = 0.1


def _in_runs(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts rows, and which of the sorted rows differ from the one before."""
    order = np.lexsort(table.T[::-1])
    ranked = table[order]
    return order, np.r_[True, (ranked[1:] != ranked[:-1]).any(axis=1)]


def merged(rows: Rows) -> Rows:
    """The rows that count, sorted, with repeats merged into their counts."""
    weight, X, y, errors = jax.tree.map(lambda part: fetch(part).astype(float), rows.listed())
    table = np.c_[X, y, np.zeros(len(y)) if errors is None else errors][weight > 0]
    if not len(table):
        return rows
    # NaN equals nothing, so each missing observation stays a row, and is counted.
    order, is_new = _in_runs(table)
    weight, table = (
        np.bincount(np.cumsum(is_new) - 1, weight[weight > 0][order]),
        table[order[is_new]],
    )
    return Rows(weight, table[:, :-2], table[:, -2], None if errors is None else table[:, -1])


def _copy_common_values(rows: Rows, sites: int) -> bool:
    """Whether merged rows repeat mostly where y piles up, as at zero or at a detection limit."""
    _, value, counts = np.unique(rows.y, return_inverse=True, return_counts=True)
    is_common, surplus = counts[value] - 1 > _COMMON * (sites - 1), np.maximum(rows.counts - 1, 0)
    return bool(2 * surplus[is_common].sum() > surplus.sum())


def _agree_by_chance(rows: Rows) -> bool:
    """Whether merged rows at one site often differ, and y is coarse or piles up at some values."""
    weight, X, y, _ = rows
    is_further = (X[1:] == X[:-1]).all(axis=1)
    site = np.cumsum(np.r_[True, ~is_further]) - 1
    gaps = np.diff(y)
    differs = is_further & (gaps > 0)
    repeated = np.count_nonzero(np.bincount(site, weight) > 1)
    if len(np.unique(site[1:][differs])) <= _DIFFERING * repeated:
        return False
    is_coarse = np.median(gaps[differs]) <= _STEPS * np.median(np.diff(np.unique(y)))
    return bool(is_coarse) or _copy_common_values(rows, site[-1] + 1)


def _may_repeat(sample: Sample) -> bool:
    """Whether two rows share a y, and then a mixture of their columns."""
    if len(np.unique(sample.y)) == len(sample.y):
        return False
    shares = np.sqrt(np.arange(2.0, sample.X.shape[1] + 2)) / (sample.high - sample.low).clip(
        1e-300
    )
    return len(np.unique(((sample.X - sample.low) * shares).sum(axis=1))) < len(sample.y)


def counted_once(rows: Rows, sample: Sample) -> Rows | None:
    """The distinct rows with no weight above 1; or None if all will do."""
    some = Rows(*to_numpy(rows.take(sample.places))[:3])
    if some.counts.max() <= 1 and not _may_repeat(sample):
        return None
    some = merged(some)
    # A sample holds both rows of a pair less often than it holds one.
    least = _HARMLESS * min(some.counts.sum() / sample.total, 1)
    if np.maximum(some.counts - 1, 0).sum() < least * some.counts.sum() or _agree_by_chance(some):
        return None
    if not isinstance(rows.X, Cells):
        rows = merged(rows)
    return rows._replace(counts=np.minimum(fetch(rows.counts), 1.0))
