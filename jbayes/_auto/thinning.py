"""A sample of bounded size, from which the process is learned however many the rows are."""

import itertools
from typing import NamedTuple

import numpy as np

from jbayes._data.order import in_z_order, numbered, one_of_each
from jbayes._solvers.process.evidence import Sample
from jbayes.prior._process import Process

# The process is learned from about this many rows at most, over the number of columns.
_MOST_VALUES = 1 << 16
# Half of them come in patches of this many neighbours, which keep the finest detail.
_PATCH = 128
# Rows may be pooled in this many cells, or more.
_FEWEST_CELLS = 324
# Within a cell, f may then have this share of the variance of the noise.
_FLAT = 0.15
# Its mean there, less its value at the centre, may have this share of that of the cell's mean.
_STRAIGHT = 0.05


def _means(sample: Sample, places: np.ndarray) -> Sample:
    """One row, at their mean place and y, for all that have one place, features and known error."""
    rows, features = sample.rows, np.hstack([sample.flat, *sample.ridges.values()])
    numbers = numbered(
        [places, rows.known, *features[:, np.ptp(features, axis=0) > 1e-9].round(9).T]
    )
    first, counts = sample.take(one_of_each(numbers)), np.bincount(numbers, rows.counts)

    def mean(values: np.ndarray, of_first: np.ndarray) -> np.ndarray:
        return of_first + np.bincount(numbers, rows.counts * (values - of_first[numbers])) / counts

    y, points = mean(sample.y, first.y), first.rows.points
    place = np.column_stack(list(map(mean, rows.points.place.T, points.place.T)))
    scatter = np.bincount(numbers, rows.scatter + rows.counts * (sample.y - y[numbers]) ** 2)
    own = first.rows._replace(points=points._replace(place=place), counts=counts, scatter=scatter)
    return first._replace(rows=own, y=y)


def merged(sample: Sample) -> Sample:
    """The sample with one mean for all the rows that differ only in y. Its evidence is the same."""
    sites = np.asarray(sample.rows.sites)
    return sample if sites.max() + 1 == len(sites) else _means(sample, sites)


def _cells(sample: Sample, count: int) -> np.ndarray:
    """The cell of each row, in a grid of `count` cells along each axis."""
    place = np.asarray(sample.rows.points.place)
    steps = (place - place.min(axis=0)) * ((1 - 1e-9) * count / np.ptp(place, axis=0).max())
    return steps.astype(int) @ count ** np.arange(place.shape[1])


class Pooling(NamedTuple):
    """A grid of cells, in each of which the rows are replaced by their mean."""

    cells: int  # along each axis
    noise_share: float  # of the variance within a cell

    def of(self, sample: Sample) -> Sample:
        means = _means(sample, _cells(sample, self.cells))
        return means._replace(
            rows=means.rows._replace(scatter=self.noise_share * means.rows.scatter)
        )


def coarsest_pooling(sample: Sample, process: Process) -> Pooling | None:
    """The fewest cells in which f is as good as flat beside the noise, if they are worth having.

    Where noise hides f, a row's few neighbours say little of it, and the means of cells say much.
    """
    place, noise = sample.rows.points.place, np.exp(process.parts["noise"][0])
    (rows, columns), steps = place.shape, np.linspace(-0.4, 0.4, 5)
    inside = np.array([*itertools.product(steps, repeat=columns), [0] * columns])
    contrast = np.r_[np.full(len(inside) - 1, 1 / (len(inside) - 1)), -1]
    count, width = int(_FEWEST_CELLS ** (1 / columns)), np.ptp(place, axis=0).max()
    while columns <= 2 and "site" not in process.parts and 1.5 * count**columns <= rows:
        points = process.at_places(inside * width / count)
        joint = process.covariance(points, points).values / noise
        within, bend = np.diag(joint).mean() - joint.mean(), contrast @ joint @ contrast
        if within < _FLAT and bend < _STRAIGHT:
            sizes = np.bincount(_cells(sample, count), sample.rows.counts)
            if bend * np.average(sizes, weights=sizes) < _STRAIGHT:
                return Pooling(count, 1 / (1 + within))
        count *= 2
    return None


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
