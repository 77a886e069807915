"""The multifrontal solver, against dense linear algebra."""

import numpy as np
import pytest

from jbayes._solvers.lattice import frontal, schedule
from jbayes._solvers.lattice.dissection import ABSENT
from jbayes._solvers.lattice.pattern import Pattern
from jbayes.basis._lattice import Meshes


@pytest.mark.parametrize(
    "pattern",
    [
        Pattern(Meshes((30, 17), 3, 3), 2),
        Pattern(Meshes((5, 5), 1, 4), 70),
        Pattern(Meshes((300,), 2, 4), 1),
    ],
)
def test_factor_inverse_and_solves_match_a_dense_matrix(pattern, rng, x64, monkeypatch):
    monkeypatch.setattr(schedule, "_BATCH", {True: 1 << 14, False: 1 << 14})  # for several pages
    rows, columns = pattern.ends()
    present = rows >= 0
    rows, columns, values = rows[present], columns[present], np.zeros(len(present))
    values[present] = rng.uniform(-1, 1, len(rows))
    matrix = np.zeros((pattern.size, pattern.size))
    np.add.at(matrix, (rows, columns), values[present] / 2)
    matrix += matrix.T
    shift = 0.1 - np.linalg.eigvalsh(matrix)[0]
    matrix += shift * np.eye(pattern.size)
    values[: pattern.size * pattern.half : pattern.half] += shift

    plan, vectors = pattern.plan(), rng.normal(size=(pattern.size, 27))
    assert plan.schedule.pages > 1 or not plan.schedule.root.children
    factor, log_determinant = frontal.factorise(plan, values, 1e9 * vectors[:, 0])
    assert log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1], rel=1e-12)
    inverse = np.linalg.inv(matrix)
    selected, solution = map(np.asarray, frontal.selected_inverse(plan, factor))
    np.testing.assert_allclose(selected[present], inverse[rows, columns], atol=1e-11)
    assert not selected[~present].any()
    np.testing.assert_allclose(solution / 1e9, inverse @ vectors[:, 0], atol=1e-10)
    np.testing.assert_allclose(frontal.solve(plan, factor, vectors), inverse @ vectors, atol=1e-10)
    values[0] = -1
    assert np.isnan(frontal.factorise(plan, values, vectors[:, 0])[1])


@pytest.mark.parametrize("seed", range(20))
def test_every_entry_lies_within_one_front_whatever_the_meshes(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(5, [70, 70] if seed % 4 else [3000]).tolist())
    pattern = Pattern(Meshes(shape, *rng.integers([1, 2], [4, 6]).tolist()), 1 + seed % 3)
    (rows, columns), size = pattern.ends(), pattern.size
    levels = pattern.levels()
    pivots, numbers = [], []
    # The right-hand side follows the matrix.
    ends = np.c_[[rows, columns], [np.arange(size), np.full(size, size)]]
    for level, parent in zip(levels, [None, *levels], strict=False):
        in_border = level.in_parent != ABSENT
        pivots.append(level.members[~in_border & (level.members != ABSENT)])
        number, front, *places = level.entries
        assert (np.sort(level.members[front, places], 0) == np.sort(ends[:, number], 0)).all()
        numbers.append(number)
        if parent:
            front, row = np.nonzero(in_border)
            above = (
                front // (len(level.members) // len(parent.members)),
                level.in_parent[front, row],
            )
            assert (parent.members[above] == level.members[front, row]).all()
    assert sorted(np.concatenate(pivots)) == list(range(size))
    wanted = np.where(ends[0] < 0, 0, np.where(ends[0] == ends[1], 2, 1))
    assert (np.bincount(np.concatenate(numbers)) == wanted).all()


def test_the_factor_of_a_series_grows_in_proportion_to_its_length():
    def tiles(length):
        levels = Pattern(Meshes((length,), 3, 4), 1).levels()
        return sum(level.pivot_tiles @ level.tiles**2 for level in levels) / length

    assert tiles(2**17) < 1.1 * tiles(2**11)
