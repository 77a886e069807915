"""The sites in a binary tree, so that a place sees the near ones singly and far ones in clusters.

A cluster acts as one observation of f at one place. It is the weighted mean of its two halves if
noise outweighs the bend of f between them, and otherwise just one of the halves.
"""

from collections.abc import Iterator

import equinox as eqx
import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array, Module
from jbayes.prior._process import Process

# The variance of the bend counts this many times, since neighbouring clusters bend alike.
_BEND = 2.0
# The worth of dividing a cluster grows as this power of its width.
_WIDTH_POWER = 0.2
# It falls with the distance from a box, plus this share of the diagonal of the box.
_SLACK = 0.05
# Clusters are merged this many at a time, and chosen for this many boxes at a time.
_CHUNK, _BOXES = 4096, 128


class Clusters(Module):
    """The sites come first, in the order of the tree. Last is an empty cluster, for padding."""

    halves: Array  # (clusters, 2); both are the empty one for a site
    span: Array  # (clusters, 2): the number of the first site, and one more than that of the last
    low: Array  # (clusters, d): a corner of the box around the sites, in the unit of distance
    high: Array
    place: Array  # (clusters, d): where it observes f, in the frame of the process
    error: Array  # the variance of that observation's error
    share: Array  # the weight of the first half
    worth: Array  # of seeing the halves apart
    sites: int = eqx.field(static=True)

    @classmethod
    def singly(cls, root: Array, place: Array, error: Array, merged: int = 0) -> "Clusters":
        """The sites on their own, with room for some `merged` clusters."""
        count, place = len(error), np.pad(place, ((0, merged + 1), (0, 0)))
        error, numbers = np.r_[error, np.full(merged + 1, 1e100)], np.arange(len(place))[:, None]
        halves, span = (
            np.full((len(place), 2), len(place) - 1),
            np.c_[numbers, numbers + 1].clip(max=count),
        )
        share, worth = np.zeros((2, len(place)))
        return cls(halves, span, place @ root, place @ root, place, error, share, worth, count)

    @property
    def whole(self) -> int:
        """The cluster of all the sites."""
        return self.sites if self.sites > 1 else 0

    def levels(self) -> Iterator[Array]:
        """The clusters of more than one site, from the whole down."""
        level: Array = np.array([self.whole])
        while len(level := level[(level >= self.sites) & (level < len(self.error) - 1)]):
            yield level
            level = self.halves[level].ravel()

    def means(self, values: Array) -> Array:
        """What each cluster observes, from (sites, k) values."""
        return self._upwards(values, self.share, 1 - self.share)

    def totals(self, values: Array) -> Array:
        """The sum over each cluster of (sites, k) values."""
        return self._upwards(values, *np.ones((2, len(self.error))))

    def _upwards(self, values: Array, first: Array, second: Array) -> Array:
        found = np.pad(values, ((0, len(self.error) - self.sites), (0, 0)))
        for level in reversed(list(self.levels())):
            a, b = self.halves[level].T
            found[level] = first[level, None] * found[a] + second[level, None] * found[b]
        return found

    def around(self, low: Array, high: Array, size: int, own: Array | None = None) -> Array:
        """For each of some boxes, `size` clusters that hold every site once.

        The sites in each box's `own` span are all single.
        """
        parts = [slice(k, k + _BOXES) for k in range(0, len(low), _BOXES)]
        each = [self._around(low[k], high[k], size, None if own is None else own[k]) for k in parts]
        return xp.concatenate(each) if each else np.zeros((0, size), int)

    def _around(self, low: Array, high: Array, size: int, own: Array | None) -> Array:
        """The `size` - 1 most urgent clusters are divided, and the halves that remain are kept."""
        empty, rows = len(self.error) - 1, np.arange(len(low))[:, None]
        whole = xp.full((len(low), 1), self.whole)
        if self.sites == 1:
            return whole
        level, above, seen = whole, xp.full(whole.shape, 1e300), []
        for _ in range(max(self.sites - 1, 1).bit_length()):
            # A cluster is always more urgent than its halves, so it is divided first.
            urgency = xp.minimum(self._urgency(level, low, high, own), 0.999 * above)
            kept = _greatest(urgency, size // 2)
            seen.append((level := level[rows, kept], urgency := urgency[rows, kept]))
            level, above = self.halves[level].reshape(len(low), -1), xp.repeat(urgency, 2, axis=1)
        level, urgency = (xp.hstack(parts) for parts in zip(*seen, strict=True))
        divided = xp.where(urgency > 0, level, empty)[rows, _greatest(urgency, size - 1)]
        met = xp.sort(xp.hstack([whole, divided, self.halves[divided].reshape(len(low), -1)]))
        is_whole = (met != xp.roll(met, 1, axis=1)) & (met != xp.roll(met, -1, axis=1))
        return xp.sort(xp.where(is_whole, met, empty))[:, :size]

    def _urgency(self, level: Array, low: Array, high: Array, own: Array | None) -> Array:
        first, last = self.low.take(level, 0), self.high.take(level, 0)
        gaps = xp.maximum(first - high[:, None], low[:, None] - last).clip(0)
        slack = _SLACK * xp.linalg.norm(high - low, axis=1, keepdims=True) + 1e-99
        urgency = self.worth[level] / (xp.sqrt(xp.einsum("bkd,bkd->bk", gaps, gaps)) + slack)
        if own is None:
            return urgency
        span = self.span.take(level, 0)
        overlaps = (span[..., 0] < own[:, 1:]) & (span[..., 1] > own[:, :1])
        return xp.where(overlaps & (urgency > 0), np.inf, urgency)


def _greatest(values: Array, count: int) -> Array:
    """The places of at most `count` of the greatest values in each row."""
    if values.shape[1] <= count:
        return np.arange(values.shape[1])[None]
    return xp.argpartition(-values, count - 1, axis=1)[:, :count]


def _halve(tree: Clusters) -> None:
    """Fill in the halves and the span of each cluster. The whole comes just after the sites."""
    halves, span, count = tree.halves, tree.span, tree.sites
    ends, done = np.array([[0, count]])[: count - 1], count
    while len(ends):
        middle = ends.sum(axis=1) // 2
        span[done : (after := done + len(ends))] = ends
        ends = np.column_stack([ends[:, 0], middle, middle, ends[:, 1]]).reshape(-1, 2)
        is_several = ends[:, 1] - ends[:, 0] > 1
        numbers = np.where(is_several, after + np.cumsum(is_several) - 1, ends[:, 0])
        halves[done:after] = numbers.reshape(-1, 2)
        ends, done = ends[is_several], after


def tree_order(points: Array) -> Array:
    """An order in which each half, quarter and so on is cut along its widest axis."""
    order, ends = np.arange(count := len(points)), np.array([0, count])
    # A slight shear breaks the ties along the lines of a grid.
    points = (points + 1e-7 * points.sum(axis=1, keepdims=True)).T.copy()
    while (lengths := np.diff(ends)).max() > 2:
        low, high = (end.reduceat(points, ends[:-1], axis=1) for end in (np.minimum, np.maximum))
        axis, numbers = (high - low).argmax(axis=0), np.arange(len(lengths))
        unit = 0.5 / np.maximum((high - low)[axis, numbers], 1e-300)
        along = points[axis.repeat(lengths), np.arange(count)] - low[axis, numbers].repeat(lengths)
        ranked = np.argsort(numbers.repeat(lengths) + along * unit.repeat(lengths))
        order, points = order[ranked], points.take(ranked, axis=1)
        ends = np.union1d(ends, (ends[:-1] + ends[1:]) // 2)
    return order


def _merge(tree: Clusters, process: Process, root: Array, some: Array) -> None:
    """Fill in some clusters from their halves."""
    a, b = tree.halves[some].T
    tree.low[some] = low = np.minimum(tree.low[a], tree.low[b])
    tree.high[some] = high = np.maximum(tree.high[a], tree.high[b])
    share = (tree.error[b] / (both := tree.error[a] + tree.error[b]))[:, None]
    middle = share * tree.place[a] + (1 - share) * tree.place[b]
    points = process.at_places(places := np.stack([tree.place[a], tree.place[b], middle], axis=1))
    joint = process.covariance(points, points).values
    contrast = np.c_[share, 1 - share, -np.ones(len(some))]
    bend = np.einsum("ki,kij,kj->k", contrast, joint, contrast).clip(0)
    step = (joint[:, 0, 0] + joint[:, 1, 1] - 2 * joint[:, 0, 1]).clip(0)
    # A half that stands for the whole is the worse for being off its centre.
    off = ((places[:, :2] @ root - (low + high)[:, None] / 2) ** 2).sum(axis=-1)
    off = 1 + off / (((high - low) ** 2).sum(axis=1, keepdims=True) + 1e-300)
    errors = np.c_[tree.error[a], tree.error[b], share[:, 0] * tree.error[a] + _BEND * bend]
    best, rows = np.argmin(errors * np.c_[off, np.ones(len(off))], axis=1), np.arange(len(some))
    tree.place[some], tree.error[some] = places[rows, best], errors[rows, best]
    tree.share[some] = np.choose(best, [1, 0, share[:, 0]])
    width = np.linalg.norm(high - low, axis=1)
    # Dividing shows the step between the halves, or lets each of them be averaged.
    gain = 1 - tree.error[a] * share[:, 0] / tree.error[some] + step / (step + both)
    worth = width**_WIDTH_POWER * np.sqrt(gain.clip(0, 1))
    tree.worth[some] = np.max([worth + 1e-100, tree.worth[a], tree.worth[b]], axis=0)


def cluster(process: Process, root: Array, place: Array, error: Array) -> Clusters:
    """The tree over sites that are in `tree_order`. Distances are those of `place @ root`."""
    _halve(tree := Clusters.singly(root, place, error, len(error) - 1))
    for level in reversed(list(tree.levels())):
        for some in np.array_split(level, 1 + len(level) // _CHUNK):
            _merge(tree, process, root, some)
    return tree
