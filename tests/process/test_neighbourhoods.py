"""The orders, clusters and boxes by which many rows find their neighbours."""

import jax
import numpy as np
import pytest
from kriging import by_hand
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

from jbayes._auto.thinning import thinned
from jbayes._data.order import in_z_order, numbered, one_of_each
from jbayes._solvers.nearby.clusters import cluster, tree_order
from jbayes._solvers.nearby.regions import divide
from jbayes._solvers.process.evidence import Sample
from jbayes._solvers.process.joint import Observed

LAYOUTS = {
    "one": lambda rng: np.zeros((1, 2)),
    "two": lambda rng: rng.random((2, 1)),
    "odd": lambda rng: rng.random((33, 2)),
    "scattered": lambda rng: rng.random((700, 2)),
    "grid": lambda rng: np.argwhere(np.ones((32, 16))) / 32,
    "diagonal": lambda rng: rng.random((300, 1)) * np.ones(2),
    "skewed": lambda rng: np.exp(4 * rng.normal(size=(513, 1))),
    "towns": lambda rng: rng.random((5, 2)).repeat(80, axis=0) + 1e-7 * rng.normal(size=(400, 2)),
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS)


@every_layout
@pytest.mark.parametrize("error", [1e-8, 10.0])
def test_a_neighbourhood_holds_every_site_once(layout, error, rng):
    sites = LAYOUTS[layout](rng)
    (count, columns), order = sites.shape, tree_order(sites)
    assert sorted(order) == list(range(count))
    errors, size = error * (0.1 + rng.random(count)), min(32, count)
    tree = cluster(by_hand(columns, "rough"), np.eye(columns), sites[order], errors)
    low = np.r_[sites[rng.integers(count, size=20)], 3 * rng.normal(size=(20, columns))]
    high, first = low + rng.choice([0, 0.01, 5], (40, 1)), rng.integers(count, size=40)
    own = np.c_[first, np.minimum(first + 8, count)]
    for chosen in tree.around(low, high, size), tree.around(low, high, size, own):
        assert chosen.shape == (40, size)
        for spans in tree.span[chosen]:
            assert sorted(k for span in spans for k in range(*span)) == list(range(count))
    assert all(set(range(*span)) <= set(near) for span, near in zip(own, chosen, strict=True))
    assert_allclose(tree.means(np.ones((count, 1)))[chosen], 1)
    assert_allclose(tree.totals(errors[:, None])[chosen].sum(axis=1), errors.sum())


@every_layout
def test_boxes_tile_the_space_and_know_the_places_that_they_reach(layout, rng):
    sites = LAYOUTS[layout](rng)
    regions = divide(KDTree(sites), 20)
    boxes, sides = np.flatnonzero(regions.halves == 0), regions.high - regions.low
    assert_allclose(sides[boxes].prod(axis=1).sum(), sides[0].prod())
    points = regions.within(np.r_[sites, regions.low, 9 * rng.normal(size=sites.shape)])
    weights, is_member = regions.weight(boxes, points[None]), np.zeros((len(sides), len(points)))
    for box, own, _ in regions.members(points):
        is_member[box, own] += 1
    assert ((weights >= 0) & (weights <= 1)).all()
    assert (is_member[boxes][weights > 1e-9] == 1).all()
    assert weights.max(axis=0).min() >= 0.5 ** sites.shape[1] - 1e-9
    # A trace takes only so many boxes at a place.
    assert (weights > 0).sum(axis=0).max() <= 6 * sites.shape[1]


@pytest.mark.parametrize("levels", [1, 3, 10**9])
def test_rows_are_numbered_as_numpy_numbers_them(levels, rng, x64):
    rows = rng.integers(levels, size=(200, 3)) * rng.choice([-1.0, 1.0], (200, 3))
    _, first, numbers = np.unique(rows + 0.0, True, True, axis=0)
    assert_array_equal(numbered(list(rows.T)), numbers.ravel())
    assert_array_equal(jax.jit(numbered)(list(rows.T)), numbers.ravel())
    assert_array_equal(one_of_each(numbers.ravel()), first)


@pytest.mark.parametrize("columns", [1, 2, 3])
def test_the_z_order_finishes_each_square_before_the_next(columns, rng):
    cells = rng.permutation(np.argwhere(np.ones((8,) * columns)))
    ordered = cells[in_z_order(np.c_[1e6 + cells * 0.1 ** np.arange(columns), 0 * cells[:, 0]])]
    for side in 1, 2, 4:
        squares = ordered.reshape(-1, side**columns, columns) // side
        assert (squares == squares[:, :1]).all()


def test_a_thinned_sample_spans_the_rows_and_keeps_some_neighbours(rng):
    def sample(count):
        X, zeros = np.argwhere(np.ones((count // 500, 500))) / 500, np.zeros(count)
        rows = Observed(by_hand(2).points(X), 1 + zeros, zeros, np.arange(count), zeros)
        return Sample(rows, np.arange(count), np.ones((count, 1)), {})

    assert len(thinned(sample(30_000)).y) == 30_000
    found = thinned(whole := sample(250_000))
    assert 30_000 < len(np.unique(found.y)) == len(found.y) <= 1 << 15
    assert_array_equal(found.rows.points.place, whole.rows.points.place[found.y])
    kept = np.isin(whole.y, found.y).reshape(500, 500)
    assert kept.reshape(20, 25, 20, 25).sum(axis=(1, 3)).min() > 15
    assert (kept[1:] & kept[:-1]).sum() > 0.4 * kept.sum()
