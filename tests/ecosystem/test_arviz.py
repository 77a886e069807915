"""The energy and the pointwise log likelihood that ArviZ gets, against SciPy and exact refits."""

import pickle
import tracemalloc
import warnings

import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jbayes as jb
from jbayes.basis import Constant, Gaussian, Kernel, Linear, Polynomial, Sine
from jbayes.hierarchical import Binomial, Normal, Regression

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # ArviZ 0 announces its successor
    arviz = pytest.importorskip("arviz")
xr = pytest.importorskip("xarray")

LINE, RNG = Constant() + Linear(), np.random.default_rng(3)
GROUP, X = np.arange(60) % 6, RNG.uniform(0, 1, 60)
ERRORS, SUCCESSES = RNG.uniform(0.4, 0.8, 60), RNG.binomial(12, 0.2 + 0.1 * GROUP)
Y = RNG.normal(size=6)[GROUP] + 2 * X + RNG.normal(0, 0.6, 60)


def pointwise(draws):
    return draws.to_arviz().log_likelihood["y"].values


def loo(draws):
    found = arviz.loo(draws.to_arviz(), pointwise=True)
    return (found.elpd_i if hasattr(found, "elpd_i") else found.loo_i).values


def bfmi(data):
    found = arviz.bfmi(data)
    return found if isinstance(found, np.ndarray) else found["energy"].values


def root(draws, name):
    return np.sqrt(draws[name])[..., None]


MODELS = {
    "means": (
        lambda: Normal(Y, GROUP),
        lambda d: stats.norm.logpdf(Y, d["effects"][..., GROUP], root(d, "noise_variance")),
    ),
    "errors": (
        lambda: Normal(Y, GROUP, std_error=ERRORS, noise_variance=0.3),
        lambda d: stats.norm.logpdf(Y, d["effects"][..., GROUP], np.sqrt(ERRORS**2 + 0.3)),
    ),
    "variances": (
        lambda: Normal(Y, GROUP, noise_per_group=True),
        lambda d: stats.norm.logpdf(
            Y, d["effects"][..., GROUP], d["group_variance"][..., GROUP] ** 0.5
        ),
    ),
    "rates": (
        lambda: Binomial(SUCCESSES, 12, GROUP),
        lambda d: stats.binom.logpmf(SUCCESSES, 12, d["effects"][..., GROUP]),
    ),
    "slopes": (
        lambda: Regression(X, Y, groups=GROUP, varying=LINE),
        lambda d: stats.norm.logpdf(
            Y, (d["effects"][:, :, GROUP] * LINE(X)).sum(axis=-1), root(d, "noise_variance")
        ),
    ),
    "intercepts": (
        lambda: Regression(X, Y, groups=GROUP),
        lambda d: stats.norm.logpdf(
            Y, d["effects"][..., GROUP, 0] + d["population"][..., 1:] * X, root(d, "noise_variance")
        ),
    ),
}


@pytest.mark.parametrize(
    "name", [k if k == "means" else pytest.param(k, marks=pytest.mark.slow) for k in MODELS]
)
def test_every_hierarchical_model_has_its_likelihood_and_energy(name):
    build, exact = MODELS[name]
    draws = build().sample(0)
    data = draws.to_arviz()
    assert_allclose(data.log_likelihood["y"], exact(draws), rtol=1e-9, atol=1e-9)
    assert_array_equal(data.observed_data["y"], SUCCESSES if name == "rates" else Y)
    assert np.isfinite(loo(draws)).all()
    assert (bfmi(data) > 0.5).all()


def test_rows_with_no_density_are_left_out_and_the_rest_keep_their_numbers():
    table, errors = Y.reshape(6, 10).copy(), ERRORS.reshape(6, 10).copy()
    table[0, 1], errors[1, 2], errors[2, 3] = np.nan, 0, np.inf
    draws = Normal(table, std_error=errors, scale=1).sample(0, draws=5)
    kept = np.delete(np.arange(60), [1, 12, 23])
    table[:] = 0  # which the draws must not see
    assert_array_equal(draws.to_arviz().log_likelihood["observation"], kept)
    exact = stats.norm.logpdf(Y[kept], draws["effects"][..., kept // 10], ERRORS[kept])
    assert_allclose(pointwise(draws), exact)
    rates = Binomial([1, np.nan, 0, 2], [3, 3, 0, 3], mean=0.5, concentration=2).sample(0, draws=5)
    assert_array_equal(rates.to_arviz().observed_data["observation"], [0, 3])


@pytest.mark.slow
def test_the_energy_is_the_potential_plus_half_a_chi_square():
    model = Normal(Y, GROUP, scale=dist.LogNormal(0.0, 1.0), noise_variance=0.5)
    draws = model.sample(0)
    scale, energy = draws["scale"], draws.to_arviz().sample_stats["energy"].values
    grid = np.geomspace(scale.min(), scale.max(), 400)
    evidence = np.interp(scale, grid, [model.log_evidence(scale=one) for one in grid])
    kinetic = energy + evidence + stats.norm.logpdf(np.log(scale))
    assert kinetic.min() == pytest.approx(0, abs=1e-3)
    assert kinetic.mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.slow
def test_psis_matches_leaving_each_row_of_a_group_out():
    scales, together = np.linspace(0.03, 6, 100), GROUP[:, None] == GROUP

    def log_evidence(keep):
        each = [
            stats.multivariate_normal.logpdf(
                Y[keep], cov=(s * s * together + 0.7 * np.eye(60))[keep][:, keep]
            )
            for s in scales
        ]
        return special.logsumexp(each + stats.halfnorm.logpdf(scales))

    exact = log_evidence(np.arange(60)) - [log_evidence(np.arange(60) != k) for k in range(60)]
    draws = Normal(Y, GROUP, mean=0, scale=dist.HalfNormal(1.0), noise_variance=0.7).sample(0)
    assert_allclose(loo(draws), exact, atol=0.06)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The inplace keyword|Passing a dict")  # ArviZ 0's own
def test_psis_matches_the_student_t_of_a_line_and_ranks_models():
    y, exact = 2 * X + np.sin(99 * X), []
    for k in range(60):
        features, rest, row = np.delete(LINE(X), k, axis=0), np.delete(y, k), LINE(X)[k]
        weights, (squares,), *_ = np.linalg.lstsq(features, rest)
        spread = squares / 57 * (1 + row @ np.linalg.solve(features.T @ features, row))
        exact.append(stats.t.logpdf(y[k], 57, row @ weights, spread**0.5))
    line, level = (jb.sample(0, X, y, basis) for basis in (LINE, Constant()))
    assert_allclose(loo(line), exact, atol=0.04)
    data = line.to_arviz()
    assert list(arviz.compare({"level": level.to_arviz(), "line": data}).index) == ["line", "level"]
    assert len(arviz.summary(data)) == 3
    assert (bfmi(data) > 0.5).all()
    arviz.plot_energy(data)


@pytest.mark.slow
def test_outputs_weights_errors_and_gaps():
    y, counts = np.c_[Y, 10 * Y], np.arange(60) % 3
    y[4, 1] = np.nan
    draws = jb.sample(0, X, y, LINE, std_error=ERRORS, sample_weight=counts)
    mean = np.einsum("np,cdpk->cdnk", LINE(X), draws["weights"])
    std = np.sqrt(draws["noise_variance"][:, :, None] + ERRORS[:, None] ** 2)
    exact = counts[:, None] * stats.norm.logpdf(y, mean, std)
    assert_allclose(pointwise(draws), exact[:, :, (y == y) & (counts[:, None] > 0)], rtol=1e-8)


@pytest.mark.slow
def test_a_learned_width_changes_the_features_and_its_sampler_has_only_a_potential():
    centres, y = np.linspace(0, 1, 5), np.sin(6 * X) + 0.2 * np.sin(99 * X)
    width = dist.LogNormal(-1.5, 0.3)
    held = {"prior": jb.prior.Isotropic(1.0), "noise_variance": 0.02}
    draws = jb.sample(0, X, y, Gaussian(centres, width), **held)
    data, found = draws.to_arviz(), []
    for k in range(0, 1000, 100):
        features = Gaussian(centres, own := draws["width"][1, k].item())(X)
        exact = stats.norm.logpdf(y, features @ draws["weights"][1, k], 0.02**0.5)
        assert_allclose(data.log_likelihood["y"][1, k], exact, rtol=1e-8)
        covariance = features @ features.T + 0.02 * np.eye(60)
        density = stats.multivariate_normal.logpdf(y, cov=covariance)
        found.append(-density - stats.norm.logpdf(np.log(own), -1.5, 0.3))
    assert_allclose(data.sample_stats["energy"][1, ::100], found, rtol=1e-7)
    assert (bfmi(data) > 0.5).all()


@pytest.mark.slow
@pytest.mark.parametrize("size", [6, 400])
def test_detail_too_fine_for_the_basis_counts_as_noise(size):
    basis, y = Sine(-1, 2, size), np.sin(3 * X) + 0.5 * np.sin(99 * X)
    held = {"prior": jb.prior.Matern(1.5, 0.5, 0.5), "noise_variance": 0.15}
    exact = jb.fit(X, y, basis, **held).loo(X, y).log_prob(y)
    assert_allclose(loo(jb.sample(0, X, y, basis, **held)), exact, atol=0.06)
    grouped = Regression(X, y, basis, groups=GROUP, scale=0, **held)
    assert_allclose(loo(grouped.sample(0)), exact, atol=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("basis", [None, Constant() + Kernel(np.linspace(0, 1, 12))])
def test_a_process_with_a_learned_lengthscale_averages_to_its_predictive(basis):
    y = np.sin(6 * X) + 0.3 * np.sin(999 * X)
    draws = jb.sample(0, X, y, basis)
    average = special.logsumexp(pointwise(draws), axis=(0, 1)) - np.log(4000)
    assert_allclose(average, draws.predict(X).log_prob(y), atol=0.04)


@pytest.mark.slow
def test_the_origin_of_x_changes_nothing():
    basis, held = Constant() + Polynomial(4), {"prior": jb.prior.Flat(), "noise_variance": 1.0}
    for sample in (
        lambda x: jb.sample(0, x, Y, basis, **held),
        lambda x: Regression(x, Y, basis, groups=GROUP, scale=1, **held).sample(0),
    ):
        assert_allclose(pointwise(sample(1e6 + X)), pointwise(sample(X)), rtol=1e-5)


def test_a_raster_with_holes_and_a_pickle():
    field = xr.DataArray(Y.reshape(6, 10), {"u": np.arange(6.0), "v": np.arange(10.0)})
    draws = jb.sample(0, field.where(field > 0), basis=LINE, noise_variance=1.0, draws=5)
    mean = draws["weights"] @ LINE(np.c_[np.divmod(np.arange(60), 10)]).T
    data = pickle.loads(pickle.dumps(draws.to_arviz()))
    assert_allclose(data.log_likelihood["y"], stats.norm.logpdf(Y, mean)[..., Y > 0])


def test_the_likelihood_takes_no_memory_until_it_is_read(rng):
    y = rng.normal(size=50_000)
    draws = Normal(y, np.arange(len(y)) % 5, scale=1, noise_variance=1).sample(0)
    tracemalloc.start()
    data = draws.to_arviz()
    repr(data), arviz.summary(data, var_names="effects")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.05 * 8 * 4000 * len(y)
    part = data.log_likelihood["y"].isel(chain=2, draw=slice(9, 0, -4), observation=[7, 3])
    assert_allclose(part, stats.norm.logpdf(y[[7, 3]], draws["effects"][2, 9:0:-4][:, [2, 3]]))
