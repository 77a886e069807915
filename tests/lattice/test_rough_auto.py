"""Which lattice `Auto` takes under a `Markov` prior, and how well that does."""

import functools
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import linalg

import jbayes as jb
from jbayes._auto import meshing
from jbayes._auto.survey import Region
from jbayes._data.rows import Rows as Data
from jbayes._tables.columns import Columns
from jbayes.basis import Auto, Constant, Linear
from jbayes.prior import Markov

LENGTH, NOISE = 10_000, 0.25
TIME = np.arange(LENGTH)
HELD = TIME % 200 // 10 == 7
fit = functools.partial(jb.fit, prior=Markov())


def walk(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=LENGTH).cumsum() + NOISE**0.5 * rng.normal(size=LENGTH)


@pytest.fixture(scope="module")
def series():
    return fit(TIME, np.where(HELD, np.nan, walk(0)))


@pytest.mark.parametrize("is_plain", [False, True], ids=["lattice", "plain call"])
def test_a_long_series_is_smoothed_as_by_the_exact_model(is_plain, series):
    series = jb.fit(TIME, np.where(HELD, np.nan, walk(0))) if is_plain else series
    y, bands = walk(0), np.zeros((2, LENGTH))
    bands[0], bands[1] = np.r_[1, np.full(LENGTH - 2, 2), 1] + ~HELD / NOISE, -1
    mean = linalg.solveh_banded(bands, ~HELD * y / NOISE, lower=True)
    unit = np.eye(1, LENGTH, 5075)[0]
    variance = linalg.solveh_banded(bands, unit, lower=True)[5075]
    found = series.latent(TIME)
    assert np.sqrt(np.mean((found.mean - mean)[HELD] ** 2 / found.variance[HELD])) < 0.1
    assert series.predict([5075]).variance[0] == pytest.approx(variance + NOISE, rel=0.1)
    assert is_plain or series.basis.terms[1].spacing == pytest.approx(1)


def test_other_units_and_a_warm_start_give_the_same_fit(series):
    y = np.where(HELD, np.nan, walk(0))
    wanted, moved = series.predict(TIME), fit(1e9 + 1e-3 * TIME, 1e9 + 1e6 * y)
    found = moved.predict(1e9 + 1e-3 * TIME)
    np.testing.assert_allclose((found.mean - 1e9) / 1e6, wanted.mean, atol=0.02)
    np.testing.assert_allclose(found.std / 1e6, wanted.std, rtol=0.01)
    assert fit(TIME, y, start=series).log_evidence == pytest.approx(series.log_evidence, abs=1)
    held = jb.fit(TIME, y, series.basis, prior=series.prior, noise_variance=series.noise_variance)
    assert held.log_evidence == pytest.approx(series.log_evidence, abs=1e-6)


def test_weights_are_repeats_and_do_not_prove_that_there_is_no_noise(series):
    y, twice = np.where(HELD, np.nan, walk(0)), TIME % 3 > 0
    found = fit(TIME, y, sample_weight=1 + twice)
    wanted = series.update(TIME, y, sample_weight=twice)
    assert found.noise_variance == pytest.approx(series.noise_variance, rel=1e-6)
    assert found.log_evidence == pytest.approx(wanted.log_evidence, abs=1e-3)
    np.testing.assert_allclose(found.latent(TIME).std, wanted.latent(TIME).std, rtol=1e-5)


def test_close_repeats_between_nodes_leave_intervals_honest(series, rng):
    path = 0.1 * rng.normal(size=500_000).cumsum()
    sites, new = rng.integers(len(path), size=2375).repeat(4), rng.integers(len(path), size=LENGTH)
    y = path[sites] + 0.1 * rng.normal(size=len(sites))
    low, high = fit(sites / 100, y, start=series).predict(new / 100).interval()
    y = path[new] + 0.1 * rng.normal(size=LENGTH)
    assert 0.92 < np.mean((low < y) & (y < high)) < 0.98


@pytest.mark.slow
def test_outputs_may_differ_in_the_form_that_holds_them(rng):
    smooth = np.sin(TIME / 1500) + 0.1 * rng.normal(size=LENGTH)
    both = jb.fit(TIME, np.where(HELD[:, None], np.nan, np.c_[walk(0), smooth]))
    found, alone = both.latent(TIME).mean, jb.fit(TIME, np.where(HELD, np.nan, walk(0)))
    np.testing.assert_allclose(found[:, 0], alone.latent(TIME).mean)
    np.testing.assert_allclose(found[:, 1], np.sin(TIME / 1500), atol=0.03)
    assert [type(prior).__name__ for prior in both.prior] == ["Process", "Matern"]


@pytest.mark.slow
def test_a_field_smoother_than_a_lattice_gets_honest_intervals_from_the_plain_call(rng):
    filtered = (1 + (20 * np.fft.rfftfreq(LENGTH)) ** 2) ** -1.5
    y = np.fft.irfft(np.fft.rfft(rng.normal(size=LENGTH)) * filtered)
    found = jb.fit(TIME, np.where(HELD, np.nan, y)).predict(TIME)
    assert 0.5 < np.mean(((y - found.mean) ** 2 / found.variance)[HELD]) < 1.5


def test_a_signal_that_is_faint_is_learned_from_all_the_rows(rng):
    y = np.where(HELD, np.nan, 0.01 * walk(0) + rng.normal(size=LENGTH))
    found = jb.fit(TIME, y, prior=Markov())
    best = jb.fit(TIME, y, found.basis, start=found)
    assert found.log_evidence == pytest.approx(best.log_evidence, abs=3)
    assert found.noise_variance == pytest.approx(1, abs=0.05)


def test_a_constant_has_no_detail_and_no_doubt(series):
    found = jb.fit(TIME, np.where(HELD, np.nan, 3.0), prior=Markov())
    assert found.converged
    np.testing.assert_allclose(found.predict(TIME).interval(), 3, rtol=1e-12)


def test_clusters_that_no_lattice_resolves_are_reported(rng, monkeypatch):
    monkeypatch.setattr(meshing, "_CHEAP", 64)
    x = np.r_[rng.uniform(size=199), 3000]
    with pytest.warns(jb.ResolutionWarning, match="finer detail than"):
        fit(x, np.sin(6 * x) + 0.1 * rng.normal(size=200))


@pytest.mark.slow
def test_the_cloud_example_fills_its_gaps_honestly(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "clouds.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert 92 < float(re.findall(r"cover ([\d.]+)%", printed)[0]) < 98
    assert Path("figures/clouds.png").exists()


def test_a_markov_prior_is_refused_where_auto_cannot_take_it(rng):
    X, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    with pytest.raises(jb.InputError, match="one or two columns"):
        jb.fit(X, y, prior=Markov())
    with pytest.raises(jb.InputError, match="Flat, Isotropic"):
        jb.fit(X, y, Constant() + Auto(0) + Linear(1), prior=[None, Markov(), jb.prior.ARD()])


def chosen(X, y, bounds=None):
    region = Region((0, 1), *(bounds or (X.min(axis=0), X.max(axis=0))))
    data = Data(np.ones(len(y)), X, y, np.zeros(len(y)))
    return meshing.choose_lattice(region, data, region.extent, 1, Columns(2))


def test_the_mesh_follows_the_grid_the_density_and_the_noise(rng):
    cells = np.indices((700, 600)).reshape(2, -1).T[rng.uniform(size=420_000) < 0.3]
    X = (
        (np.array([-95.9, 37.0]) + cells * np.array([0.0093, -0.02]))
        .astype(np.float32)
        .astype(float)
    )
    rough = rng.normal(size=(700, 600)).cumsum(0).cumsum(1)[*cells.T]
    lattice = chosen(X, rough, (X.min(axis=0) - 0.1, X.max(axis=0)))
    assert lattice.nodes == (719, 613)
    position = lattice.position(X)
    assert np.abs(position - position.round()).max() < 0.01
    assert chosen(X, rng.normal(size=len(X))).nodes == (359, 309)

    scattered = rng.uniform(size=(5000, 2))
    assert 10_000 < chosen(scattered, rough[:5000]).size < 18_000
    assert chosen(np.r_[scattered, [[3, 3]]], rough[:5001]).size > 40_000
    assert chosen(scattered.repeat(3, axis=0), rough[:15_000]).size > 40_000
    lines = np.indices((20, 600)).reshape(2, -1).T.astype(float)
    np.testing.assert_allclose(chosen(lines, rough[:12_000]).spacing, [0.2, 1])


def test_cells_are_stretched_with_the_field(rng):
    X = rng.uniform(size=(400, 2))
    y = np.sin(2 * X[:, 0] + 40 * X[:, 1]) * np.cos(X[:, 0]) + 0.1 * rng.normal(size=400)
    across, along = fit(X, y).basis.terms[1].spacing
    assert across > 3 * along


def test_a_mesh_beyond_the_memory_is_thinned_with_a_warning(rng, monkeypatch):
    monkeypatch.setattr(meshing, "memory_bytes", lambda: 4e9)
    X, y = np.indices((700, 600)).reshape(2, -1).T, rng.normal(size=(700, 600)).cumsum(0).cumsum(1)
    with pytest.warns(jb.ResolutionWarning, match="2 times coarser.*in overlapping pieces"):
        assert chosen(X.astype(float), y.ravel()).nodes == (359, 309)


def test_a_rough_series_beside_a_spline_takes_a_lattice_unasked(rng):
    time, covariate, walk = np.arange(12_000), rng.random(12_000), rng.normal(size=12_000).cumsum()
    y = walk + np.sin(5 * covariate) + rng.normal(0, 0.5, 12_000)
    basis = jb.basis.Constant() + jb.basis.Auto([0]) + jb.basis.BSpline(0, 1, 8, column=1)
    post = jb.fit(X := np.c_[time, covariate], y, basis)
    assert isinstance(post.basis.terms[1], jb.basis.Lattice)
    # The best smoother of this walk has an error of 0.42.
    assert np.std(post.predict_mean(X) - walk - np.sin(5 * covariate)) < 0.45
