"""The scikit-learn regressor."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from frames import polars
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks, get_tags

import jbayes as jb
from jbayes.basis import Categorical, Constant, Linear, Polynomial
from jbayes.sklearn import BasisRegressor

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 4))
Y = np.sin(X[:, 0]) + X[:, 1] + 0.1 * RNG.normal(size=30)
WEIGHTS = np.arange(30) % 3


def ridge(noise_variance=1.0):
    priors = [None, jb.prior.Isotropic(1.0)]
    return BasisRegressor(Constant() + Linear(), prior=priors, noise_variance=noise_variance)


def test_it_passes_check_estimator():
    results = estimator_checks.check_estimator(ridge(), on_skip=None)
    skipped = {result["check_name"] for result in results if result["status"] != "passed"}
    assert len(results) > 50
    assert skipped <= {"check_array_api_input"}
    estimator_checks.check_dataframe_column_names_consistency("BasisRegressor", ridge())


class OnRealNumbers(BasisRegressor):
    """The checks round X to whole numbers for an estimator that takes categories."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = False
        return tags


@pytest.mark.slow
@pytest.mark.parametrize("model", [BasisRegressor, OnRealNumbers])
def test_the_default_passes_check_estimator(model):
    results = estimator_checks.check_estimator(model(), on_skip=None)
    skipped = {result["check_name"] for result in results if result["status"] != "passed"}
    assert skipped <= {"check_array_api_input"}


def test_only_the_default_process_claims_to_take_nan():
    models = BasisRegressor(), BasisRegressor(noise_variance=1.0), ridge()
    assert [get_tags(model).input_tags.allow_nan for model in models] == [True, False, False]
    for model in models[1:]:
        estimator_checks.check_estimators_nan_inf("BasisRegressor", model)


@pytest.mark.parametrize("gap", [0.0, np.nan])
@pytest.mark.parametrize(
    "form",
    [
        lambda table: table,
        lambda table: table.to_numpy(object),
        lambda table: table.to_numpy(object).tolist(),
        lambda table: polars().from_pandas(table),
    ],
)
def test_the_default_takes_a_raw_table(form, gap):
    table = pd.DataFrame(X, columns=list("abcd")).assign(
        tree=np.array(["ash", "oak", None])[WEIGHTS]
    )
    table.loc[::9, "b"] = gap
    y, asked = Y + WEIGHTS, table.replace({"tree": {"oak": "yew"}})
    expected = jb.fit(table, y).predict(asked)
    extra = {"one": table.b * 0 + 1, "site": "north"}
    model = BasisRegressor().fit(form(table.assign(**extra)), y)
    found = model.predict(form(asked.assign(**extra)), return_std=True)
    assert_allclose(found, (expected.mean, expected.std), atol=1e-5, equal_nan=False)
    assert model.partial_fit(form(asked.assign(**extra)), y).posterior_.summary().rows == 60


def test_the_default_for_many_columns_takes_weights_as_repeated_rows():
    check = estimator_checks.check_sample_weight_equivalence_on_dense_data
    check("BasisRegressor", BasisRegressor())


def test_a_parallel_search_of_a_pipeline_scores_as_ridge_does():
    values = [0.01, 3.0, 100.0]
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), model), {name: values}, cv=2, n_jobs=jobs)
        for model, name, jobs in [
            (ridge(), "basisregressor__noise_variance", 2),
            (Ridge(), "ridge__alpha", 1),
        ]
    )
    scores = [search.fit(X, Y).cv_results_["mean_test_score"] for search in (ours, theirs)]
    assert_allclose(*scores, rtol=1e-10)


def test_return_std_is_the_spread_of_a_new_observation():
    mean, std = ridge(0.3).fit(X, np.c_[Y, -Y], WEIGHTS).predict(X, return_std=True)
    design = np.c_[np.ones(30), X]
    covariance = np.linalg.inv(design.T * WEIGHTS @ design / 0.3 + np.diag([0, 1, 1, 1, 1]))
    assert_allclose(mean, Ridge(0.3).fit(X, np.c_[Y, -Y], WEIGHTS).predict(X), atol=1e-12)
    assert_allclose(std[:, 1] ** 2, 0.3 + np.einsum("ij,jk,ik->i", design, covariance, design))


def test_partial_fits_add_up_to_one_fit():
    model = ridge()
    for rows in np.split(np.arange(30), [1, 12]):
        model.partial_fit(X[rows], Y[rows], 1 + WEIGHTS[rows])
    assert_allclose(model.predict(X), Ridge().fit(X, Y, 1 + WEIGHTS).predict(X), atol=1e-12)


def test_the_default_is_the_librarys_and_leaves_out_constant_columns():
    expected = jb.fit(X[:, :1], Y).predict(X[:, :1])
    found = BasisRegressor().fit(X[:, :1], Y).predict(X[:, :1], return_std=True)
    assert_array_equal(found, (expected.mean, expected.std))
    padded = np.c_[np.ones(30), X[:, 0]]
    model = BasisRegressor().fit(padded, Y)
    assert_allclose(model.predict(padded), expected.mean, atol=1e-6)
    with pytest.raises(ValueError, match="Column 0 of X was constant"):
        model.partial_fit(padded + 1, Y)
    assert_allclose(BasisRegressor().fit(padded[:, :1], Y).predict([[5.0]]), Y.mean())


@pytest.mark.parametrize("frame", [pd.DataFrame, lambda columns: polars().DataFrame(columns)])
def test_frames_keep_their_names_dates_and_labels(frame):
    days = np.datetime64("2024-01-01", "ms") + np.arange(30).astype("m8[D]")
    table = frame(
        {"unused": X[:, 0], "day": days, "tree": np.array(["ash", "oak", "elm"])[WEIGHTS]}
    )
    basis = Constant() + Polynomial(1, column="day") + Categorical(column="tree")
    model = BasisRegressor(basis, prior=[None, None, jb.prior.Isotropic(1e-9)], noise_variance=1)
    y = np.arange(30) + 10.0 * WEIGHTS
    assert_allclose(model.fit(table, y).predict(table), y, atol=1e-6)
    assert model.feature_names_in_.tolist() == ["unused", "day", "tree"]
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert_allclose(
            model.predict(np.array(table if frame is pd.DataFrame else table.rows(), object)),
            y,
            atol=1e-6,
        )


def test_scikit_learn_is_imported_on_use_and_its_extra_is_named():
    program = (
        "import sys; sys.modules['sklearn'] = None; import jbayes; print('in'); jbayes.sklearn"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "in\n"
    assert 'pip install ".[sklearn]"' in result.stderr
