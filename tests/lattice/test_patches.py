"""Which rows make up the patches from which a lattice's hyperparameters are learned."""

import numpy as np
import pytest

from jbayes._data.rows import Rows
from jbayes._solvers.lattice.patch_choice import _along_a_curve, choose_patches
from jbayes.basis import Lattice

LATTICE = Lattice([0, 0], [199, 99], [200, 100])
CELLS = np.indices((200, 100)).reshape(2, -1).T.astype(float)


def patches(X, y, weight=1.0):
    chosen, share = choose_patches(Rows(np.broadcast_to(weight, len(y)), X, y, 0 * y), LATTICE)
    return X[chosen], y[chosen], share


def test_the_curve_visits_every_cell_by_single_steps():
    cells = np.indices((32, 32)).reshape(2, -1)
    keys = _along_a_curve(cells)
    assert sorted(keys) == list(range(1024))
    assert (np.abs(np.diff(cells[:, np.argsort(keys)])).sum(axis=0) == 1).all()


def test_patches_run_from_neighbours_to_the_whole_region_and_repeat_no_row():
    X, y, share = patches(CELLS, np.arange(len(CELLS), dtype=float))
    assert (np.diff(np.sort(y), axis=1) > 0).all()
    sides = np.ptp(X, axis=1).max(axis=1)
    assert np.median(sides[:100]) < 12
    assert sides[-10:].min() > 150
    assert np.histogram(np.log2(sides), np.arange(2.7, 8))[0].min() > 30
    assert 48 * share[:147].sum() == pytest.approx(len(CELLS))
    assert share[-73:].sum() == pytest.approx(1, abs=0.01)
    assert np.histogram2d(*X[:147].reshape(-1, 2).T, (4, 2))[0].min() > 200


def test_the_order_of_the_rows_does_not_matter_and_a_weight_is_a_repeat(rng):
    y, times = rng.normal(size=len(CELLS)), rng.integers(3, size=len(CELLS))
    repeated = rng.permutation(np.repeat(np.arange(len(y)), times))
    found, wanted = patches(CELLS[repeated], y[repeated]), patches(CELLS, y, times)
    for one, other in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(one, other)


def test_repeats_at_a_site_are_not_taken_in_order_of_y(rng):
    y = patches(CELLS[:20].repeat(500, axis=0), rng.normal(size=10_000))[1]
    assert 0.9 < y[:100].var(axis=1).mean() < 1.1


def test_heavy_rows_that_share_a_site_are_mixed_in_proportion():
    y = np.tile([0.0, 1.0], 2000)
    found = patches(CELLS[:2000].repeat(2, axis=0), y, np.where(y, 1e6, 3e6))[1]
    assert found[:50].var(axis=1).mean() == pytest.approx(3 / 16, abs=0.01)
