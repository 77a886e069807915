"""pandas and xarray arguments of conjugate models are matched by label."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jbayes as jb
from jbayes.conjugate import Beta, Normal, NormalInverseGamma

xr = pytest.importorskip("xarray")

A, B, Y = np.array([1.0, 2, 3]), np.array([4.0, 7, 5]), np.arange(12.0).reshape(3, 4) ** 1.5
INDEXES = [
    pd.Index(list("cab"), name="unit"),
    pd.Index([2, 0, 1]),
    pd.RangeIndex(3),
    pd.date_range("2024-01-01", periods=3, unit="ns"),
    pd.date_range("2024-01-01", periods=3, tz="Asia/Tokyo"),
    pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
]


@pytest.fixture(params=[(k, False) for k in INDEXES] + [(k, True) for k in INDEXES[:4]])
def forms(request):
    """Functions that label the rows of an array: in order, and then shuffled."""
    index, is_xarray = request.param

    def label(values, order=slice(None)):
        table = (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index).iloc[order]
        return xr.DataArray(table) if is_xarray else table

    return label, lambda values: label(values, [1, 2, 0])


def test_a_rate(forms):
    first, other = forms
    exact, found = Beta(A, B).update(A, B), Beta(first(A), other(B)).update(other(A), first(B))
    assert_array_equal([found.a, found.b], [exact.a, exact.b])
    for rate in (found, pickle.loads(pickle.dumps(found)), found.update(0, 0)):
        assert_allclose(rate.cdf(other(A / 9)), exact.cdf(A / 9))
        assert_allclose(rate.predict(other(B)).log_prob(other(A)), exact.predict(B).log_prob(A))
    assert_allclose(
        Beta(1, 1).update(first(A), other(B)).log_prob(other(A / 9)),
        Beta(1, 1).update(A, B).log_prob(A / 9),
    )
    assert_allclose(
        Beta.log_likelihood(first(A / 9), other(A), other(B)), Beta.log_likelihood(A / 9, A, B)
    )
    assert found.summary()


def test_a_mean(forms):
    first, other = forms
    prior, noises = Normal(first(A), other(B)), 1 + Y[::-1]
    for noise, given in (
        (B, other(B)),
        (
            noises,
            other(noises)[:, ::-1] if hasattr(first(A), "dims") else other(noises).iloc[:, ::-1],
        ),
    ):
        exact, found = Normal(A, B).update(Y, noise), prior.update(other(Y), given)
        assert_allclose(found.predict(other(A)).sf(other(B)), exact.predict(A).sf(B))
        assert_allclose(
            Normal.log_likelihood(first(A), other(Y), given), Normal.log_likelihood(A, Y, noise)
        )
    assert_allclose(Normal(0, 9).update(first(A), other(B)).mean, Normal(0, 9).update(A, B).mean)


def test_a_mean_and_a_variance(forms):
    first, other = forms
    exact = NormalInverseGamma(A, B, A, B).update(Y)
    found = NormalInverseGamma(first(A), other(B), other(A), other(B)).update(other(Y))
    assert_allclose(found.predict().cdf(other(B)), exact.predict().cdf(B))
    assert_allclose(found.noise_variance.log_prob(other(B)), exact.noise_variance.log_prob(B))
    likelihood = NormalInverseGamma.log_likelihood
    assert_allclose(likelihood(first(A), other(Y), other(B)), likelihood(A, Y, B))


def test_dimensions_are_matched_by_name():
    cells = xr.DataArray(1 + Y.round(), {"lat": [10.0, 20, 30], "lon": [1, 2, 3, 4]})
    rate = Beta(cells, cells.lat[::-1]).update(cells.T[::-1], 50 + cells.lon[::-1])
    assert_array_equal(rate.a, 2 * cells)
    assert_array_equal(rate.b, (cells.lat + 50 + cells.lon - cells).transpose(*cells.dims))
    assert_allclose(rate.cdf(cells.T[:, ::-1] / 99), rate.cdf(cells.values / 99))
    assert_array_equal(rate.to_xarray()["lat"], cells.lat)
    mean = Normal(cells.lat, 100).update(cells.T[:, ::-1], cells.lon[::-1])
    exact = Normal([10, 20, 30], 100).update(cells.values, [[1, 2, 3, 4]])
    assert_allclose(mean.mean, exact.mean)


def test_labels_that_differ_are_refused_and_plain_arrays_go_by_position():
    a = pd.Series(A, list("cab"))
    with pytest.raises(jb.InputError, match="b has nothing labelled 'c'"):
        Beta(a, pd.Series(B))
    with pytest.raises(jb.InputError, match="successes has nothing labelled 'c', as the prior"):
        Beta(a, 1).update(pd.Series(A), 9)
    with pytest.raises(jb.InputError, match="value has nothing labelled 'c'"):
        Beta(a, 1).cdf(pd.Series(A))
    assert_array_equal(Beta(a, B).update([0, 1, 2], 9).a, [1, 3, 5])
    wider = Beta(a, B).update(np.zeros((2, 3)), 9).update(a[::-1], 9)
    assert_array_equal(wider.a, [2 * A, 2 * A])
