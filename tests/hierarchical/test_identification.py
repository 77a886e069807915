"""Variance components that the design cannot tell apart are refused, and no others."""

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes.basis import Categorical, Constant, Linear, Polynomial
from jbayes.hierarchical import Regression, _identification

LINE = Constant() + Linear(0)
PERSON, VISIT = np.divmod(np.arange(100), 2)


def visits(rng, x, person=PERSON):
    """Intercepts, slopes and noise that each have a standard deviation of 1."""
    own = rng.normal(size=(2, person.max() + 1))[:, person]
    return own[0] + own[1] * x + rng.normal(size=len(x))


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (VISIT, {}),
        (1e9 + 86400 * VISIT, {}),
        (VISIT + 1e-3 * np.sin(PERSON), {}),
        (2 * VISIT - 1, {"correlation": 0}),
        (np.arange(150) % 3, {"varying": Constant() + Polynomial(2)}),
        (np.arange(150) % 3, {"varying": Categorical(), "basis": Constant()}),
    ],
)
def test_a_noise_that_the_effects_can_mimic_is_refused(rng, x, options):
    person = np.repeat(np.arange(50), len(x) // 50)
    model = Regression(x, rng.normal(size=len(x)), groups=person, **{"varying": LINE} | options)
    for call in (model.fit, lambda: model.sample(0)):
        with pytest.raises(jb.SingularError, match="noise_variance cannot be learned"):
            call()


def test_missing_visits_and_a_hyperprior_on_the_scale_do_not_identify_a_fit(rng):
    person, x = np.divmod(np.arange(150), 3)
    y = visits(rng, x, person)
    for model in (
        Regression(x, np.where(x == 2, np.nan, y), groups=person, varying=LINE),
        Regression(VISIT, y[:100], groups=PERSON, varying=LINE, scale=dist.HalfNormal(5.0)),
        jb.hierarchical.Normal([1.0], scale=1),
    ):
        with pytest.raises(jb.SingularError, match=r"noise.* cannot be learned"):
            model.fit()


@pytest.mark.slow
@pytest.mark.parametrize("case", ["different times", "uncorrelated", "a third visit", "one visit"])
def test_designs_that_are_identified_find_the_noise(rng, case):
    person, x = np.divmod(np.arange(20_000), 2)
    options = {"varying": LINE, "correlation": 0 if case == "uncorrelated" else None}
    if case == "different times":
        x = rng.uniform(0, 2, len(x))
    if case == "a third visit":
        person, x = np.r_[person, :2000], np.r_[x, [2] * 2000]
    y = visits(rng, x, person)
    if case == "one visit":  # only the slope varies, so the variance grows with x²
        person, x, options = np.arange(len(x)), rng.normal(size=len(x)), {"varying": Linear()}
        y = rng.normal(size=len(x)) * x + rng.normal(size=len(x))
    fit = Regression(x, y, groups=person, **options).fit()
    assert_allclose([fit.noise_variance, *fit.scale], 1, atol=0.1)


@pytest.mark.parametrize("name", ["scale", "correlation"])
def test_a_covariance_that_the_groups_never_show_is_refused(rng, name):
    person, visit = np.divmod(np.arange(120), 4)
    X, y = np.c_[person % 2, person, visit], rng.normal(size=120)
    by_person = Constant() + Categorical(column=1)
    cases = {
        "scale": [
            {"basis": by_person, "prior": [None, jb.prior.Isotropic()]},
            {"basis": Categorical(column=1), "prior": jb.prior.Flat()},
            {"basis": by_person, "prior": [None, jb.prior.Isotropic()], "varying": Constant()},
        ],
        "correlation": [{"varying": LINE}, {"varying": Categorical(column=0)}],
    }
    for options in cases[name]:
        options = {"basis": LINE, "varying": Constant() + Linear(2)} | options
        with pytest.raises(jb.SingularError, match=f"{name} cannot be learned"):
            Regression(X, y, groups=person, **options).fit()


def test_the_information_is_that_of_the_full_matrices(rng, monkeypatch):
    monkeypatch.setattr(_identification, "_ROOM", 200)  # a few groups in each batch
    group, X = rng.integers(9, size=25), rng.normal(size=(25, 3))
    basis, prior = LINE + Linear([1, 2]), [None, None, jb.prior.Isotropic()]
    rows = Regression(X, rng.normal(size=25), basis, groups=group, varying=LINE, prior=prior)._rows
    flat = np.c_[np.ones(25), X[:, 0]]
    project, Z = np.eye(25) - flat @ np.linalg.pinv(flat), flat @ rows.design.frame
    directions = np.array([[[1, 0], [0, 0]], [[0, 1], [1, 0]], [[0, 0], [0, 1.0]]])
    effects = [Z @ change @ Z.T * (group == group[:, None]) for change in directions]
    each = np.array([project @ V @ project for V in [np.eye(25), X[:, 1:] @ X[:, 1:].T, *effects]])
    exact, found = (
        np.einsum("kij,lij->kl", each, each),
        _identification._information(rows, directions),
    )
    assert found[0, 0] == pytest.approx(23)
    assert_allclose(*(m / np.sqrt(np.outer(np.diag(m), np.diag(m))) for m in (found, exact)))


@pytest.mark.slow
def test_a_barely_identified_noise_warns_in_a_fit_and_is_honest_in_draws():
    rng = np.random.default_rng(1)
    x = VISIT * rng.normal(1, 0.1, 100)
    model = Regression(x, visits(rng, x), groups=PERSON, varying=LINE)
    with pytest.warns(jb.ConvergenceWarning, match="far too narrow"):
        assert model.fit().noise_variance < 0.1
    low, high = np.quantile(model.sample(0)["noise_variance"], [0.025, 0.975])
    assert low < 1 < high
