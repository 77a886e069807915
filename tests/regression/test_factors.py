"""Fixed factors, against statsmodels' treatment contrasts."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes.basis import BSpline, Categorical, Constant, Lattice, Linear
from jbayes.prior import Flat

A, B, SLOPE = Categorical(column="a"), Categorical(column="b"), Linear("x")
MODELS = {
    "a": Constant() + A,
    "a + x": A + SLOPE + Constant(),
    "a + b": Constant() + A + B,
    "a * b": Constant() + A * B + A + B,
    "a / b": Constant() + A + A * B,
    "a * x": Constant() + A + SLOPE + A * SLOPE,
    "x + a:x": Constant() + SLOPE + SLOPE * A,
    "a * b * x": (Constant() + A) * (Constant() + B) * (Constant() + SLOPE),
    "0 + a + b + x": A + B + SLOPE,
}


@pytest.fixture
def rows(rng):
    X = pd.DataFrame({"a": rng.choice(list("pqr"), 80), "b": rng.choice(list("uv"), 80)})
    X["x"] = rng.uniform(5, 6, 80)
    return X, 7 + (X.a == "q") * X.x + (X.b == "v") + rng.normal(size=80)


@pytest.mark.parametrize("formula", MODELS)
def test_factors_under_a_flat_prior_are_treatment_contrasts(formula, rows, tmp_path):
    (X, y), basis = rows, MODELS[formula]
    peer = smf.ols(f"y ~ {formula}", X.assign(y=y)).fit()
    order = np.argsort(peer.params.to_numpy())
    jb.fit(X, y, basis, prior=Flat()).save(tmp_path / "factors")
    for post in jb.load(tmp_path / "factors"), jb.summarize(X, y, basis).fit(prior=Flat()):
        mean, (low, high) = post.weights.mean, post.weights.interval(0.95)
        free = np.flatnonzero(mean)[np.argsort(mean[mean != 0])]
        assert_allclose(np.c_[low, high][free], peer.conf_int().to_numpy()[order], rtol=1e-7)
        assert (low[mean == 0] == 0).all()
        assert (high[mean == 0] == 0).all()
        assert_allclose(post.predict(X).mean, peer.fittedvalues)
        assert_allclose(post.loo(X, y).mean, y - peer.get_influence().resid_press)
        assert "nan" not in str(post.summary())
    assert_allclose(jb.maximum_likelihood(X, y, basis).weights, mean, atol=1e-8)


def test_the_reference_is_the_first_level_and_weights_have_names(rows):
    factor = Categorical(list("rpq"), column="a")
    post = jb.fit(*rows, Constant() + factor + SLOPE + factor * SLOPE, prior=Flat())
    mean = post.weights.to_xarray()["mean"].to_series()
    assert mean.index[mean == 0].tolist() == ["a = r", "a = r * x"]


def test_a_factor_that_repeats_is_refused_by_name(rows):
    X, y = rows
    for again in A, Categorical(column="copy"):
        with pytest.raises(jb.SingularError, match=r"\(a = q\)"):
            jb.fit(X.assign(copy=X.a).iloc[:, : 3 + (again is not A)], y, A + again, prior=Flat())


@pytest.mark.slow
@pytest.mark.parametrize("curve", [BSpline(5, 6, 8, column="x"), Lattice(5, 6, 20, columns="x")])
def test_a_fixed_factor_beside_a_curve_equals_its_dummies(curve, rows):
    X, y = rows
    X = X[["a", "x"]].assign(q=1.0 * (X.a == "q"), r=1.0 * (X.a == "r"))
    dummies = jb.fit(X.drop(columns="a"), y, Constant() + Linear(["q", "r"]) + curve)
    with_level = jb.fit(X, y, Constant() + A + curve, prior=[None, Flat(), None])
    without = jb.fit(X, y, A + curve, prior=[Flat(), None])
    for post in with_level, without:
        assert_allclose(post.predict(X).mean, dummies.predict(X).mean, atol=0.02)
        assert_allclose(post.predict(X).std, dummies.predict(X).std, rtol=0.01)


def test_a_fixed_factor_under_poisson_is_the_generalised_linear_model(rows, rng):
    X, counts = rows[0], rng.poisson(4, 80)
    post = jb.fit(X, counts, MODELS["a + b"], prior=Flat(), likelihood=jb.likelihood.Poisson())
    peer = smf.poisson("y ~ a + b", X.assign(y=counts)).fit(disp=0)
    assert_allclose(post.weights.mean[[0, 2, 3, 5]], peer.params, atol=1e-6)
