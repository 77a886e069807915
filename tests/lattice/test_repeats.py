"""Which rows count in a lattice's search, where sites repeat."""

import numpy as np
import pytest

from jbayes._data.rows import Rows
from jbayes._solvers.lattice.repeats import counted_once
from jbayes.basis import Lattice

NODES = np.arange(500.0)


def counted(x, y, weight=1.0):
    data = Rows(np.broadcast_to(weight, len(y)), x[:, None], y, np.zeros(len(y)))
    found = counted_once(data, Lattice(0, 500, 501))
    return None if found is None else found.counts


def test_copies_and_weights_count_once_but_a_light_row_stays_light(rng):
    y = rng.normal(size=500)
    assert counted(NODES, y) is None
    assert counted(NODES[:4], y[:4], [3, 1, 0.5, 1e-6]).tolist() == [1, 1, 1, 4e-6]
    assert (counted(np.tile(NODES, 2), np.tile(y, 2)).reshape(2, -1).sum(axis=0) == 1).all()


def test_rows_that_crowd_into_cells_count_once_in_whatever_order_they_come(rng):
    x = np.repeat(NODES, 5) + rng.uniform(0.1, 0.9, 2500)
    y, order = np.repeat(rng.normal(size=500), 5) + np.sin(x), rng.permutation(2500)
    assert (counted(x, y).reshape(-1, 5).sum(axis=1) == 1).all()
    np.testing.assert_array_equal(counted(x[order], y[order]), counted(x, y)[order])


@pytest.mark.parametrize(("shift", "noise"), [(0.0, 0.01), (0.0, 10.0), (0.3, 10.0)])
def test_true_repeats_all_count_on_nodes_or_where_noise_hides_the_mesh(shift, noise, rng):
    y = np.repeat(rng.normal(size=500), 4) + noise * rng.normal(size=2000)
    assert counted(np.repeat(NODES + shift, 4), y) is None


def test_rare_events_agree_by_chance_and_all_count(rng):
    assert counted(np.repeat(NODES + 0.3, 4), 1.0 * (rng.uniform(size=2000) < 0.02)) is None
