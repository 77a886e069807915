import numpy as np
import pytest
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes.basis import Constant, Gaussian, Polynomial, Sine
from jbayes.prior import Isotropic


def assert_same(found, expected, rtol=1e-8):
    assert_allclose(found.weights.mean, expected.weights.mean, rtol=rtol, atol=rtol)
    assert_allclose(found.weights.covariance, expected.weights.covariance, rtol=rtol, atol=rtol)
    assert_allclose(found.log_evidence, expected.log_evidence, rtol=rtol)


@pytest.mark.parametrize(
    ("basis", "options"),
    [
        (Constant() + Polynomial(3), {}),
        (Constant() + Sine(-1, 3, 400), {"prior": [None, Isotropic(2.0)], "noise_variance": 0.5}),
    ],
    ids=["root", "gram"],
)
def test_uneven_batches_in_any_order_equal_one_fit(basis, options, rng):
    x = np.sort(rng.uniform(1, 2, 1000))
    y = 100 + np.sin(3 * x) + rng.normal(size=1000)
    batches = [
        jb.summarize(x[i], y[i], basis)
        for i in np.split(np.arange(1000), [1, 3, 60, 100, 500, 950])
    ]
    for _ in range(2):
        merged = sum(batches[k] for k in rng.permutation(7))
        assert_same(merged.fit(**options), jb.fit(x, y, basis, **options))


def test_a_weight_counts_rows(rng):
    x, y, basis = rng.uniform(size=30), rng.normal(size=30), Constant() + Polynomial(3)
    counts = np.tile([2, 0, 1], 10)
    for prior in (None, Isotropic()):
        repeated = jb.fit(np.repeat(x, counts), np.repeat(y, counts), basis, prior=prior)
        assert_same(jb.fit(x, y, basis, prior=prior, sample_weight=counts), repeated, 1e-6)


def test_lost_digits_are_refused_and_exact_statistics_keep_them(rng):
    x, basis = rng.uniform(0, 0.5, 20_000), Gaussian(np.linspace(0, 1, 50), 0.05)
    options = {"prior": Isotropic(1e-10), "noise_variance": 1e-4}
    with pytest.raises(jb.PrecisionError, match="exact=True"):
        jb.summarize(x, np.sin(x), basis).fit(**options)
    halves = [jb.summarize(part, np.sin(part), basis, exact=True) for part in np.split(x, 2)]
    expected = jb.fit(x, np.sin(x), basis, **options).latent(x[:9])
    assert_allclose(sum(halves).fit(**options).latent(x[:9]).variance, expected.variance, rtol=1e-6)


def test_statistics_of_different_bases_do_not_merge():
    first, second = (jb.summarize([1.0], [2.0], Sine(0, high, 3)) for high in (2, 3))
    with pytest.raises(jb.InputError, match="only under one basis"):
        first + second


def test_a_distant_line_keeps_its_uncertainty(rng):
    x, y = rng.integers(80 * 64, 100 * 64, 32) / 64, rng.normal(size=32)
    line, steps = Constant() + jb.basis.Linear(), np.array([-1, 0, 1])
    expected = 0.25 * (1 / 32 + steps**2 / (32 * x.var()))
    for shift in (0, 1e9):
        latent = jb.fit(x + shift, y, line, noise_variance=0.25).latent(x.mean() + shift + steps)
        assert_allclose(latent.variance, expected, rtol=1e-10)
        assert_allclose(latent.mean, np.polyval(np.polyfit(x, y, 1), x.mean() + steps), rtol=1e-8)
