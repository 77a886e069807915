"""Draws, averages and maps of a process that is held at its rows."""

import jax
import numpy as np
import pytest
from kriging import frame_by_hand

import jbayes as jb
from jbayes._runtime.trees import replace
from jbayes.prior._bumps import Bumps
from jbayes.prior._components import shape_count
from jbayes.prior._process import Process

KINDS = {
    "smooth": ("smooth",),
    "rough": ("trend", "broad", "smooth", "rough", "site"),
    "fields": ("trend", "broad", "smooth", "rough", "amplitude", "noise_field"),
    "season": ("trend", "smooth", "season"),
}


def held(kind, columns, rows=120, noise=1e-2, tilt=0.4):
    """Some rows in the unit cube, and the posterior of a process that is written by hand."""
    random = np.random.default_rng(0)
    X = random.uniform(size=(rows, columns))
    X[-5:] = X[:5]
    y = 5 + 2 * np.sin(6 * X[:, 0]) * np.cos(3 * X[:, -1]) + noise**0.5 * random.normal(size=rows)
    shape = tilt * np.cos(np.arange(shape_count(columns)))
    bumps = Bumps.among(3 * (X - 0.5), [4, 16]) if "amplitude" in KINDS[kind] else None
    values = {
        "trend": [-1.0],
        "broad": [-1.0, 1.5, *shape],
        "smooth": [0.0, np.log(0.7 * columns**0.5), *shape],
        "rough": [-3.0, 0.0, *-shape],
        "season": [-1.0, -1.2, 0.0, 1.0],
        "amplitude": 0.5 * random.normal(size=20),
        "noise_field": 0.5 * random.normal(size=20),
        "noise": [np.log(noise)],
        "site": [np.log(noise)],
    }
    parts = {name: np.array(values[name]) for name in (*KINDS[kind], "noise")}
    frame, size = (
        frame_by_hand(np.full(columns, 0.5), 3 * np.eye(columns)),
        sum(map(len, parts.values())),
    )
    doubt = 0.1 * np.eye(size) + 0.02 * np.tri(size)
    process = Process(frame, np.array(2.0), parts, bumps, doubt, np.array(1.2), np.array(30.0))
    if "season" in parts:  # a period is known closely
        doubt[process.places["season"].start + 1] *= 0.01
        process = replace(process, uncertainty=doubt)
    basis = jb.basis.Constant() + jb.basis.Auto()
    return X, jb.fit(X, y, basis, prior=[jb.prior.Flat(), process])


@pytest.mark.parametrize(
    ("kind", "columns"), [("smooth", 1), ("season", 1), ("rough", 2), ("fields", 2), ("rough", 10)]
)
def test_draws_have_the_moments_of_the_function(kind, columns):
    X, post = held(kind, columns)
    far = np.random.default_rng(1).uniform(-1, 2, (10, columns))
    where, count = np.r_[X[:10], X[10:20] + 1e-3, far], 4000
    values, expected = np.asarray(post.draw(0, count)(where)), post.latent(where)
    assert (abs(values.mean(axis=0) - expected.mean) < 4 * expected.std / count**0.5).all()
    np.testing.assert_allclose(values.var(axis=0), expected.variance, rtol=0.1)
    assert abs(np.mean(values.var(axis=0) / expected.variance) - 1) < 0.03


def test_a_draw_is_one_function_wherever_it_is_called():
    _, post = held("fields", 2)
    functions, axis = post.draw(3, 2), np.linspace(0, 1, 40)
    cells = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 2)
    values = np.asarray(functions(cells))
    assert len(functions) == 2
    np.testing.assert_allclose(functions(jb.Grid(axis, axis)), values.reshape(2, 40, 40), atol=1e-8)
    np.testing.assert_allclose(post.draw(3, 2)(cells[7:8]), values[:, 7:8], atol=1e-8)
    with jax.enable_x64():
        traced = jax.jit(lambda key, at: post.draw(key, 2)(at))(jax.random.key(3), cells[:9])
        np.testing.assert_allclose(traced, values[:, :9], atol=1e-7)
        slope = jax.grad(lambda at: functions(at)[0, 0])(cells[50:51])[0, 0]
    step = np.array([[1e-9, 0]])
    rise = functions(cells[50:51] + step) - functions(cells[50:51] - step)
    np.testing.assert_allclose(slope, rise[0, 0] / 2e-9, rtol=1e-3)


def test_too_many_draws_are_refused():
    with pytest.raises(jb.InputError, match="draw fewer"):
        held("smooth", 1)[1].draw(0, 10**8)


def assert_agree(found, expected, tolerance=1e-6):
    mean, variance = found
    assert (abs(mean - expected.mean) < tolerance * expected.std).all()
    np.testing.assert_allclose(variance, expected.variance, rtol=tolerance)


@pytest.mark.parametrize(
    ("kind", "columns", "noise", "tilt"),
    [
        ("rough", 2, 1e-2, 0.4),
        ("rough", 2, 1e-6, 1.2),
        ("smooth", 2, 1e-7, 0.4),
        ("fields", 2, 1e-2, 0.4),
        ("season", 1, 1e-3, 0),
        ("fields", 1, 1e-4, 0),
    ],
)
def test_a_map_agrees_with_its_points_taken_alone(kind, columns, noise, tilt):
    X, post = held(kind, columns, 60, noise, tilt)
    random, length = np.random.default_rng(2), 240 if columns == 2 else 40_000
    axes = [np.r_[own, random.uniform(-0.2, 1.1, length)] for own in X.T]
    cells = tuple(np.r_[:60, random.integers(length, size=900)] for _ in axes)
    points = np.column_stack([axis[own] for axis, own in zip(axes, cells, strict=True)])
    where = jb.Grid(*axes) if columns == 2 else axes[0]
    for ask in (post.predict, post.latent):
        found, expected = ask(where), ask(points)
        assert_agree((np.asarray(a)[cells] for a in (found.mean, found.variance)), expected)
    assert_agree((np.asarray(post.predict_mean(where))[cells], expected.variance), expected)


def test_a_map_may_have_a_raster_a_mask_and_single_precision():
    X, first = held("rough", 2, 60)
    X, axis = np.c_[X, np.cos(40 * X[:, 0])], np.linspace(0, 1, 150)
    basis = jb.basis.Constant() + jb.basis.Auto(columns=[0, 1]) + jb.basis.Linear(columns=[2])
    priors = [jb.prior.Flat(), first.prior[1], jb.prior.Flat()]
    post = jb.fit(X, X.sum(axis=1), basis, prior=priors)
    raster = np.random.default_rng(0).normal(size=(150, 150))
    mask = raster > 1
    grid = jb.Grid(axis, axis).with_columns(z=np.where(mask, raster, np.nan)).where(mask)
    points = np.c_[axis[np.argwhere(mask)], raster[mask]]
    found, expected = post.latent(grid, dtype=np.float32), post.latent(points)
    assert found.mean.dtype == np.float32
    assert np.isnan(np.asarray(found.mean)[~mask]).all()
    assert_agree((np.asarray(a)[mask] for a in (found.mean, found.variance)), expected, 1e-4)
    np.testing.assert_allclose(post.average(grid).std, post.average(points).std)


def test_an_average_over_few_places_is_exact():
    _, post = held("fields", 2)
    random = np.random.default_rng(0)
    points, shares = random.uniform(size=(500, 2)), random.dirichlet(np.ones(500))
    expected = shares @ post.latent(points).mean, shares @ post.covariance(points) @ shares
    assert_agree(expected, post.average(points, weights=shares))


@pytest.mark.parametrize("columns", [2, 10])
def test_an_average_over_many_places_is_close(columns):
    _, post = held("rough", columns)
    random = np.random.default_rng(0)
    points, weights = random.uniform(size=(3000, columns)), random.uniform(size=3000)
    expected = post.average(points, weights=weights)
    found = post.average(np.tile(points, (3, 1)), weights=np.tile(weights, 3))
    np.testing.assert_allclose(found.mean, expected.mean)
    np.testing.assert_allclose(found.std, expected.std, rtol=0.01)


def test_a_large_average_is_the_same_under_jit():
    _, post = held("smooth", 2, 30)
    points = np.random.default_rng(0).uniform(size=(5000, 2))
    with jax.enable_x64():
        traced = jax.jit(lambda at: post.average(at).std)(points)
    np.testing.assert_allclose(traced, post.average(points).std, rtol=1e-6)
