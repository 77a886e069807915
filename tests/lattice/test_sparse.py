"""The multifrontal solver, against dense linear algebra."""

import numpy as np
import pytest

from jbayes._solvers.lattice import frontal
from jbayes._solvers.lattice.pattern import Pattern
from jbayes.basis._lattice import Meshes


@pytest.mark.parametrize(
    "pattern", [Pattern(Meshes((30, 17), 3, 3), 2), Pattern(Meshes((300,), 2, 4), 1)]
)
def test_factor_inverse_and_solves_match_a_dense_matrix(pattern, rng, x64):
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

    plan, vectors = pattern.plan(deep=True), rng.normal(size=(pattern.size, 27))
    assert len(plan.levels) > 2
    factor, log_determinant = frontal.factorise(plan, values, 1e9 * vectors[:, 0])
    assert log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1], rel=1e-12)
    inverse = np.linalg.inv(matrix)
    selected, solution = map(np.asarray, frontal.selected_inverse(plan, factor, count=len(values)))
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
    plan = pattern.plan(deep=bool(seed % 2))
    pivots = np.concatenate([level.pivots[level.pivots < size] for level in plan.levels])
    assert sorted(pivots) == list(range(size))
    assert plan.levels[-1].border.tolist() == [[size, size + 1]]
    # The right-hand side and the padded pivots follow the matrix.
    ends = np.c_[[rows, columns], [np.arange(size), np.full(size, size)], [size + 1, size + 1]]
    assert set(plan.entries) | {ends.shape[1] - 1} == set(np.flatnonzero(ends[0] >= 0))
    found = []
    for level in plan.levels:
        members = np.c_[level.pivots, level.border]
        front, row, column = np.unravel_index(level.places, (*level.pivots.shape, members.shape[1]))
        found.append(np.sort([members[front, row], members[front, column]], axis=0))
    assert (np.hstack(found) == np.sort(ends[:, plan.entries], axis=0)).all()


def test_the_factor_of_a_series_grows_in_proportion_to_its_length():
    def numbers(length):
        levels = Pattern(Meshes((length,), 3, 4), 1).plan(deep=True).levels
        return sum(level.pivots.size * level.in_children.shape[2] ** 2 for level in levels) / length

    assert numbers(2**17) < 1.1 * numbers(2**11)
