"""A sample of bounded size, from which the process is learned however many the rows are."""

import numpy as np

from jbayes._data.order import in_z_order, numbered, one_of_each
from jbayes._solvers.process.evidence import Sample

# The process is learned from about this many rows at most, over the number of columns.
_MOST_VALUES = 1 << 16
# Half of them come in patches of this many neighbours, which keep the finest detail.
_PATCH = 128


def merged(sample: Sample) -> Sample:
    """The sample with one mean for all the rows that differ only in y. Its evidence is the same."""
    rows = sample.rows
    if rows.sites.max() + 1 == len(rows.sites):
        return sample
    features = np.hstack([sample.flat, *sample.ridges.values()])
    features = features[:, np.ptp(features, axis=0) > 1e-9].round(9)
    numbers = numbered([rows.sites, rows.known, *features.T])
    counts = np.bincount(numbers, rows.counts)
    means = np.bincount(numbers, rows.counts * sample.y) / counts
    scatter = np.bincount(numbers, rows.counts * (sample.y - means[numbers]) ** 2)
    first = sample.take(one_of_each(numbers))
    is_single = np.bincount(numbers) == 1
    own = first.rows._replace(counts=counts, scatter=np.where(is_single, 0, scatter))
    return first._replace(rows=own, y=means)


def thinned(sample: Sample) -> Sample:
    """Rows at random, and patches of neighbouring rows spread evenly among the rest."""
    points = np.asarray(sample.rows.points.place)
    count, half = len(points), _MOST_VALUES // max(points.shape[1], 2) // 2
    if count <= 2 * half:
        return sample
    starts = np.linspace(0, count - _PATCH, half // _PATCH).astype(int)
    patches = in_z_order(points)[starts[:, None] + np.arange(_PATCH)]
    scattered = np.random.default_rng(0).choice(count, half, replace=False)
    return sample.take(np.union1d(patches, scattered))
