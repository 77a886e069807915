"""Small jobs on NumPy, linear bases and large triangles, against dense formulas."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes._runtime import linalg
from jbayes.basis import Constant, Linear


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32])
def test_linear_predictions_match_the_dense_formula(rng, dtype):
    X, where = rng.normal(50, 9, (60, 3)), rng.normal(50, 9, (1201, 3)).astype(dtype)
    y = X[:, 0] - X[:, 2] + rng.normal(size=60)
    post = jb.fit(X, y, Constant() + Linear([2, 0], scale=[2, 3]), noise_variance=0.5)
    design, new = (np.c_[np.ones(len(x)), x[:, [2, 0]].astype(float) / [2, 3]] for x in (X, where))
    spread = new @ np.linalg.pinv(design)
    assert_allclose(post.predict_mean(where), spread @ y, atol=1e-9)
    assert_allclose(post.predict(where).variance, 0.5 + 0.5 * (spread**2).sum(axis=1), rtol=1e-9)


@pytest.mark.parametrize("order", ["C", "F"])
def test_tall_linear_rows_have_the_dense_statistics(rng, order):
    X, y = np.asarray(rng.normal(5, 2, (1801, 33)), order=order), rng.normal(size=1801)
    weight, errors = rng.integers(1, 3, 1801), rng.uniform(1, 2, 1801)
    weight[:700], y[X[:, 3].argmax()], errors[1400:] = 0, np.nan, 0
    options = {"sample_weight": weight, "std_error": errors, "noise_variance": 0.5}
    (summary,) = jb.summarize(X, y, Linear(), **options)._summaries
    used = (weight > 0) & (y == y)
    rows, share = np.c_[X, y][used], (weight * 0.5 / (0.5 + errors**2))[used]
    assert_allclose(summary.gram, rows.T @ (share[:, None] * rows), atol=1e-9)
    assert_allclose([summary.low, summary.high], [X[used].min(axis=0), X[used].max(axis=0)])
    assert_allclose([summary.rows, summary.totals.mass], [weight[used].sum(), share.sum()])


def test_small_jobs_compile_nothing_and_agree_with_the_kernels(rng, monkeypatch, compilations):
    b, knots = jb.basis, np.linspace(0, 1, 3)
    basis = b.BSpline(0, 1, 5) * b.Sine(-0.2, 1.2, 2) + b.Fourier(0.7, 2) + b.Polynomial(2)
    basis += b.Gaussian(knots, 0.3, normalized=True) + b.Sigmoid(knots, 0.1, column=1)
    X, where = rng.uniform(-0.5, 1.5, (2, 40, 2))
    y, weight = np.where(X[:, 0] > 1.3, np.nan, X.sum(axis=1)), rng.integers(3, size=40)
    post = jb.fit(X, y, basis, prior=jb.prior.Isotropic(1.0), noise_variance=0.1)
    functions = post.draw(0, 2)

    def answers():
        summary = jb.summarize(X, y, basis, sample_weight=weight)._summaries[0]
        asked = post.predict(where), post.average(where), functions(where)
        return jax.tree.leaves((asked, summary._replace(root=summary.root.T @ summary.root)))

    with compilations() as compiled:
        by_numpy = answers()
        assert post.predict(where[:0]).mean.shape == (0,)
        assert not b.Sine(0, 1, 4)([0.5])[0, 1::2].any()
    assert not compiled
    monkeypatch.setattr("jbayes.basis._base._MOST_ENTRIES", -1)
    for ours, theirs in zip(by_numpy, answers(), strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11)


def test_a_linear_prediction_that_overflows_names_its_row(rng):
    X = rng.normal(size=(60, 3))
    post = jb.fit(X, 9 * X[:, 0], Constant() + Linear([2, 0], scale=[2, 3]), noise_variance=0.5)
    with pytest.raises(jb.InputError, match="overflows at row 1 of where"):
        post.predict([[0, 0, 0], [1e308, 0, 0]])


def test_a_triangle_is_squared_by_halves(rng, monkeypatch, x64):
    monkeypatch.setattr(linalg, "_DIRECT_SQUARE", 3)
    lower = np.tril(rng.normal(size=(11, 11)))
    assert_allclose(jax.jit(linalg.squared)(lower), lower.T @ lower, atol=1e-13)
