"""Predictions in float32, against the same in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import mesh

import jbayes as jb
from jbayes._solvers.dense import single, tiling
from jbayes.basis import BSpline, Constant, Custom, Gaussian, Linear, Sine

WAVES = np.random.default_rng(1).normal(size=(600, 3))
AXES = np.linspace(-0.05, 1.05, 100), np.linspace(0, 1.02, 120)


def waves(row):
    return jnp.cos(200 * WAVES[:, :2] @ row + 3 * WAVES[:, 2])


def slow_waves(row):
    return waves(row / 40)


PROCESS, PLAIN = jb.prior.Matern(lengthscale=0.2, variance=1.0), jb.prior.Isotropic(1e-2)
SINES = Constant() + Sine(-0.5, 1.5, 20) * Sine(-0.5, 1.5, 20)
BUMPS = Gaussian(np.linspace(0, 1, 12), 0.15) * Gaussian(np.linspace(0, 1, 12), 0.15)
# The basis, its prior, the noise variance, the share of the square with data, and whether float32
# arithmetic can be trusted with it.
MODELS = {
    "sines": (SINES, PROCESS, 0.1, 1.0, True),
    "sines with a gap": (SINES, jb.prior.SquaredExponential(0.3, 1.0), 1e-6, 0.5, False),
    "splines": (BSpline(0, 1, 14) * BSpline(0, 1, 14), jb.prior.Smooth(2, 1.0), 0.1, 1.0, True),
    "bumps with a gap": (BUMPS, PLAIN, 1e-6, 0.5, False),
    "custom": (Custom(waves), PLAIN, 0.1, 1.0, True),
    "collinear custom": (Custom(slow_waves), PLAIN, 1e-4, 1.0, False),
}


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(8000, 2))
    return X, 20 + np.sin(6 * X[:, 0]) * X[:, 1]


@pytest.fixture(scope="module")
def post(rows):
    return jb.fit(*rows, SINES, prior=PROCESS, noise_variance=0.1)


@pytest.mark.parametrize("name", MODELS)
def test_variances_are_right_to_1e_4_however_much_cancels(name, rows, monkeypatch):
    (basis, prior, noise, share, trusted), (X, y) = MODELS[name], rows
    post = jb.fit(X * [1, share], y, basis, prior=prior, noise_variance=noise)
    redone, rounded = [], single.rounded
    monkeypatch.setattr(single, "rounded", lambda a: redone.append(True) or rounded(a))
    wide, narrow = (post.latent(jb.Grid(*AXES), dtype=dtype) for dtype in (float, np.float32))
    assert narrow.mean.dtype == narrow.variance.dtype == np.float32
    assert_allclose(narrow.variance, wide.variance, rtol=1e-4)
    assert_allclose(narrow.mean, wide.mean, atol=2e-6 * abs(wide.mean).max())
    assert bool(redone) != trusted


def test_every_question_keeps_the_dtype(post):
    grid = jb.Grid(*AXES).where(np.add.outer(*AXES) < 1.5)
    for where in (grid, mesh(*AXES)[::9], np.zeros((0, 2))):
        wide, narrow = (post.predict(where, std_error=0.2, dtype=d) for d in (float, "float32"))
        mean = post.predict_mean(where, dtype=jnp.float32)
        assert mean.dtype == narrow.mean.dtype == narrow.std.dtype == np.float32
        assert_allclose(mean, wide.mean, rtol=1e-5)
        assert_allclose(narrow.interval(), wide.interval(), rtol=1e-5)
        assert_allclose(narrow.cdf(20.0), wide.cdf(20.0), atol=1e-4)


def test_it_works_under_jit(post, x64):
    variance = jax.jit(lambda post: post.predict(jb.Grid(*AXES), dtype=np.float32).variance)(post)
    assert variance.dtype == np.float32
    assert_allclose(variance, post.predict(jb.Grid(*AXES)).variance, rtol=1e-4)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_variances_beyond_its_range_are_refused(rows, scale):
    prior = jb.prior.Matern(lengthscale=0.2, variance=scale**2)
    post = jb.fit(rows[0], scale * rows[1], SINES, prior=prior, noise_variance=scale**2)
    with pytest.raises(jb.PrecisionError, match="beyond the range of float32"):
        post.predict(jb.Grid(*AXES), dtype=np.float32)


def test_values_may_fade_to_nothing_in_part_of_a_result(rows, monkeypatch):
    monkeypatch.setattr(tiling, "_grid_limits", lambda: (1 << 12, 64, 64))
    post = jb.fit(*rows, BUMPS, prior=PLAIN, noise_variance=0.1)
    grid = jb.Grid(np.linspace(0, 5, 128), np.linspace(0, 1, 64))
    wide, narrow = (post.latent(grid, dtype=dtype).variance for dtype in (float, np.float32))
    assert 0 < wide[64:].max() < 1e-38
    assert_allclose(narrow, wide, rtol=1e-4, atol=2e-38)
    assert_allclose(post.predict([[3.5, 0.5]], dtype=np.float32).variance, 0.1, rtol=1e-6)


def test_student_t_variances_are_float32_too(rows):
    post = jb.fit(*rows, Constant() + Linear())
    wide, narrow = (post.predict(rows[0][:5], dtype=dtype) for dtype in (float, np.float32))
    assert narrow.variance.dtype == narrow.interval()[0].dtype == np.float32
    assert_allclose(narrow.variance, wide.variance, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, int, "double precision"])
def test_other_dtypes_are_refused(post, dtype):
    with pytest.raises(jb.InputError, match="dtype must be float64 or float32"):
        post.predict(jb.Grid(*AXES), dtype=dtype)
