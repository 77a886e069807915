"""A process that is held through neighbours, at more sites than one neighbourhood has."""

import functools
from unittest import mock

import jax
import numpy as np
import pytest
from kriging import Kriging, by_hand, noise, of_rows
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes._auto import default
from jbayes._runtime import kernel
from jbayes._solvers.nearby import kriging
from jbayes._solvers.process.predict import slope_step

# For each kind: the number of sites, the variance of the noise, and the arguments of `by_hand`.
KINDS = {
    "rough": (700, 1e-3, 2, "rough", "trend"),
    "smooth": (700, 1e-4, 2),
    "noisy": (700, 1.0, 2, "broad"),
    "gappy": (900, 1e-2, 2, "rough", "amplitude", "noise_field"),
    "line": (600, 1e-2, 1, "rough"),
    "seasonal": (1100, 3e-2, 1, "season"),
    "cube": (900, 1e-2, 3, "rough", "shear", "noise_field"),
    "globe": (900, 1e-2, 2, "sphere", "rough"),
    "table": (1500, 2.0, 6, "trend"),  # whose rows share a dense part
}


def simulated(process, X, rng):
    return 5 + np.linalg.cholesky(of_rows(process, X)) @ rng.normal(size=len(X))


def oracle_of(process, X, y, **given):
    return Kriging(process, lambda X: X[:, :1] ** 0, [0], X, y, **given)


def nearby(X, y, process, **given):
    with mock.patch.object(default, "_HELD_EXACTLY", (0, 0)):
        return jb.fit(X, y, prior=process, **given)


@functools.cache
def world(kind):
    """A fit to rows that were drawn from its process, the exact answers, and some places."""
    (count, variance, *parts), rng = KINDS[kind], np.random.default_rng(0)
    process = by_hand(*parts, doubt=0).with_parts(noise=np.log([variance]))
    X, where = rng.random((count, parts[0])), rng.uniform(-0.1, 1.1, (150, parts[0]))
    if kind == "rough":  # in the others, each component is longest in a direction of its own
        process.parts["rough"][2:] = process.parts["smooth"][2:]
    if kind == "gappy":
        X = X[(np.linalg.norm(X - 0.4, axis=1) > 0.2) & (abs(X[:, 0] - 0.8) > 0.05)]
    if kind == "seasonal":
        X, where = 4 * X, 4 * where
    if kind == "globe":
        X, where = ((own.clip(0, 1) - 0.5) * [360, 180] for own in (X, where))
    if kind == "table":
        process.parts["smooth"][1] += 2
    y = simulated(process, X, rng)
    return nearby(X, y, process), oracle_of(process, X, y), where


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def local_scale(post, process, where):
    return post.noise(where) / noise(process, where)


def assert_same(found, expected, tolerance=1e-8):
    assert_allclose(found.mean, expected.mean, tolerance, tolerance)
    assert_allclose(found.variance, expected.variance, tolerance)


@pytest.mark.parametrize(
    ("count", "parts"),
    [(128, (2,)), (256, (3, "shear", "season")), (200, (3, "sphere")), (99, (9,))],
)
def test_many_rows_at_the_sites_of_one_neighbourhood_are_exact(count, parts, rng):
    process, unit = by_hand(*parts, "rough", "site", doubt=0), 40 if "sphere" in parts else 1
    sites, where = unit * rng.random((count, parts[0])), unit * rng.uniform(-1, 2, (9, parts[0]))
    X, where = sites[np.arange(1030) % count], np.r_[sites[:3], where]
    y, errors = simulated(process, X, rng), 0.1 * rng.random(1030)
    post, oracle = (
        nearby(X, y, process, std_error=errors),
        oracle_of(process, X, y, std_error=errors),
    )
    oracle.local = functools.partial(local_scale, post, process)
    oracle.level = float(post._latents[0].solution.scale.level)
    mean, joint = oracle.function(where)
    assert_allclose(post.latent(where).mean, mean, 1e-8)
    assert_allclose(post.covariance(where), joint, 1e-7, 1e-10)
    assert_allclose(post.log_evidence, oracle.log_evidence(), 1e-8)


def test_rows_at_one_site_give_their_mean(rng):
    post = jb.fit(np.zeros(1100), y := rng.normal(size=1100), prior=by_hand(1))
    assert_allclose((found := post.latent([0.0, 1.0])).mean, y.mean())
    assert_allclose(found.variance[0], noise(post.prior, np.zeros((1, 1))) / 1100, 1e-3)


def test_a_constant_scale_is_the_mean_square_of_the_innovations(rng):
    process, X = by_hand(2, "rough", doubt=0), rng.random((100, 2))
    y = 3 * simulated(process, X, rng)
    post = nearby(X, y, process)
    left = y - post.weights.mean
    level = (1 + left @ np.linalg.solve(of_rows(process, X), left)) / 100
    assert_allclose(local_scale(post, process, X), level, 1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_answers_are_close_to_the_exact_ones(kind):
    post, oracle, where = world(kind)
    (mean, joint), found = oracle.function(where), post.latent(where)
    scale = local_scale(post, oracle.process, where)
    z, ratios = (
        (found.mean - mean) / np.sqrt(np.diag(joint)),
        found.variance / scale / np.diag(joint),
    )
    assert_allclose(scale, 1, atol=0.15)
    assert rms(z) < 0.2
    assert abs(z).max() < 0.8
    assert rms(ratios - 1) < 0.15
    assert ratios.min() > 0.95


@pytest.mark.parametrize("kind", ["rough", "noisy", "line", "cube", "table"])
def test_joint_answers_and_the_evidence_are_close_to_the_exact_ones(kind):
    post, oracle, where = world(kind)
    joint, found = oracle.function(where)[1], np.asarray(post.covariance(where))
    roots = [np.sqrt(np.diag(one)) for one in (found, joint)]
    gaps = found / np.outer(roots[0], roots[0]) - joint / np.outer(roots[1], roots[1])
    average, exact = post.average(where), np.sqrt(joint.mean())
    assert_allclose(roots[0], post.latent(where).std)
    assert abs(gaps).max() < 0.15
    assert np.linalg.eigvalsh(found)[0] > 0
    assert_allclose(average.mean, post.latent(where).mean.mean())
    assert_allclose(average.std, exact, 0.15)
    assert abs(post.log_evidence - oracle.log_evidence()) < 3


@pytest.mark.parametrize("kind", ["rough", "noisy", "line", "cube", "table"])
def test_leaving_each_row_out_is_close_to_doing_so_exactly(kind):
    post, oracle, where = world(kind)
    inverse = np.linalg.inv(of_rows(oracle.process, oracle.X) + 1e4)
    variance, found = 1 / np.diag(inverse), post.loo(oracle.X, oracle.y)
    z = (found.mean - oracle.y + variance * (inverse @ oracle.y)) / np.sqrt(variance)
    unit = oracle.process.inflation * local_scale(post, oracle.process, where).mean()
    assert rms(z) < 0.1
    assert_allclose(found.variance, unit * variance, 0.25 if kind == "cube" else 0.15)


def test_a_place_has_one_answer_however_it_is_asked():
    post, axes = world("gappy")[0], (np.linspace(-0.2, 1.2, 30), np.linspace(0, 1, 20))
    grid, cells = jb.Grid(*axes), np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2)
    listed, mask = post.predict(cells), np.arange(600).reshape(30, 20) % 7 == 0
    expected = np.reshape([listed.mean, listed.variance], (2, 30, 20))

    def moments(where, **options):
        found = post.predict(where, **options)
        return np.array([found.mean, found.variance])

    assert_allclose(moments(grid), expected, 1e-9)
    assert_allclose(moments(cells[[317]])[:, 0], expected[:, 15, 17], 1e-9)
    assert_allclose(moments(grid.where(mask)), np.where(mask, expected, np.nan), 1e-9)
    assert_allclose(single := moments(grid, dtype=np.float32), expected, 1e-6)
    assert single.dtype == np.float32
    assert_allclose(post.predict_mean(grid), expected[0], 1e-9)
    jb.write_map(
        post.predict, grid, mean=(written := np.zeros((2, 30, 20)))[0], variance=written[1]
    )
    assert_allclose(written, expected, 1e-9)
    assert moments(cells[:0]).shape == (2, 0)
    assert np.isnan(moments(grid.where(mask & False))).all()


@pytest.mark.parametrize("kind", ["cube", "globe", "table"])
def test_beyond_a_plane_a_place_has_one_answer_alone_in_a_batch_and_when_loaded(kind, tmp_path):
    post, _, where = world(kind)
    post.save(tmp_path / "fit")
    batch, alone = post.predict(where), jb.load(tmp_path / "fit").predict(where[[17]])
    assert_allclose([*alone.mean, *alone.variance], [batch.mean[17], batch.variance[17]], 1e-9)


@pytest.mark.parametrize("kind", ["globe", "table"])
def test_slopes_are_close_to_the_exact_ones(kind):
    post, oracle, where = world(kind)
    half = np.eye(len(where.T))[0] * slope_step(post._latents[0], 0) / 2
    rise = np.kron([1, -1], np.eye(150)) / (2 * half[0])
    (mean, joint), found = (
        oracle.function(np.r_[where + half, where - half], rise),
        post.derivative(where, 0),
    )
    inside = np.diag(joint) > 1e-12  # nothing changes along a pole
    assert rms(((found.mean - mean) / np.sqrt(np.diag(joint).clip(1e-99)))[inside]) < 0.2
    assert_allclose(found.variance[inside], np.diag(joint)[inside], 0.3)


def test_only_noisy_smooth_rows_share_a_dense_part():
    counts = {k: len(world(k)[0]._latents[0].solution.shared.place) for k in ("cube", "table")}
    assert counts["cube"] == 0 < counts["table"]


def test_a_place_that_is_not_finite_is_refused():
    with pytest.raises(jb.InputError, match="inputs must be finite"):
        world("rough")[0].latent([[0.5, 0.5], [np.nan, 0.5]])


def test_far_from_the_rows_the_answer_is_the_exact_one():
    post, oracle, _ = world("smooth")
    where = np.array([[30, 0.5], [-1e6, 1e6]])
    (mean, joint), found = oracle.function(where), post.latent(where)
    assert (abs(found.mean - mean) < 0.2 * found.std).all()
    assert_allclose(found.variance, np.diag(joint), 0.15)


@pytest.mark.parametrize("kind", ["smooth", "noisy", "table"])
def test_a_transect_has_no_seams(kind):
    """Steps shrink with the spacing, as those of a continuous function do."""
    along = np.linspace(-0.2, 1.2, 8001)
    post, _, where = world(kind)
    found = post.latent(
        np.c_[along, 0.2 + np.outer(along, np.linspace(0.5, 0.1, len(where.T) - 1))]
    )
    for values in found.mean, np.log(found.variance):
        fine, coarse = (abs(np.diff(np.asarray(values)[::k], 2)).max() for k in (1, 4))
        assert fine < coarse / 8


@pytest.mark.parametrize("kind", ["rough", "table"])
def test_the_order_of_the_rows_changes_nothing(kind, rng):
    post, oracle, where = world(kind)
    order = rng.permutation(len(oracle.y))
    other = nearby(oracle.X[order], oracle.y[order], oracle.process)
    assert_same(other.predict(where), post.predict(where), 1e-12)


def test_an_update_may_change_the_form():
    post, oracle, where = world("seasonal")
    first = jb.fit(oracle.X[:50], oracle.y[:50], prior=oracle.process)
    assert_same(first.update(oracle.X[50:], oracle.y[50:]).predict(where), post.predict(where))


def test_the_two_forms_can_be_compared():
    post, oracle, _ = world("rough")
    exact = jb.fit(oracle.X, oracle.y, prior=oracle.process)
    logs = jb.compare(post, exact).log_bayes_factor
    assert_allclose(logs[0] - logs[1], post.log_evidence - oracle.log_evidence(), atol=1e-4)


def test_each_of_several_outputs_is_as_if_alone_and_so_is_a_loaded_one(tmp_path):
    post, oracle, where = world("line")
    y = np.c_[np.where(oracle.X[:, 0] < 0.5, np.nan, -oracle.y), oracle.y]
    nearby(oracle.X, y, oracle.process).save(tmp_path / "both")
    found = jb.load(tmp_path / "both").predict(where)
    alone = nearby(oracle.X, y[:, 0], oracle.process).predict(where), post.predict(where)
    assert_allclose(found.mean.T, [one.mean for one in alone])
    assert_allclose(found.variance.T, [one.variance for one in alone])


@pytest.mark.parametrize("kind", ["gappy", "noisy", "globe", "table"])
def test_draws_have_the_moments_of_the_function(kind):
    (post, _, where), count = world(kind), 640
    values, expected = np.asarray(post.draw(0, count)(where[:60])), post.latent(where[:60])
    assert (abs(values.mean(axis=0) - expected.mean) < 4 * expected.std / count**0.5).all()
    assert_allclose(values.var(axis=0), expected.variance, 0.25)
    assert abs(np.mean(values.var(axis=0) / expected.variance) - 1) < 0.07
    assert_allclose(values.mean(axis=1).std(), post.average(where[:60]).std, 0.12)


def test_a_draw_is_one_function_wherever_it_is_called():
    post, axis = world("line")[0], np.linspace(-0.5, 1.5, 700)
    values = np.asarray((functions := post.draw(3, 2))(axis))
    assert_allclose(functions(jb.Grid(axis[::-9])), values[:, ::-9], atol=1e-8)
    assert_allclose(post.draw(3, 2)(axis[300:301]), values[:, 300:301], atol=1e-8)


@pytest.mark.parametrize("kind", ["rough", "cube", "table"])
def test_an_average_over_many_places_is_close(kind):
    post, _, where = world(kind)
    weights = np.arange(150.0)
    found = post.average(np.tile(where, (60, 1)), np.tile(weights, 60))
    expected = post.average(where, weights)
    assert_allclose(found.mean, expected.mean)
    assert_allclose(found.std, expected.std, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gappy", "globe", "table"])
def test_questions_under_jit(kind, x64):
    post, oracle, where = world(kind)
    where = where[:20]
    functions = post.draw(0, 2)

    def ask(post, points, y):
        asked = [post.predict(points), post.term(1, points), post.derivative(points, 1)]
        asked += [post.weights, post.loo(oracle.X[:5], y)]
        return [functions(points), *(part for one in asked for part in (one.mean, one.variance))]

    given = post, where, oracle.y[:5]
    for traced, eager in zip(jax.jit(ask)(*given), ask(*given), strict=True):
        assert_allclose(traced, eager, 1e-6, 1e-9)


@pytest.mark.slow
def test_gradients_under_vmap_at_rows_and_between_them(x64):
    post, oracle, where = world("noisy")
    points, half = np.r_[where[:20], oracle.X[:2]], np.array([1e-6, 0])

    def moments(point):
        found = post.latent(point[None, :])
        return found.mean[0], found.variance[0]

    by_mean, by_variance = jax.jit(jax.vmap(jax.jacrev(moments)))(points)
    ahead, behind = post.latent(points + half), post.latent(points - half)
    assert_allclose(by_mean[:, 0], (ahead.mean - behind.mean) / 2e-6, 1e-4, 1e-5)
    assert_allclose(by_variance[:, 0], (ahead.variance - behind.variance) / 2e-6, 1e-3, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gappy", "table"])
def test_compiled_kernels_give_the_same_answers(kind, monkeypatch):
    post, oracle, where = world(kind)

    def ask(post):
        found = post.predict(where), post.derivative(where), post.loo(oracle.X, oracle.y)
        return [post.log_evidence, post.draw(0, 2)(where), *((a.mean, a.std) for a in found)]

    expected = ask(post)
    monkeypatch.setattr(kernel, "on_cpu", lambda: False)
    monkeypatch.setattr(kriging, "_WORTH_COMPILING", 0)
    for found, value in zip(ask(nearby(oracle.X, oracle.y, oracle.process)), expected, strict=True):
        assert_allclose(found, value, 1e-7, 1e-8)
