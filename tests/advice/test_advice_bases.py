"""The advice about bases and likelihoods works."""

import datetime

import numpy as np
import pandas as pd
import pytest
from advice import files_of, refused, unmet
from numpy.testing import assert_allclose
from scipy import stats

import jbayes as jb
from jbayes._runtime import device
from jbayes.basis import Auto, Categorical, Constant, Fourier, Gaussian, Kernel, Lattice, Linear

pytestmark = pytest.mark.slow

COVERS = ("likelihood", *(f"basis/{f.name}" for f in files_of("basis") if f.name != "_custom.py"))

X, LINE = np.linspace(0, 1, 12), Constant() + Linear()
XY, Y = np.c_[X, np.cos(9 * X)], np.sin(3 * X)
PROCESS = {"prior": jb.prior.Matern(2.5, 0.5, 1.0), "noise_variance": 1e-4}


def follows_the_rows(x, basis):
    post = jb.fit(x, Y, Constant() + basis, **PROCESS)
    assert_allclose(post.predict_mean(x), Y, atol=0.02)
    return post


def test_a_design_matrix_is_made(monkeypatch):
    with refused("column must be one position or name"):
        Fourier(1, 1, column=[0])
    monkeypatch.setattr(device, "host_bytes", lambda: 100)
    with refused("pass fewer rows at a time"):
        Fourier(1, 1, column=0)(X)
    assert_allclose(Fourier(1, 1, column=0)(X[:3])[:, 0], np.sin(2 * np.pi * X[:3]))


def test_each_column_or_centre_gets_its_setting():
    with refused("one entry for each of the 2 columns"):
        Linear(scale=[2])(XY)
    assert_allclose(Linear(scale=[2, 2])(XY), XY / 2)
    with refused("one width for all or one for each"):
        Gaussian([0, 1], [1, 1, 1])
    assert_allclose(Gaussian([0, 1], 1)(X), Gaussian([0, 1], [1, 1])(X))


def test_a_period_along_dates_is_a_duration():
    days = pd.date_range("2020", periods=12)
    with refused("Give it as a duration, such as datetime.timedelta(days=7)"):
        Fourier(7, 1)(days)
    design = Fourier(datetime.timedelta(days=7), 1)(days)
    assert_allclose(design[:5], design[7:], atol=1e-9)


def test_auto_is_given_columns_and_bounds():
    with refused("give (low, high) pairs"):
        Auto(bounds=[0, 1, 2])
    with refused("must have low below high"):
        Auto(bounds=(1, 0))
    with refused("name each once"):
        jb.fit(XY, Y, Auto([0, 0]))
    with refused("give one (low, high) pair for each"):
        jb.fit(XY, Y, Auto(0, bounds=[(0, 1), (0, 1)]))
    post = follows_the_rows(X, Auto(0, bounds=[(0, 1)]))
    with refused("Use an explicit basis here, such as post.basis from a fit to some of the rows"):
        jb.summarize(X, Y, Auto())
    again = jb.summarize(X, Y, post.basis).fit(prior=post.prior, noise_variance=1e-4)
    assert_allclose(again.predict_mean(X), post.predict_mean(X), atol=1e-6)


def test_levels_are_given():
    kinds = ["oak", "ash"] * 6
    with refused("levels must be distinct, and at least one"):
        Categorical(kinds)
    with refused("give it levels=, or ask post.basis"):
        _ = Categorical().size
    assert Categorical(kinds[:2]).size == jb.fit(kinds, Y, Categorical()).basis.size == 2
    with refused("give every Categorical on it the same"):
        (Categorical(kinds[:2]) + Categorical(kinds[1:3]))(kinds)
    assert (Categorical(kinds[:2]) + Categorical(kinds[:2]))(kinds).shape == (12, 4)


def test_a_kernel_is_given_points_and_a_shape():
    with refused("give at least one inducing point"):
        Kernel(X[:0])
    with refused("choose them with columns="):
        jb.fit(XY, Y, Kernel(X))
    post = follows_the_rows(XY, Kernel(X, columns=0))
    with refused("use post.basis from such a fit"):
        Kernel(X)(X)
    features = post.basis(XY)[:, 1:]
    assert_allclose((features**2).sum(axis=1), 1, atol=1e-6)


def test_a_lattice_is_laid_out():
    with refused("Add other columns as terms, such as Linear"):
        Lattice([0, 0, 0], 1, 5)
    assert (Lattice([0, 0], 1, 5) + Linear(2))(np.c_[X, X, X]).shape == (12, 26)
    with refused("low must be below high in each column"):
        Lattice([0, 1], 1, 5)
    with refused("use fewer scales"):
        Lattice(0, 1, 9, scales=3)
    with refused("name each once"):
        Lattice(0, 1, 9, columns=[0, 0])(XY)
    assert_allclose(Lattice(-1, 1, 9, scales=2, columns=[0, 1])(XY).sum(axis=1), 2)


class Unit(jb.likelihood.Likelihood):
    def log_density(self, y, f):
        return -0.5 * (y - f) ** 2


def test_a_likelihood_is_asked_what_it_knows():
    post, right = jb.fit(X, Y, LINE, likelihood=Unit()), jb.fit(X, Y, LINE, noise_variance=1.0)
    with refused("use post.latent for f"):
        post.predict(X)
    assert_allclose(post.latent(X).mean, right.latent(X).mean, rtol=1e-6)
    with refused("use post.likelihood"):
        jb.likelihood.Gaussian().log_density(Y, X)
    assert_allclose(right.likelihood.log_density(Y, X), stats.norm.logpdf(Y, X))
    poisson = jb.likelihood.Poisson()
    with refused("Correct it, or make it NaN to leave the row out"):
        jb.fit(X[:3], [2, -1, 4], Constant(), likelihood=poisson)
    for counts in ([2, 3, 4], [2, np.nan, 4]):
        post = jb.fit(X[:3], counts, Constant(), likelihood=poisson)
        assert_allclose(np.exp(post.weights.mean), 3, rtol=1e-6)


def test_naming_a_sphere():
    table = pd.DataFrame({"lon": 40 * X, "lat": 40 * XY[:, 1], "day": X**2})
    with refused("name two columns, as in ('lon', 'lat')"):
        Auto(sphere="lon")
    with refused("Name its longitude and its latitude"):
        jb.fit(table, Y, Constant() + Auto(["lon", "lat"], sphere=("lon", "day")))
    post = jb.fit(table, Y, Constant() + Auto(["lon", "lat"], sphere=("lon", "lat")))
    assert_allclose(post.predict_mean(table), Y, atol=0.1)


def test_every_error_was_met():
    assert unmet(*COVERS) == []
