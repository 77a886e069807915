"""Large arrays on an accelerator are not fetched, and give the answers that host arrays give.

Without a GPU, the CPU is passed off as one.
"""

import contextlib
import pickle
import types
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jbayes as jb
from jbayes._runtime import device, placement
from jbayes._runtime.blocks import map_blocks
from jbayes._runtime.precision import in_float64
from jbayes.gwas import _packing

ROWS = 9001
LINE = jb.basis.Constant() + jb.basis.Linear()


@pytest.fixture
def accelerator(monkeypatch, x64):
    """A context manager that fails if a device array of `limit` elements reaches the host."""
    monkeypatch.setattr(placement, "WORTH_COMPILING", ROWS - 1)
    array = type(jnp.zeros(()))

    @contextlib.contextmanager
    def guard(limit=ROWS):
        value = array._value

        def fetch(self):
            assert self.size < limit, f"an array of shape {self.shape} was fetched"
            return value.fget(self)

        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.object(array, "_value", property(fetch)))
            if jax.default_backend() == "cpu":
                devices = [types.SimpleNamespace(platform="gpu")]
                stack.enter_context(mock.patch("jax.default_backend", return_value="gpu"))
                stack.enter_context(mock.patch.object(array, "devices", return_value=devices))
                # From Python 3.12, this also stops NumPy from reading the memory directly.
                view = lambda self, flags: memoryview(fetch(self))  # noqa: E731
                stack.enter_context(mock.patch.object(array, "__buffer__", view, create=True))
            yield

    return guard


def agree(accelerator, job, *arrays, rtol=1e-7):
    with accelerator():
        found = job(*map(jnp.asarray, arrays))
    for mine, expected in zip(found, job(*arrays), strict=True):
        assert isinstance(mine, jax.Array)
        assert_allclose(mine, expected, rtol=rtol, atol=1e-12)


@pytest.fixture
def grouped(rng):
    x, groups = rng.normal(size=ROWS), 7 * rng.integers(20, size=ROWS)
    y = np.sin(groups) + x * np.cos(groups) + rng.normal(size=ROWS)
    return x, np.where(np.arange(ROWS) % 50, y, np.nan), groups


def test_the_guard_sees_a_fetch(accelerator):
    with accelerator(), pytest.raises(AssertionError, match="was fetched"):
        jax.device_get(jnp.zeros(ROWS))


@pytest.mark.parametrize("shape", [(150, 70), (3, 129), (64, 64), (5, 7)])
def test_ragged_tiles_are_assembled_on_the_device(accelerator, rng, shape):
    def kernel(arrays):
        down, across, raster = arrays
        return (jnp.stack([down[:, None] + raster, across[None, :] * raster]),)

    arrays = [*map(rng.random, shape), rng.random(shape)]
    run = in_float64(lambda *a: map_blocks(kernel, a, block=(64, 64), outputs=1, lead=(2,)))
    with accelerator(limit=1):
        (found,) = run(*map(jnp.asarray, arrays))
    assert_allclose(found, [arrays[0][:, None] + arrays[2], arrays[1][None, :] * arrays[2]])


def test_a_map_of_many_tiles_stays_on_the_device(accelerator, rng, monkeypatch):
    monkeypatch.setattr(device, "_allowance", lambda _: 1e6)
    X, axes = rng.uniform(size=(50, 3)), (np.linspace(0, 1, 101), np.linspace(0, 1, 90))
    post = jb.fit(X, rng.normal(size=50), LINE, noise_variance=1.0)

    def job(height):
        field = post.predict(jb.Grid(*axes).with_columns(height=height).where(height < 0.9))
        return field.mean, field.variance

    agree(accelerator, job, rng.uniform(size=(101, 90)))


@pytest.mark.parametrize("is_set", [True, False])
def test_rows_may_be_sharded_over_a_mesh_of_one_device(accelerator, grouped, is_set):
    mesh = jax.make_mesh((1,), ("devices",), devices=jax.devices()[:1])
    x, y = jax.device_put(grouped[:2], jax.NamedSharding(mesh, jax.P("devices")))
    with accelerator(limit=np.inf), jax.set_mesh(mesh if is_set else None):
        residuals = y - jb.fit(x, y, LINE, noise_variance=1.0).predict_mean(x)
    x, y, seen = *grouped[:2], ~np.isnan(grouped[1])
    assert_allclose(residuals, y - np.polyval(np.polyfit(x[seen], y[seen], 1), x), atol=1e-10)


def test_conjugate_models(accelerator, rng):
    def job(positive, counts, y):
        beta = jb.conjugate.Beta(positive, 2).update(counts, 9)
        normal = jb.conjugate.Normal(-positive, positive).update(y, positive)
        both = jb.conjugate.NormalInverseGamma(0, 1, 2, positive).update(y)
        rates = beta.mean, beta.log_evidence, beta.predict(counts).log_prob(counts)
        return *rates, normal.cdf(positive), normal.predict(positive).std, both.log_evidence

    y = rng.normal(size=(ROWS, 3))
    y[5, 1] = np.nan
    agree(accelerator, job, rng.uniform(1, 2, ROWS), rng.integers(10, size=ROWS), y)


def test_group_means_and_rates(accelerator, grouped):
    def job(x, y, groups):
        errors = abs(x) * (x != x[1]).astype(float)
        means = jb.hierarchical.Normal(y, groups, std_error=errors).fit()
        more = means.update(y + (errors > 0).astype(float), groups, std_error=errors)
        rates = jb.hierarchical.Binomial(y > 0, 1, groups).fit().update(x > 0, 1, groups)
        return means.log_evidence, means.effects.mean, more.effects.mean, rates.effects.mean

    agree(accelerator, job, *grouped)


def test_mixed_models(accelerator, grouped):
    def job(x, y, groups):
        options = {"groups": groups, "varying": LINE, "prior": [None, jb.prior.Isotropic()]}
        fit = jb.hierarchical.Regression(x, y, LINE, **options).fit()
        curve, more = fit.predict(x, groups=7), fit.update(x, y, groups=groups)
        return fit.log_evidence, fit.effects.mean, curve.mean, curve.std, more.effects.std

    agree(accelerator, job, *grouped, rtol=1e-4)


def test_a_model_of_device_rows_is_pickled_in_float64(accelerator, grouped):
    _, y, groups = grouped
    with accelerator():
        model = jb.hierarchical.Normal(jnp.asarray(y), jnp.asarray(groups))
    with jax.enable_x64(False):
        found = pickle.loads(pickle.dumps(model)).fit().update(y, groups)
    assert_allclose(found.effects.mean, model.fit().update(y, groups).effects.mean, rtol=1e-12)


def test_bad_device_rows_are_named(accelerator, grouped):
    _, y, groups = grouped
    y[77] = np.inf
    with accelerator(), pytest.raises(jb.InputError, match="y is inf in row 77"):
        jb.hierarchical.Normal(jnp.asarray(y), jnp.asarray(groups))
    with accelerator(), pytest.raises(jb.InputError, match="is not in row 77"):
        jb.conjugate.Beta(1, 1).update(jnp.asarray(y == np.inf, float) / 2, 1)
    with accelerator(), pytest.raises(jb.InputError, match="a has NaN"):
        jb.conjugate.Beta(jnp.ones(ROWS).at[77].set(np.nan), 1)


@pytest.mark.parametrize("errors", [None, 0.5])
def test_sampling_a_regression(accelerator, grouped, errors):
    x, y, _ = grouped
    options = {"prior": jb.prior.Isotropic(), "std_error": errors, "chains": 1, "draws": 1000}
    with accelerator():
        draws = jb.sample(0, jnp.asarray(x), jnp.asarray(y), LINE, **options)
        found = draws.predict(jnp.asarray(x), std_error=0.1)
        mean, std = found.mean, found.std
    options = {name: options[name] for name in ("prior", "std_error")}
    expected = jb.fit(x, y, LINE, **options).predict(x, std_error=0.1)
    assert_allclose(mean, expected.mean, atol=0.02)
    assert_allclose(std, expected.std, rtol=0.02)


@pytest.mark.parametrize("unit", [1, 0.3])
def test_genotypes_are_packed_on_the_device(accelerator, rng, unit):
    calls = unit * rng.integers(3, size=(500, 40))
    calls[3, 5], calls[4, 6] = -9, np.nan if unit < 1 else -1
    with accelerator(limit=calls.size):
        found = jb.gwas.Genotypes.from_array(jnp.asarray(calls))
    assert_array_equal(found.words, jb.gwas.Genotypes.from_array(calls).words)


@pytest.mark.parametrize(("memory", "uploads"), [(1e7, 1), (1e5, 0)])
def test_genotypes_go_to_the_device_once_if_they_fit(
    accelerator, rng, monkeypatch, memory, uploads
):
    genotypes = jb.gwas.simulate(0, 500, 700)
    y = genotypes.read([70, 400]) @ [1, -1] + rng.logistic(size=500) > 0
    expected = jb.gwas.hyperlasso(genotypes, y, restarts=2)
    monkeypatch.setattr(_packing, "memory_bytes", lambda: memory)
    with accelerator(), mock.patch("jax.device_put", wraps=jax.device_put) as put:
        found = jb.gwas.hyperlasso(genotypes, y, restarts=2)
    assert sum(call.args[0] is genotypes.words for call in put.call_args_list) == uploads
    assert_array_equal(found.selected, expected.selected)
    assert_allclose(found.effects, expected.effects, rtol=1e-8)
    assert_allclose(found.trend_z, expected.trend_z, atol=1e-4)


def test_an_accelerator_takes_more_regions_at_once(accelerator, rng, monkeypatch):
    genotypes = jb.gwas.simulate(0, 200, 2500)
    y = genotypes.read([70]) @ [2] + rng.logistic(size=200) > 1
    options = {"prior_probability": 1e-3, "max_clique": 2, "draws": 200}
    expected = jb.gwas.graphical(0, genotypes, y, **options)
    monkeypatch.setattr(_packing, "memory_bytes", lambda: 8e9)
    with accelerator(limit=np.inf):
        found = jb.gwas.graphical(0, genotypes, y, **options)
    assert found.region.max() > 32
    assert_allclose(found.probability, expected.probability, rtol=1e-9)
    assert_allclose(found.sampling.frequency.mean(axis=0), expected.probability, atol=0.08)
