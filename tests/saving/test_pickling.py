"""Every kind of result survives joblib, with x64 off, without rounding."""

import io

import jax
import joblib
import numpy as np
import pytest
from kriging import by_hand
from saved_models import U, Y

import jbayes as jb

X, GROUPS, LINE = U[:, 0], np.arange(len(Y)) % 4, jb.basis.Constant() + jb.basis.Polynomial(2)


def statistics():
    return jb.summarize(X, Y, LINE)


def selection():
    genotypes = jb.gwas.simulate(0, 200, 50)
    return jb.gwas.hyperlasso(genotypes, genotypes.read([3])[:, 0] + np.sin(np.arange(200)))


def draws():
    with pytest.warns(jb.ConvergenceWarning):
        return jb.hierarchical.Normal(Y, groups=GROUPS).sample(0, chains=2, draws=8)


RESULTS = {
    "statistics": (statistics, lambda r: r.fit().weights.mean),
    "posterior": (lambda: statistics().fit(), lambda r: r.predict(X).variance),
    "process": (
        lambda: jb.fit(X, Y, prior=by_hand(1, "amplitude")),
        lambda r: r.update(X, -Y).predict(X).variance,
    ),
    "nearby": (
        lambda: jb.fit(np.arange(1100) / 1100, np.resize(Y, 1100), prior=by_hand(1, "rough")),
        lambda r: np.r_[r.predict(X).variance, r.update(X, -Y).predict(X).variance],
    ),
    "prediction": (lambda: statistics().fit().predict(X), lambda r: r.quantile(0.3)),
    "weights": (lambda: statistics().fit().weights, lambda r: r.covariance),
    "functions": (lambda: statistics().fit().draw(0, 2), lambda r: r(X)),
    "conjugate": (lambda: jb.conjugate.Normal(0.1, 0.7).update(Y, 0.3), lambda r: r.variance),
    "hierarchical": (
        lambda: jb.hierarchical.Normal(Y, groups=GROUPS).fit(),
        lambda r: r.update(Y, groups=GROUPS).predict().variance,
    ),
    "draws": (draws, lambda r: np.r_[r["scale"].ravel(), r.predict().variance]),
    "selection": (selection, lambda r: np.r_[r.effects, r.trend_z]),
}


@pytest.mark.parametrize(("make", "ask"), RESULTS.values(), ids=RESULTS)
def test_a_result_made_with_x64_on_keeps_its_digits_with_it_off(make, ask):
    file = io.BytesIO()
    with jax.enable_x64(True):
        result = make()
        joblib.dump(result, file)
    file.seek(0)
    found = ask(joblib.load(file))
    assert found.dtype == np.float64
    np.testing.assert_allclose(found, np.asarray(ask(result)), rtol=1e-13)
