"""What pictures hold, read back from matplotlib."""

import matplotlib.dates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jbayes as jb
from jbayes.basis import Constant, Linear

LINE = Constant() + Linear()


def colour_at(ax, x, y):
    """The value of the cell that is painted at a place."""
    mesh = ax.collections[0]
    edges = mesh.get_coordinates()
    column, row = np.searchsorted(edges[0, :, 0], x), np.searchsorted(edges[:, 0, 1], y)
    return mesh.get_array()[row - 1, column - 1]


def test_maps_are_the_right_way_up_whatever_the_order_of_the_axes(sea, post):
    expected = post.predict([[55, 20]])
    for array in (sea, sea.T, sea.sortby("lat"), sea.isel(lon=[3, 0, 6, 1, 5, 2, 4]).T):
        mean, std = post.predict(jb.Grid.like(array).where(sea.notnull())).plot()
        assert (mean.get_xlabel(), mean.get_ylabel()) == ("lon", "lat [degrees_north]")
        assert not mean.yaxis_inverted()
        assert_allclose(colour_at(mean, 20, 55), expected.mean)
        assert_allclose(colour_at(std, 20, 55), expected.std)
        assert colour_at(mean, 3, 55) is np.ma.masked
    assert mean.get_aspect() == pytest.approx(1 / np.cos(np.radians(50)))


def test_large_grids_are_thinned_to_their_ends(post):
    grid = jb.Grid(lat=np.linspace(40, 60, 3), lon=np.linspace(0, 30, 5000))
    found, ax = post.latent(grid), plt.subplots()[1]
    assert found.plot(ax, show={"twice": 2 * found.mean}) is ax
    assert ax.collections[0].get_array().shape == (3, 800)
    assert_allclose(colour_at(ax, 30, 60), 2 * found.mean[-1, -1])


def test_scattered_points_are_dots(post, rng):
    points = rng.uniform([40, 0], [60, 30], (20, 2))
    dots = (found := post.predict(points)).plot(plt.subplots()[1]).collections[0]
    assert_array_equal(dots.get_offsets(), points[:, ::-1])
    assert_array_equal(dots.get_array(), found.mean)
    bars = found.plot(over="lon")
    assert bars.lines[0].get_linestyle() == "None"
    assert len(bars.collections[0].get_segments()) == 20


def test_three_columns_give_a_slice(rng):
    days = pd.date_range("2020-01-01", periods=30)
    table = pd.DataFrame({"time": days, "depth": rng.uniform(0, 9, 30), "x": rng.uniform(size=30)})
    post = jb.fit(table, np.arange(30) + table["x"], LINE, noise_variance=1.0)
    found = post.latent(jb.Grid(time=days[:5], depth=[0, 4, 8], x=[0, 1]))
    middle, chosen = found.plot()[0], found.plot(at={"time": "2020-01-05"})[0]
    assert middle.get_title() == "mean\ntime = 2020-01-03"
    assert_allclose([colour_at(middle, 1, 4), colour_at(chosen, 1, 4)], [3, 5])
    assert middle.yaxis_inverted()
    section = found.plot(over=("time", "x"))[0]
    assert_allclose(colour_at(section, matplotlib.dates.date2num(days[3]), 1), 4)


def test_bands_are_sorted_and_labels_stay_text(rng):
    times = pd.to_timedelta(rng.permutation(20), unit="D").rename("$_$")
    y = pd.DataFrame({r"$\bad$": np.sin(times.days), "_b": np.cos(times.days)})
    found = jb.fit(times, y, LINE).predict(times)
    ax, order = found.plot(mass=0.5), np.argsort(times)
    ax.figure.canvas.draw()  # which raises on bad mathtext
    assert (ax.get_xlabel(), len(ax.get_legend().get_texts())) == (r"\$_\$ [days]", 2)
    assert_array_equal(ax.lines[1].get_xydata().T, [np.arange(20), found.mean[order, 1]])
    heights, (low, high) = ax.collections[1].get_paths()[0].vertices[:, 1], found.interval(0.5)
    assert_allclose([heights.min(), heights.max()], [low[:, 1].min(), high[:, 1].max()])
    assert len(found.plot(at={"output": "_b"}).lines) == 1


@pytest.mark.parametrize(
    ("ours", "density"),
    [
        (jb.conjugate.Beta(2, 9), stats.beta(2, 9).pdf),
        (jb.conjugate.Beta(0.5, 0.5), stats.beta(0.5, 0.5).pdf),
        (jb.conjugate.Beta(2, 9).predict(12), stats.betabinom(12, 2, 9).pmf),
        (jb.conjugate.Normal(1e9, 4), stats.norm(1e9, 2).pdf),
        (jb.conjugate.NormalInverseGamma(0, 1, 2, 3).noise_variance, stats.invgamma(2, 0, 3).pdf),
    ],
    ids=lambda value: None if callable(value) else repr(value),
)
def test_densities_match_scipy(ours, density):
    assert isinstance(ours, jb.Distribution)
    x, y = ours.plot().lines[0].get_xydata().T
    assert_allclose(y[np.isfinite(y)], density(x[np.isfinite(y)]), rtol=1e-6)
    assert ours.cdf(x[-1]) - ours.cdf(x[0] - 1e-9) > 0.95


def test_certain_and_flat_elements_can_be_drawn():
    ax = jb.conjugate.Normal(3, [0, 1, np.inf]).plot()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [
        f"Normal(mean=3, variance={v})" for v in (0, 1, np.inf)
    ]


def test_many_elements_are_ranked(rng):
    rates = jb.conjugate.Beta(rng.uniform(2, 9, 1000), 5)
    x = rates.plot().lines[0].get_xdata()
    assert (len(x), x[0], x[-1]) == (400, rates.mean.min(), rates.mean.max())
    assert (np.diff(x) > 0).all()


def test_an_evidence_surface_marks_its_peak(sea):
    statistics, prior = jb.summarize(sea, basis=LINE), jb.prior.Isotropic()
    axes = {"precision": np.geomspace(1e3, 1e-3, 13), "noise_variance": np.geomspace(1e-6, 1, 9)}
    surface = statistics.surface(prior=prior, **axes)
    heights = statistics.log_evidence(prior=prior, **axes)
    assert surface.to_xarray()["log_evidence"].sel(surface.best) == heights.max()
    ax = surface.plot()
    assert (ax.get_xlabel(), ax.get_xscale()) == ("precision", "log")
    assert_array_equal(ax.lines[0].get_xydata(), [list(surface.best.values())])
    assert surface.plot(over="precision").lines[0].get_ydata().max() == heights.max()
    assert "wider range" not in surface.summary()


MISTAKES = {
    r"no coordinate 'time'; the names are \['lat', 'lon'\]": {"at": {"time": 0}},
    "needs 2 axes, but ax has 1": {"show": ["mean", "std"]},
    "show takes": {"show": "median"},
    "not drawn as one": {"over": "lon", "show": "std"},
    "write 95% as 0.95": {"over": "lon", "mass": 95},
    "ax must be matplotlib axes": {"ax": 0.9},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_bad_input_gets_a_clear_error(message, sea, post):
    with pytest.raises(jb.InputError, match=message):
        post.predict(sea).plot(**{"ax": plt.subplots()[1]} | MISTAKES[message])
