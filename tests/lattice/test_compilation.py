"""Lattices of a like size share their compiled programs, and padding changes no result."""

import collections

import jax
import numpy as np
import pytest

import jbayes as jb
from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._solvers.lattice import capacity, evidence, patches, pattern, stencils
from jbayes._solvers.lattice.local import Design
from jbayes._solvers.lattice.specify import specify_lattice
from jbayes._solvers.lattice.start import first_point
from jbayes.basis import Constant, Lattice
from jbayes.prior import Flat, Isotropic, Markov

PRIOR = Markov(0.2, 1.0, tilt=0.3, grain=0.05, grain_tilt=-0.2)


def forget_lengths(monkeypatch):
    monkeypatch.setattr(capacity, "_GIVEN", collections.defaultdict(list))
    pattern._layout.cache_clear()


@pytest.fixture(autouse=True)
def _as_in_a_new_process(monkeypatch):
    forget_lengths(monkeypatch)
    yield
    pattern._layout.cache_clear()


def model_and_rows(nodes):
    rng = np.random.default_rng(0)
    lattice = Lattice([0] * len(nodes), 1, nodes, scales=2)
    X = rng.uniform(size=(np.prod(nodes) // 2, len(nodes)))
    y = np.sin(9 * X).sum(axis=1) + 0.1 * rng.normal(size=len(X))
    model = Model(Constant() + lattice, (Isotropic(2.0), PRIOR.fitted_to(lattice)), np.array(0.01))
    return model, Rows(np.ones(len(y)), X, y, np.zeros(len(y)))


def space_of(model):
    """The space of every hyperparameter, and the point of the model's own values."""
    spec = specify_lattice(model.basis, [Isotropic(), Markov()], None)
    return first_point(spec, model)


def work_on(nodes):
    """A step of each search, a fit, and the commonest questions."""
    model, rows = model_and_rows(nodes)
    design = Design(model.basis.terms[1], Constant(), np.eye(1), np.zeros(1))
    coefficients = stencils.linearise(*space_of(model))
    evidence.compile_ahead(design, rows, information=True)
    found = evidence.with_information(design, rows, *coefficients)[1:]
    some = patches.patches_of(design.features, *(a[np.arange(96).reshape(2, 48)] for a in rows[1:]))
    found += patches.evidence(some, np.ones(2), *coefficients)
    with jax.enable_x64(False):
        post = jb.fit(rows.X, rows.y, model.basis, prior=[Flat(), PRIOR], noise_variance=0.01)
        grid = jb.Grid(**{f"x{k}": np.linspace(0, 1, n) for k, n in enumerate(nodes)})
        field, mean = post.latent(grid), post.predict_mean(rows.X)
        return *found, post.log_evidence, field.variance, mean, post.predict(rows.X).variance


@pytest.mark.parametrize(
    ("first", "others"),
    [((110, 60), [(121, 66), (99, 54), (120, 55)]), ((3000,), [(3300,), (2700,)])],
)
def test_a_second_mesh_of_a_like_size_compiles_nothing(first, others, compilations, x64):
    work_on(first)
    with compilations() as names:
        for nodes in others:
            work_on(nodes)
    assert not names


def test_results_do_not_depend_on_which_mesh_came_first(monkeypatch, x64):
    work_on((110, 60))
    after = work_on((121, 66))
    forget_lengths(monkeypatch)
    for found, wanted in zip(after, work_on((121, 66)), strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("nodes", [(30, 20), (50,)])
def test_the_complex_step_agrees_with_automatic_differentiation(nodes, x64):
    space, point = space_of(model_and_rows(nodes)[0])
    both = stencils.linearise(space, point), space.linearise(stencils.coefficients, point)
    for found, wanted in zip(*map(jax.tree.leaves, both), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-12 * np.abs(wanted).max())
