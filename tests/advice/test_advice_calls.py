"""The advice of fit, summarize, compare, write_map, a posterior and the regressor works."""

import datetime
import enum
import functools
import re
import zipfile

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from advice import refused, unmet
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes._runtime import device
from jbayes.basis import BSpline, Categorical, Constant, Fourier, Kernel, Lattice, Linear, Sine
from jbayes.prior import Flat, Isotropic, Markov, Matern
from jbayes.sklearn import BasisRegressor

pytestmark = pytest.mark.slow

COVERS = (
    *(f"_api/{name}.py" for name in ("fit", "least_squares", "statistics", "summarize", "compare")),
    *(f"_api/{name}.py" for name in ("posterior", "queries", "maps", "evidence_surface")),
    "__init__.py",
    "_saving/labels.py",
    "sklearn.py",
)

X, LINE = np.linspace(0, 1, 12), Constant() + Linear()
Y, COUNTS = 1 + 2 * X + 0.01 * np.cos(99 * X), np.arange(12) % 4
WEIGHTS = np.polyfit(X, Y, 1)[::-1]
FITTED = WEIGHTS[0] + WEIGHTS[1] * X
POISSON = jb.likelihood.Poisson()
MESH = {"basis": Lattice(0, 1, 6), "prior": Markov(variance=1.0, lengthscale=0.5)}


def fit(x=X, y=Y, basis=LINE, **options):
    return jb.fit(x, y, basis, **options)


def is_the_line(*posts):
    for post in posts:
        assert_allclose(post.weights.mean.ravel(), WEIGHTS)


@pytest.fixture(scope="module")
def post():
    return fit(noise_variance=1.0)


@pytest.fixture(scope="module")
def counted():
    return fit(y=COUNTS, likelihood=POISSON)


class Scaled(jb.likelihood.Likelihood):
    variance: object

    def log_density(self, y, f):
        return -0.5 * (y - f) ** 2 / self.variance


def test_a_likelihood_is_given_what_suits_it(post, counted):
    with refused("leave one of the two out"):
        fit(likelihood=post.likelihood, noise_variance=1.0)
    is_the_line(fit(likelihood=post.likelihood), post)
    for advice, options in {
        "such as jb.likelihood.Poisson()": {"likelihood": "poisson"},
        "Poisson has none; leave it out": {"noise_variance": 1.0},
        "pass a BSpline, Sine or Lattice": {"basis": None},
        "pass X and y, and not chunks": {"x": [(X, COUNTS)], "y": None},
        "give each as a number": {"likelihood": Scaled(jb.Learn(1.0))},
    }.items():
        with refused(advice):
            fit(**{"y": COUNTS, "likelihood": POISSON} | options)
    assert_allclose(np.exp(counted.latent(X).mean).sum(), COUNTS.sum(), rtol=1e-6)
    sines = {"basis": Sine(-1, 2, 5), "prior": Matern(2.5, 0.5, 1.0)}
    for model in ({"basis": BSpline(0, 1, 4), "prior": Flat()}, sines, MESH):
        assert fit(y=COUNTS, likelihood=POISSON, **model).converged
    is_the_line(fit(likelihood=Scaled(2.0)))


def test_counts_are_asked_in_other_ways(counted):
    with refused("leave it out"):
        counted.predict(X, std_error=1)
    with refused("ask predict for the variance of y"):
        counted.noise(X)
    assert (counted.predict(X).variance > counted.predict(X).mean).all()
    with refused("fit all the rows, with start= this fit"):
        counted.update(X, COUNTS)
    twice = fit(np.tile(X, 2), np.tile(COUNTS, 2), likelihood=POISSON, start=counted)
    assert_allclose(twice.weights.variance, counted.weights.variance / 2, rtol=1e-5)
    for call in (counted.loo, counted.check, lambda *_: jb.compare(counted, counted)):
        with refused("jb.cross_validate"):
            call(X, COUNTS)
    assert np.isfinite(jb.cross_validate(X, COUNTS, LINE, folds=2, likelihood=POISSON).log_score)


def test_the_output_at_fault_is_named():
    many = np.tile(Y[:, None], 16)
    many[1:, 3] = np.nan
    with refused("In output 3: ", ValueError):
        fit(y=many, noise_variance=1.0)
    assert fit(y=many, prior=Isotropic(1.0), noise_variance=1.0).converged.all()


def test_a_search_is_started_from_a_fit(post):
    with refused("start must be an earlier result of jb.fit"):
        fit(start=post.weights)
    is_the_line(fit(start=post))


def test_errors_are_given_a_noise_to_add_to(post):
    with refused("fit with noise_variance=jb.Learn(), or with std_error"):
        fit().predict(X, std_error=1)
    for other in (fit(noise_variance=jb.Learn()), fit(std_error=0.001)):
        assert_allclose(other.predict(X, std_error=1).std, 1, rtol=1e-3)
    measured = fit(std_error=1, noise_variance=0)
    with refused("Give it as std_error=, where 0 says that there is none; or ask latent"):
        measured.predict(X)
    assert_allclose(measured.predict(X, std_error=0).std, measured.latent(X).std)
    with refused("must have shape (12,)"):
        measured.predict(X, std_error=[1, 1])
    assert_allclose(measured.predict(X, std_error=np.ones(12)).std, post.predict(X).std)


def test_questions_are_corrected(post, monkeypatch):
    with refused("choose from 0 to 1"):
        post.term(2, X)
    assert_allclose(post.term(0, X).mean + post.term(1, X).mean, FITTED)
    with refused("Pass some that have, and are not masked"):
        post.average(jb.Grid(X).where(X > 1))
    assert_allclose(post.average(jb.Grid(X).where(X == 1)).mean, FITTED[-1])
    with refused("key must be jax.random.key(seed) or a whole number"):
        post.draw(1.0)
    assert_allclose(post.draw(1)(X), post.draw(jax.random.key(1))(X))
    both = fit(y=np.c_[Y, Y], noise_variance=1.0)
    with refused("give it that shape, with NaN for what was not observed"):
        both.update(X, Y)
    assert both.update(X, np.c_[Y, np.nan * Y]).summary().rows.tolist() == [24, 12]
    monkeypatch.setattr(device, "host_bytes", lambda: 1e6)
    with refused("draw fewer at a time"):
        post.draw(0, 10**9)
    with refused("use draw or average"):
        post.covariance(np.tile(X, 100))
    assert post.draw(0, 10)(np.tile(X, 100)).shape == (10, 1200)
    assert_allclose(post.average(np.tile(X, 100)).variance, post.covariance(X).mean())


def test_a_batch_is_asked_under_vmap():
    with jax.enable_x64(True):
        posts = jax.vmap(lambda y: fit(y=y, noise_variance=1.0))(np.array([Y, 2 * Y]))
        with refused("jax.vmap(lambda post: post.predict(X).mean)(posts)"):
            posts.predict(X)
        assert_allclose(jax.vmap(lambda post: post.predict(X).mean)(posts), [FITTED, 2 * FITTED])


def test_a_slope_is_asked_where_there_is_one():
    mixed = fit({"kind": COUNTS % 2, "x": X}, 2 * X, Categorical() + Linear("x"), noise_variance=1)
    with refused("choose another with column="):
        mixed.derivative([[0, 0.5]])
    assert mixed.derivative([[0, 0.5]], column="x").mean > 0
    rough, smooth = (
        fit(basis=Kernel(X), prior=Matern(nu, 1.0, 1.0), noise_variance=1e-3) for nu in (0.5, 2.5)
    )
    with refused("fit with a larger nu"):
        rough.derivative([0.5])
    assert_allclose(smooth.derivative([0.5]).mean, 2, atol=0.3)


def test_outputs_of_different_sizes_are_fitted_alone():
    x = np.linspace(0, 1, 100)
    y = np.sin(np.outer(x, [2, 60])) + np.random.default_rng(0).normal(0, 0.1, (100, 2))
    with refused("fit each alone"):
        _ = jb.fit(x, y).weights
    assert len({jb.fit(x, column).weights.shape for column in y.T}) == 2


def test_outputs_with_different_terms_are_fitted_alone():
    X = np.random.default_rng(0).random((30, 4))
    y = np.c_[np.sin(3 * X[:, 0]) + 0.1 * np.cos(99 * X[:, 1]), np.ones(30)]
    with refused("different terms for the outputs; fit each alone"):
        jb.fit(X, y).term(-1, X)
    assert all(jb.fit(X, column).term(-1, X).mean.shape == (30,) for column in y.T)


def test_a_basis_that_learns_is_given_to_fit():
    y, learned, fixed = np.sin(9 * X) + Y - FITTED, Fourier(jb.Learn(0.7), 1), Fourier(0.7, 1)
    with refused("fix it, or use jb.fit"):
        jb.maximum_likelihood(X, y, learned)
    assert_allclose(jb.maximum_likelihood(X, y, fixed).weights, [1, 0], atol=0.05)
    with refused("pass them to jb.fit"):
        jb.summarize(X, y, learned)
    assert_allclose(fit(y=y, basis=learned).basis.period, 2 * np.pi / 9, rtol=0.01)


def test_chunks_are_passed_as_asked():
    chunks = [(X[:5], Y[:5]), (X[5:], Y[5:])]
    with refused("give sample_weight as each chunk's third item. For std_error, add up"):
        fit(chunks, None, sample_weight=2)
    assert fit([(*chunk, 2) for chunk in chunks], None).summary().rows == 24
    is_the_line(sum(jb.summarize(*c, LINE, std_error=1) for c in chunks).fit(noise_variance=0))
    with refused("pass it, or pass an iterable of (X, y) chunks as X"):
        fit(list(X), None)
    with refused("In chunk 1: y has 6 rows but X has 7; pass one for each row"):
        fit([chunks[0], (X[5:], Y[6:])], None)
    is_the_line(fit(list(X)), fit(spent := iter(chunks), None))
    with refused("pass a new one or a list"):
        fit(spent, None)
    is_the_line(fit(iter(chunks), None), fit(chunks, None))


def test_statistics_keep_one_noise():
    with refused("give it to .fit()"):
        jb.summarize(X, Y, LINE, noise_variance=1.0)
    is_the_line(jb.summarize(X, Y, LINE).fit(noise_variance=1.0))
    one, two = (jb.summarize(X, Y, LINE, std_error=1, noise_variance=k) for k in (1.0, 2.0))
    with refused("Pass that same noise_variance and a prior that is not a Gaussian process, or"):
        one.fit()
    with refused("pass the same to summarize"):
        one + two
    is_the_line(one.fit(noise_variance=1.0), fit(std_error=1), (two + two).fit(noise_variance=2.0))


def test_statistics_are_made_alike():
    kinds, levels = ["oak", "ash"], Categorical(["oak", "ash"])
    with refused("with the levels of any Categorical given"):
        sum(jb.summarize([kind], [1], Categorical()) for kind in kinds)
    total = sum(jb.summarize([kind], [1], levels) for kind in kinds)
    assert_allclose(total.fit(prior=Flat(), noise_variance=1.0).weights.mean, 1)
    with refused("summarize each part with those"):
        jb.summarize({"a": X}, Y, LINE) + jb.summarize({"b": X}, Y, LINE)
    is_the_line((jb.summarize({"a": X}, Y, LINE) + jb.summarize({"a": X}, Y, LINE)).fit())


def test_statistics_keep_the_lengthscale_of_a_kernel():
    post = fit(basis=Kernel(X[::2]), prior=Matern(2.5, None, 1.0), noise_variance=0.01)
    statistics = jb.summarize(X, Y, post.basis)
    with refused("fix it, or use jb.fit"):
        statistics.fit()
    with refused("pass the prior of the fit that the basis came from"):
        statistics.fit(prior=Matern(2.5, 0.1))
    again = statistics.fit(prior=post.prior, noise_variance=0.01)
    assert_allclose(again.predict_mean(X), post.predict_mean(X), rtol=1e-6)


def test_a_surface_is_given_values():
    surface = functools.partial(jb.summarize(X, Y, LINE).surface, prior=Isotropic(1.0))
    with refused("such as noise_variance=np.geomspace(0.01, 10, 50)"):
        surface(noise_variance=1.0)
    found = surface(noise_variance=np.geomspace(0.01, 10, 50))
    with refused("Give one a vector, and leave it out of at"):
        found.plot(at={"noise_variance": 1.0})
    assert len(found.plot().lines[0].get_xdata()) == 50
    plt.close("all")


def test_models_are_made_comparable(post):
    def are_alike(*posts):
        assert_allclose(jb.compare(*posts).probability, 0.5, atol=1e-6)

    for advice, posts in {
        "as separate arguments": [[post, post]],
        "fit each to the same y": [post, fit(y=np.c_[Y, Y], noise_variance=1.0)],
        "Fit each to the same rows": [post, fit(X[1:], Y[1:], noise_variance=1.0)],
        "Give each noise_variance=jb.Learn()": [post, fit()],
    }.items():
        with refused(advice):
            jb.compare(*posts)
    are_alike(post, fit(noise_variance=1.0))
    are_alike(*(fit(x, noise_variance=jb.Learn()) for x in (X, 2 * X)))
    level = fit(basis=Constant(), noise_variance=1.0)
    with refused("a proper prior such as Isotropic(), or compare post.loo(X, y).log_prob(y).sum()"):
        jb.compare(level, post)
    sloped = fit(prior=[None, Isotropic()], noise_variance=1.0)
    assert jb.compare(level, sloped).probability[1] > 0.5
    assert post.loo(X, Y).log_prob(Y).sum() > level.loo(X, Y).log_prob(Y).sum()
    quiet, loud = (fit(**MESH, noise_variance=noise) for noise in (0.01, 100.0))
    with refused("subtract their log_evidence"):
        jb.compare(quiet, loud)
    assert quiet.log_evidence - loud.log_evidence > 0


def test_a_map_is_given_a_grid_and_a_target(post, tmp_path):
    grid, like = jb.Grid(X), xr.DataArray(X, {"x": X})
    target = np.lib.format.open_memmap(tmp_path / "map.npy", "w+", float, (12,))
    for advice, where, targets in [
        ("jb.Grid.like makes that of a DataArray", like, {"mean": target}),
        ("pass an array as mean=, variance= or std=", grid, {}),
        ("such as numpy.lib.format.open_memmap", grid, {"mean": "map.npy"}),
        ("not a read-only ndarray", grid, {"mean": np.broadcast_to(0.0, 12)}),
        ("give it that shape", grid, {"mean": target[1:]}),
        ("use a float array", grid, {"mean": np.zeros(12, int)}),
        ("if, and only if, y had one for outputs", grid, {"mean": target[:, None]}),
        ("for std, pass post.predict", grid, {"std": target}),
    ]:
        with refused(advice):
            jb.write_map(post.predict_mean, where, **targets)
    jb.write_map(post.predict, jb.Grid.like(like), std=target)
    assert_allclose(target, post.predict(X).std)


@pytest.mark.parametrize(
    "plain", [str, lambda k: k.value, lambda k: (k.name, datetime.date(2020, 1, k.value))]
)
def test_labels_are_made_plain_to_be_saved(plain, tmp_path):
    trees = list(enum.Enum("Tree", "oak ash"))

    def save(labels):
        column = np.fromiter(labels, object)
        post = fit(column, [1, 2], Categorical(labels), prior=Flat(), noise_variance=1.0)
        post.save(tmp_path / "model.jbayes")
        return jb.load(tmp_path / "model.jbayes").predict_mean(column)

    with refused("Make it text, a number, a date or a tuple of those, and fit again"):
        save(trees)
    assert_allclose(save(list(map(plain, trees))), [1, 2])


def test_a_damaged_label_is_replaced_by_saving_again(post, tmp_path):
    post.save(path := tmp_path / "model.jbayes")
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, re.sub(rb'"names": ?null', b'"names": {}', content))
    with refused("is damaged"):
        jb.load(path)
    post.save(path)
    is_the_line(jb.load(path))


def test_a_name_that_is_not_there_is_named():
    with refused("has no attribute 'hierarchy'", AttributeError):
        _ = jb.hierarchy
    assert jb.hierarchical.__name__ == "jbayes.hierarchical"


def test_the_regressor_is_given_what_it_expects():
    rows, model = X[:, None], BasisRegressor(LINE)
    with refused("requires y to be passed", ValueError):
        model.fit(rows, None)
    with refused("at least one must be non-zero", ValueError):
        model.fit(rows, Y, 0 * X)
    with refused("is expecting 1 features as input", ValueError):
        model.fit(rows, Y, 0 * X + 1).predict(np.c_[X, X])
    assert_allclose(model.predict(rows), FITTED)
    model = BasisRegressor().fit(np.c_[X, 0 * X], Y)
    with refused("Call fit on all the rows", ValueError):
        model.partial_fit(np.c_[X, 0 * X + 1], Y)
    rows = np.c_[np.tile(X, 2), np.repeat([0, 1], 12)]
    assert_allclose(model.fit(rows, np.r_[Y, Y + 0.01]).predict(rows[:12]), FITTED, atol=0.05)


def test_every_error_was_met():
    assert unmet(*COVERS) == []
