"""The multifrontal solver, against dense linear algebra."""

import numpy as np
import pytest

from jbayes._lattice.pattern import Pattern
from jbayes._sparse import frontal
from jbayes.basis._lattice import Meshes


@pytest.mark.parametrize(
    ("pattern", "prior", "deep"),
    [
        (Pattern(Meshes((30, 17), 3, 3), 2), False, True),
        (Pattern(Meshes((300,), 2, 4), 1), True, True),
    ],
)
def test_factor_inverse_and_solves_match_a_dense_matrix(pattern, prior, deep, rng, x64):
    rows, columns = pattern.ends(prior=prior)
    present = rows >= 0
    rows, columns, values = rows[present], columns[present], np.zeros(len(present))
    values[present] = rng.uniform(-1, 1, len(rows))
    matrix = np.zeros((pattern.size, pattern.size))
    np.add.at(matrix, (rows, columns), values[present] / 2)
    matrix += matrix.T
    shift = 0.1 - np.linalg.eigvalsh(matrix)[0]
    matrix += shift * np.eye(pattern.size)
    values[: pattern.size * pattern.half : pattern.half] += shift

    plan = pattern.plan(prior=prior, deep=deep)
    assert len(plan) > 2
    factor, log_determinant = frontal.factorise(plan, values)
    assert log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1], rel=1e-12)
    inverse, vectors = np.linalg.inv(matrix), rng.normal(size=(pattern.size, 27))
    selected = np.asarray(frontal.selected_inverse(plan, factor, count=len(values)))
    np.testing.assert_allclose(selected[present], inverse[rows, columns], atol=1e-11)
    np.testing.assert_allclose(frontal.solve(plan, factor, vectors), inverse @ vectors, atol=1e-10)
    values[0] = -1
    assert np.isnan(frontal.factorise(plan, values)[1])


@pytest.mark.parametrize("seed", range(20))
def test_every_entry_lies_within_one_front_whatever_the_meshes(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(5, [70, 70] if seed % 4 else [3000]).tolist())
    pattern = Pattern(Meshes(shape, *rng.integers([1, 2], [4, 6]).tolist()), 1 + seed % 3)
    rows, columns = pattern.ends(prior=seed >= 12)
    plan = pattern.plan(prior=seed >= 12, deep=bool(seed % 2))
    pivots = np.concatenate([level.pivots[~level.unused] for level in plan])
    assert sorted(pivots) == list(range(pattern.size))
    assert sum(len(level.entries) for level in plan) == (rows >= 0).sum()
    assert plan[-1].border.size == 0
    for level in plan:
        members = np.c_[level.pivots, level.border]
        front, row, column = np.unravel_index(level.places, (*members.shape, level.pivots.shape[1]))
        found = np.sort([members[front, row], members[front, column]], axis=0)
        assert (found == np.sort([rows[level.entries], columns[level.entries]], axis=0)).all()


def test_the_factor_of_a_series_grows_in_proportion_to_its_length():
    def numbers(length):
        plan = Pattern(Meshes((length,), 3, 4), 1).plan(prior=False, deep=True)
        return sum(level.pivots.size * level.in_children.shape[2] ** 2 for level in plan) / length

    assert numbers(2**17) < 1.1 * numbers(2**11)
