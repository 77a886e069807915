"""`fit` under jit, vmap and grad, and the float64 boundary."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jbayes as jb
from jbayes.basis import BSpline, Constant, Custom, Gaussian, Linear, Sine
from jbayes.prior import Isotropic, Matern, Smooth

LINE = Constant() + Linear()
BUMPS = Constant() + Gaussian(np.linspace(0, 1, 10), 0.1)


@pytest.fixture
def curve(rng):
    x = rng.uniform(size=40)
    return x, np.sin(6 * x) + 0.1 * rng.normal(size=40)


def differences(function, point, step=1e-4):
    steps = step * np.eye(len(point))
    return np.array([(function(point + h) - function(point - h)) / (2 * step) for h in steps])


def test_learning_under_jit_and_vmap_equals_a_loop_and_isolates_bad_series(curve, x64):
    x, y = curve
    series = np.stack([y, y**2, np.full(40, np.nan), np.where(x > 0.5, np.nan, y)])

    def run(y):
        post = jb.fit(x, y, BUMPS)
        return post.log_evidence, post.latent(x[:3]).std, post.converged

    evidence, std, converged = jax.jit(jax.vmap(run))(series)
    assert converged.tolist() == [True, True, False, True]
    for k in (0, 1, 3):
        assert_allclose(evidence[k], run(series[k])[0], rtol=1e-9)
        assert_allclose(std[k], run(series[k])[1], rtol=1e-5)


def test_the_accuracy_guards_work_under_jit_and_vmap(rng, x64):
    X, factor = rng.uniform(size=(6000, 2)) * [0.5, 1], Sine(-0.1, 1.1, 8)
    grid = jb.Grid(*[np.linspace(0, 1, 20)] * 2)

    def variance(precision):
        post = jb.fit(X, X[:, 0], factor * factor, prior=Isotropic(precision), noise_variance=1e-4)
        return post.latent(grid).variance

    found = jax.jit(jax.vmap(variance))(np.array([1e3, 1e-10]))
    assert_allclose(found, [variance(1e3), variance(1e-10)], rtol=1e-6)


def fixed_matern(u, x, y):
    return jb.fit(
        x, y, Constant() + Sine(-1, 2, 20), prior=Matern(2.5, u[0], u[1]), noise_variance=u[2]
    )


def fixed_splines(u, x, y):
    return jb.fit(x * u[0], y, BSpline(0, 1, 8), prior=Smooth(precision=u[1]), noise_variance=u[2])


def fixed_dependent(u, x, y):
    """More features than rows, so that the design has no full-rank factor to differentiate."""
    basis = Gaussian(np.linspace(0, 1, 20), u[0])
    return jb.fit(x[:8], u[2] * y[:8], basis, prior=Isotropic(u[1]), noise_variance=0.01)


def learned(u, x, y):
    features = Custom(lambda row: jnp.sin(u[0] * jnp.arange(10.0, 40, 5) * row[0]))
    return jb.fit(x, y + u[1] * x, Constant() + features, sample_weight=1 + u[2] * x)


@pytest.mark.parametrize("model", [fixed_matern, fixed_splines, fixed_dependent, learned])
def test_gradients_match_finite_differences(model, curve, x64):
    def results(u):
        post = model(u, *curve)
        latent = post.latent(np.array([0.4, 1.2]))
        return jnp.concatenate([post.log_evidence[None], latent.mean, latent.variance])

    point = np.array([0.3, 1.5, 0.2])
    expected = differences(jax.jit(results), point).T
    assert_allclose(jax.jit(jax.jacrev(results))(point), expected, rtol=1e-3, atol=1e-6)


@pytest.mark.slow
def test_hessians_match_finite_differences(curve, x64):
    def evidence(u):
        return fixed_dependent(u, *curve).log_evidence

    point = np.array([0.3, 1.5, 0.2])
    expected = differences(jax.jit(jax.grad(evidence)), point)
    assert_allclose(jax.jit(jax.hessian(evidence))(point), expected, rtol=1e-5, atol=1e-7)


def test_importing_changes_no_setting_and_loads_nothing_optional():
    program = (
        "import sys, jax; before = dict(jax.config.values); import jbayes;"
        "assert dict(jax.config.values) == before;"
        "loaded = {'matplotlib', 'numpyro', 'pandas', 'sklearn', 'jbayes.gwas'} & set(sys.modules);"
        "assert not loaded, loaded"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(("enabled", "kind"), [(False, np.ndarray), (True, jax.Array)])
def test_results_are_float64_in_the_array_type_that_keeps_them_so(enabled, kind, curve):
    with jax.enable_x64(enabled):
        post = jb.fit(*curve, LINE)
        found = post.predict([0.5])
        arrays = [found.mean, found.std, *found.interval(), found.cdf(0), post.weights.covariance]
        for array in [*arrays, post.log_evidence, post.predict_mean([0.5]), LINE([0.5])]:
            assert isinstance(array, kind)
            assert array.dtype == np.float64
    assert not jax.config.jax_enable_x64


def test_a_float32_trace_is_refused_with_the_fix(curve):
    x, y = curve
    post = jb.fit(x, y, LINE)
    for traced in (
        jax.jit(lambda y: jb.fit(x, y, LINE).log_evidence),
        jax.grad(lambda x: post.predict_mean(x).sum()),
        jax.jit(lambda y: y + jb.fit(x, x, LINE).log_evidence),
    ):
        with pytest.raises(jb.PrecisionError, match="jax_enable_x64"):
            traced(y)


def test_a_posterior_made_outside_a_trace_is_updated_inside_it(curve, x64):
    x, y = curve
    post = jb.fit(x, y, LINE, noise_variance=jnp.array(0.01))
    found = jax.jit(lambda y: post.update(x, y).weights.mean)(-3 * y)
    assert_allclose(found, -np.polyfit(x, y, 1)[::-1])


def test_arrays_that_a_float32_jit_has_seen_are_not_rounded(curve):
    x, y = curve
    expected = jb.fit(x.copy(), y.copy(), LINE).predict(x.copy()).mean
    post = jb.fit(x, y, LINE)
    seen = [x, y, *(leaf for leaf in jax.tree.leaves(post) if leaf.dtype == float)]
    closure = jax.jit(lambda z: [z * array for array in seen])
    closure(1.0)
    for enabled in (False, True):
        with jax.enable_x64(enabled):
            assert_allclose(post.predict(x).mean, expected, rtol=1e-14)
            assert_allclose(jb.fit(x, y, LINE).predict(x).mean, expected, rtol=1e-14)


def test_pickles_and_other_threads_keep_float64(curve):
    post = jb.fit(*curve, LINE)
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(pickle.loads(pickle.dumps(post)).predict, curve[0]).result()
    assert_array_equal(found.variance, post.predict(curve[0]).variance)


def test_many_sizes_need_few_compilations_and_padding_changes_nothing(rng, compilations):
    x, y, basis = rng.uniform(size=200), rng.normal(size=200), Constant() + jb.basis.Polynomial(2)
    with compilations() as compiled:
        for n in range(10, 201):
            found = jb.fit(x[:n], y[:n], basis).predict(x[:n])
            assert_allclose(found.mean, np.polyval(np.polyfit(x[:n], y[:n], 2), x[:n]), atol=1e-10)
            assert (found.interval()[1] > found.mean + found.std).all()
    assert len(compiled) <= 12
