"""The short cuts for linear bases, and for large triangles, against dense formulas."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes._gaussian import linear, triangles
from jbayes.basis import Constant, Linear


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32])
def test_linear_predictions_in_chunks_match_the_dense_formula(rng, monkeypatch, dtype):
    monkeypatch.setattr(linear, "_ENTRIES", 1)
    X, where = rng.normal(50, 9, (60, 3)), rng.normal(50, 9, (1201, 3)).astype(dtype)
    y = X[:, 0] - X[:, 2] + rng.normal(size=60)
    post = jb.fit(X, y, Constant() + Linear([2, 0], scale=[2, 3]), noise_variance=0.5)
    design, new = (np.c_[np.ones(len(x)), x[:, [2, 0]].astype(float) / [2, 3]] for x in (X, where))
    spread = new @ np.linalg.pinv(design)
    assert_allclose(post.predict_mean(where), spread @ y, atol=1e-9)
    assert_allclose(post.predict(where).variance, 0.5 + 0.5 * (spread**2).sum(axis=1), rtol=1e-9)


def test_a_linear_prediction_that_overflows_names_its_row(rng):
    X = rng.normal(size=(60, 3))
    post = jb.fit(X, 9 * X[:, 0], Constant() + Linear([2, 0], scale=[2, 3]), noise_variance=0.5)
    with pytest.raises(jb.InputError, match="overflows at row 1 of where"):
        post.predict([[0, 0, 0], [1e308, 0, 0]])


def test_a_batch_of_products_and_its_gradient_are_the_plain_ones(rng, x64):
    features, weight = rng.normal(size=(4, 3, 9)), rng.uniform(size=(4, 9))
    batch = jax.vmap(lambda f, w: linear.product(f, w, f))
    assert_allclose(
        batch(features, weight), np.einsum("kin,kn,kjn->kij", features, weight, features)
    )
    slope = jax.grad(lambda w: batch(features, w).sum())(weight)
    assert_allclose(slope, features.sum(axis=1) ** 2)


def test_a_triangle_is_squared_by_halves(rng, monkeypatch, x64):
    monkeypatch.setattr(triangles, "_DIRECT_SQUARE", 3)
    lower = np.tril(rng.normal(size=(11, 11)))
    assert_allclose(jax.jit(triangles.squared)(lower), lower.T @ lower, atol=1e-13)
