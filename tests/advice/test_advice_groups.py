"""The advice of hierarchical models, conjugate models and the samplers works."""

import warnings

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from advice import refused, unmet
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes import conjugate
from jbayes.basis import Auto, BSpline, Constant, Linear
from jbayes.hierarchical import Binomial, Normal, Regression

pytestmark = pytest.mark.slow

SAMPLERS = ("draws", "nuts", "independence", "diagnostics", "metric", "pointwise")
COVERS = ("hierarchical", "conjugate", "_sampling", *(f"_inference/{k}.py" for k in SAMPLERS))

RNG, LINE = np.random.default_rng(0), Constant() + Linear()
G, X = np.arange(24) % 6, RNG.uniform(0, 1, 24)
Y, NAN = G + 2 * X + RNG.normal(0, 0.3, 24), np.full(24, np.nan)
HELD = {"scale": 2.0, "noise_variance": 0.1}


def works(model):
    fit = model if isinstance(model, jb.hierarchical.Fit) else model.fit()
    assert fit.converged
    assert np.isfinite(fit.effects.mean + fit.effects.std).all()


def follow(kind, given, advice, bad, *remedies, error=jb.InputError):
    """A model is refused with the `bad` arguments, and works after each of the `remedies`."""
    with refused(advice, error):
        kind(**given | bad).fit()
    for remedy in remedies or [{}]:
        works(kind(**given | (bad | remedy if remedies else {})))


def at(values, row, value):
    return np.where(np.arange(len(values)) == row, value, values)


@pytest.mark.parametrize(
    "case",
    [
        (
            "pass their df",
            {"std_error": X, "noise_variance": jb.Learn(), "groups": None},
            {"df": 5},
            {"noise_variance": 1},
        ),
        ("pass noise_per_group=True", {"noise_df": 4}, {"noise_per_group": True}),
        (
            "leave both out and pass noise_per_group=True",
            {"std_error": X, "df": 4},
            {"std_error": None, "df": None, "noise_per_group": True},
        ),
        (
            "a distribution over one number",
            {"mean": dist.Normal(np.zeros(2))},
            {"mean": dist.Normal()},
        ),
        (
            "give it a hyperprior with that support",
            {"mean": jb.Learn(bounds=(1, 5))},
            {"mean": dist.Uniform(1, 5)},
        ),
        ("Pass some", {"y": NAN}),
        ("must be (n,) or (n, k)", {"y": Y.reshape(24, 1, 1)}, {"y": Y[:, None]}),
        ("make it NaN", {"y": at(Y, 3, np.inf)}, {"y": at(Y, 3, np.nan)}),
        (
            "infinity marks an estimate",
            {"std_error": at(X, 3, np.nan)},
            {"std_error": at(X, 3, np.inf)},
        ),
        (
            "one number for all, or one for each",
            {"std_error": X[:6]},
            {"std_error": 1},
            {"std_error": X},
        ),
        (
            "give them positive errors, or groups of their own",
            {"std_error": 0},
            {"std_error": 1},
            {"groups": None},
        ),
        (
            "join them into one label",
            {"groups": np.c_[G % 2, G % 3]},
            {"groups": [f"{k % 2} {k % 3}" for k in G]},
        ),
        (
            "give that row a group, or drop it",
            {"groups": at(G, 0, np.nan)},
            {"groups": G},
            {"groups": G[1:], "y": Y[1:]},
        ),
        (
            "as integers or as text",
            {"groups": 1e17 + G},
            {"groups": 10**17 + G},
            {"groups": (10**17 + G).astype(str)},
        ),
        ("pass one for each", {"groups": G[:6]}),
    ],
)
def test_the_input_of_group_means(case):
    follow(Normal, {"y": Y, "groups": G}, *case)


@pytest.mark.parametrize(
    "case",
    [
        ("Pass std_error= or noise_variance=", {"y": G}, {"std_error": 1}, {"noise_variance": 1}),
        (
            "Pass groups=, std_error= or noise_variance=",
            {"groups": None},
            {"groups": G},
            {"std_error": 1},
            {"noise_variance": 1},
        ),
        (
            "Add groups, or give scale or mean",
            {"groups": 0 * G},
            {"groups": G},
            {"scale": 1},
            {"mean": 0},
        ),
    ],
)
def test_group_means_that_say_too_little(case):
    follow(Normal, {"y": Y, "groups": G}, *case, error=jb.SingularError)


def test_rates():
    given, advice = {"successes": G, "trials": 6}, "give each such hyperparameter a value or a"
    follow(Binomial, given, "Pass some", {"trials": NAN})
    follow(Binomial, given, "must be (n,)", {"successes": G[:, None]})
    follow(Binomial, given, "between 0 and 1", {"mean": 40}, {"mean": 0.4})
    values, priors = {"mean": 0.1, "concentration": 2}, {"mean": dist.Beta(2, 2)}
    priors["concentration"] = dist.LogNormal()
    for bad, *remedies in (
        ({"successes": 0 * G}, values, priors),
        ({"successes": (Y > 3.2), "trials": 1}, {"concentration": 2}, {"groups": G % 2}),
        ({"groups": 0 * G}, {"concentration": 2}, {"concentration": dist.LogNormal()}),
    ):
        follow(Binomial, given, advice, bad, *remedies, error=jb.SingularError)
    assert Binomial(0 * G, 6).sample(0)["population"].mean() < 0.05


SLOPES = {"varying": LINE, **HELD}


@pytest.mark.parametrize(
    "case",
    [
        ("fit each output alone", {"y": np.c_[Y, Y]}),
        ("Pass some", {"y": NAN}),
        (
            "like BSpline",
            {"varying": Auto(), "correlation": 0, **HELD},
            {"varying": BSpline(0, 1, 4)},
        ),
        ("let fewer vary", {"varying": BSpline(0, 1, 9000)}, {"varying": Constant()}),
        (
            "one value for all, or one for each",
            SLOPES | {"scale": [1, 2, 3], "correlation": 0},
            {"scale": 1},
            {"scale": [1, 2]},
        ),
        (
            "a number or a 2 × 2 matrix",
            SLOPES | {"correlation": np.eye(3)},
            {"correlation": 0.5},
            {"correlation": np.eye(2)},
        ),
        (
            "with a diagonal of 1",
            SLOPES | {"correlation": 2 * np.eye(2)},
            {"correlation": np.eye(2)},
        ),
    ],
)
def test_the_input_of_a_regression(case):
    follow(Regression, {"X": X, "y": Y, "groups": G}, *case)


def test_a_hyperprior_on_the_correlation():
    given = {"X": X, "y": Y, "groups": G, **SLOPES}
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        wrong, right = dist.LKJ(3), dist.LKJ(2)
    follow(Regression, given, "such as LKJ(2)", {"correlation": wrong}, {"correlation": right})


@pytest.mark.parametrize(
    "case",
    [
        (
            "Remove it, or give it a proper prior",
            {"X": np.c_[X, X]},
            {"X": X},
            {"prior": jb.prior.Isotropic()},
        ),
        ("Remove it", {"varying": Constant() + Constant()}, {"varying": Constant()}),
        (
            "Give it a value, or add rows",
            {"groups": np.arange(24)},
            {"noise_variance": 1},
            {"groups": np.arange(24) % 20},
        ),
        (
            "Give it a value, or add rows",
            {"X": np.arange(24) // 12, "groups": np.arange(24) % 12, "varying": LINE},
            {"noise_variance": 0.01},
            {"X": np.arange(24) // 8, "groups": np.arange(24) % 8},
        ),
        (
            "Give it a value, with correlation=0",
            {"groups": 0 * G, "varying": LINE},
            {"scale": 1, "correlation": 0},
        ),
        ("Pass correlation=0", {"X": G % 2, "varying": LINE}, {"correlation": 0}),
    ],
)
def test_a_regression_that_is_not_identified(case):
    follow(Regression, {"X": X, "y": Y, "groups": G}, *case, error=jb.SingularError)


def test_sample_serves_where_a_fit_is_refused_or_in_doubt():
    assert Regression(X, Y, groups=0 * G, varying=LINE).sample(0)["scale"].std() > 0.1
    drawn = Regression(G % 2, Y, groups=G, varying=LINE).sample(0)["correlation"]
    assert drawn[..., 0, 1].std() > 0.3
    person, visit = np.divmod(np.arange(24), 2)
    x = visit * (0.6 + X)
    given = {"X": x, "y": Y[person] + Y[person + 12] * x + np.sin(99 * X), "groups": person}
    given["varying"] = LINE
    with pytest.warns(jb.ConvergenceWarning, match="Use sample, or give noise_variance a value"):
        Regression(**given).fit()
    works(Regression(**given, noise_variance=0.1))
    assert Regression(**given).sample(0).r_hat["noise_variance"] < 1.01


def test_a_search_that_stops_short(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            "jbayes.hierarchical._problem.maximise", lambda _, x, *a, **k: (x[0], 0, False)
        )
        with pytest.warns(jb.ConvergenceWarning, match="Fix some of them"):
            Normal(Y, G).fit()
        works(Normal(Y, G, **HELD))


def test_questions():
    means, curve = (
        Normal(Y, G, std_error=X, scale=2).fit(),
        Regression(X, Y, groups=G, **HELD).fit(),
    )
    for advice, bad, *good in (
        ("Give it as std_error=", {}, {"std_error": 0}, {"std_error": 1}),
        ("zero or positive", {"std_error": -1}, {"std_error": 1}),
        ("one value for all, or one for each", {"std_error": X}, {"std_error": X[:6]}),
        ("predicts from groups= and std_error=", {"X": X}, {"groups": G, "std_error": X}),
        ("the type that they had", {"groups": "1", "std_error": 1}, {"groups": 1, "std_error": 1}),
    ):
        with refused(advice):
            means.predict(**bad)
        assert all((means.predict(**one).std > 0).all() for one in good)
    assert_allclose(means.latent().mean, means.effects.mean)
    with refused("pass X"):
        curve.predict(groups=G)
    with refused("pass one label for all, or one for each row"):
        curve.predict(X, groups=G[:6])
    assert curve.predict(X, groups=0).shape == curve.predict(X, groups=G).shape == (24,)
    with refused("Pass std_error for the new rows"):
        means.update(Y, G)
    with refused("pass groups= for the new rows"):
        means.update(Y, std_error=X)
    works(means.update(Y, groups=G, std_error=X))


def test_the_evidence_and_traces(x64):
    with refused("build it outside jit, vmap and grad"):
        jax.jit(lambda y: Normal(y, G).log_evidence(**HELD))(Y)
    model = Normal(Y, G)
    with refused("it has mean, scale, noise_variance"):
        model.log_evidence(tau=1)
    with refused("needs a value for noise_variance; pass each by name"):
        model.log_evidence(scale=1)
    assert np.isfinite(jax.jit(model.log_evidence)(**HELD))
    for sample in (
        Normal(Y, G, **HELD).sample,
        lambda key: jb.sample(key, X, Y, LINE, noise_variance=1),
    ):
        with refused("call it outside jit, vmap and grad"):
            jax.jit(lambda sample=sample: sample(0))()
        with refused("such as jax.random.key(0), or a seed"):
            sample(0.5)
        draws = sample(0)
        assert sample(jax.random.key(0)).keys() == draws.keys()
    with refused("the names are ['noise_variance', 'weights']", KeyError):
        draws["slope"]
    assert draws["weights"].shape == (4, 1000, 2)


def test_the_sampler():
    with pytest.warns(jb.ConvergenceWarning, match="ask for more draws"):
        Normal(Y, G).sample(0, draws=20)
    assert Normal(Y, G).sample(0).ess["scale"] > 400
    with refused("each hyperprior covers values of the size that the data suggests"):
        Normal(Y, G, scale=dist.Weibull(1e-3, 900.0)).sample(0)
    with pytest.warns(jb.ConvergenceWarning, match="give tighter or smoother hyperpriors"):
        Normal(Y, G, mean=dist.AsymmetricLaplace(4.5, 1e-4, 1e4)).sample(0, draws=200)
    assert Normal(Y, G, mean=dist.Normal(3.5, 1)).sample(0).divergences == 0
    assert Normal(Y, G, scale=dist.Weibull(2.0, 2.0)).sample(0).divergences == 0


def test_memory(monkeypatch):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # ArviZ 0 announces its successor
        pytest.importorskip("arviz")
    model, y = Normal(Y, G, **HELD), np.resize(Y, 5000)
    monkeypatch.setattr("jbayes._runtime.device.host_bytes", lambda: 1e7)
    with refused("ask for fewer, or use fit"):
        model.sample(0, draws=10**6)
    works(model)
    with refused("ask for fewer"):
        jb.sample(0, X, Y, LINE, draws=10**6)
    with refused("use a smaller basis"):
        Regression(y, y, BSpline(-9, 9, 99), groups=np.resize(G, 5000), prior=jb.prior.Flat())
    works(Regression(y**2, y, LINE, groups=np.resize(G, 5000), **HELD))
    data = Normal(y, np.resize(G, 5000), **HELD).sample(0).to_arviz()
    with refused("take a part with .isel(draw=..., observation=...), or delete the group"):
        data.log_likelihood["y"].load()
    part = data.log_likelihood["y"].isel(draw=slice(100), observation=slice(100))
    assert np.isfinite(part).all()
    del data["log_likelihood"]
    assert "log_likelihood" not in data


def test_conjugate_models():
    with refused("Use quantile for a central interval"):
        conjugate.Beta(0.5, 0.5).interval()
    assert conjugate.Beta(0.5, 0.5).quantile([0.025, 0.975]).sum() == pytest.approx(1)
    with refused("variance must be zero or positive"):
        conjugate.Normal(0, -1)
    with refused("make it NaN to leave it out"):
        conjugate.Normal(0, 1).update([2, np.inf], 1)
    assert conjugate.Normal(0, 1).update([2, np.nan], 1).mean == 1
    y = pd.Series({"b": 4.0, "a": 2.0})
    prior = conjugate.Normal(0 * y[::-1], 1)
    with refused("pass y.to_frame(), or y.expand_dims('observation', -1)"):
        prior.update(y, 1)
    for table in (y.to_frame(), y.to_xarray().expand_dims("observation", -1)):
        assert_allclose(prior.update(table, 1).mean, [1, 2])


def test_every_error_was_met():
    assert unmet(*COVERS) == []
