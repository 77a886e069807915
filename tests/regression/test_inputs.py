"""Data as people hold it, and errors for data that cannot be used."""

import datetime

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from frames import polars
from numpy.testing import assert_allclose, assert_array_equal

import jbayes as jb
from jbayes._tables.table import read_points
from jbayes.basis import Auto, BSpline, Constant, Custom, Gaussian, Linear, Polynomial, Sine
from jbayes.prior import Flat, Isotropic, Matern, Normal, Smooth

LINE = Constant() + Linear()
X = np.random.default_rng(0).integers(0, 2, (30, 2)).astype(float)
Y = np.random.default_rng(1).integers(0, 2, 30).astype(float)


def as_memmap(array, folder):
    path = folder / f"{array.ndim}.npy"
    np.save(path, array.astype(np.float32))
    return np.load(path, mmap_mode="r")


FORMS = {
    "list": lambda a, _: a.tolist(),
    "integers": lambda a, _: a.astype(np.uint8),
    "booleans": lambda a, _: a.astype(bool),
    "float32": lambda a, _: a.astype(np.float32),
    "big-endian": lambda a, _: a.astype(">f8"),
    "objects": lambda a, _: a.astype(object),
    "strided": lambda a, _: np.asfortranarray(np.repeat(a, 2, axis=0))[::2],
    "jax": lambda a, _: jnp.asarray(a),
    "memmap": as_memmap,
    "pandas": lambda a, _: (pd.DataFrame if a.ndim > 1 else pd.Series)(a, dtype="Int64"),
    "polars": lambda a, _: (polars().DataFrame if a.ndim > 1 else polars().Series)(a),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_numeric_form_gives_the_float64_result(form, tmp_path):
    expected, convert = jb.fit(X, Y, LINE).predict(X), FORMS[form]
    found = jb.fit(convert(X, tmp_path), convert(Y, tmp_path), LINE).predict(convert(X, tmp_path))
    assert_array_equal([found.mean, found.std], [expected.mean, expected.std])


def test_missing_responses_are_left_out():
    gone = np.arange(30) % 4 == 0
    expected = jb.fit(X[~gone], Y[~gone], LINE)
    for y in (
        np.where(gone, np.nan, Y),
        np.ma.array(np.where(gone, -9999, Y).astype(int), mask=gone),
        np.where(gone, None, Y).tolist(),
        pd.Series(Y, dtype="Float64").mask(gone),
    ):
        post = jb.fit(X, y, LINE)
        assert_allclose(post.weights.mean, expected.weights.mean)
        assert_allclose(post.log_evidence, expected.log_evidence)


def test_outputs_equal_separate_fits():
    other = np.where(np.arange(30) < 5, np.nan, 1000 * Y)
    post, grid = jb.fit(X, np.c_[Y, other], LINE), jb.Grid([0, 1, 2], [0, 1])
    for k, y in enumerate((Y, other)):
        alone = jb.fit(X, y, LINE)
        assert_allclose(post.predict(grid).interval()[0][..., k], alone.predict(grid).interval()[0])
        assert_allclose(post.weights.covariance[..., k], alone.weights.covariance)
        assert_allclose(post.log_evidence[k], alone.log_evidence)
    assert jb.fit(X, Y[:, None], LINE).predict(X).std.shape == (30, 1)


@pytest.mark.parametrize("frame", [pd.DataFrame, lambda columns: polars().DataFrame(columns)])
def test_frames_and_grids_are_matched_by_name(frame):
    post = jb.fit(frame({"lon": X[:, 0], "lat": X[:, 1]}), Y, LINE)
    shuffled = frame({"note": ["text"] * 30, "lat": X[:, 1], "lon": X[:, 0]})
    assert_array_equal(post.predict_mean(shuffled), post.predict_mean(X))
    a, b = np.linspace(0, 1, 20), np.linspace(3, 5, 30)
    assert_allclose(post.latent(jb.Grid(lat=b, lon=a)).std, post.latent(jb.Grid(a, b)).std.T)
    for where in (frame({"lon": a}), jb.Grid(lon=a, height=b)):
        with pytest.raises(jb.InputError, match="no column 'lat'"):
            post.predict(where)


def test_dates_work_at_any_resolution_and_in_any_zone():
    days = pd.date_range("2020-03-01", periods=30, tz="Europe/Paris")
    utc = days.tz_convert(None).to_numpy()
    expected = np.polyval(
        np.polyfit((utc - utc[0]).astype(float), Y, 1), (utc[7] - utc[0]).astype(float)
    )
    query = [datetime.datetime(2020, 3, 7, 23, tzinfo=datetime.UTC)]
    for times in (
        days,
        pd.DataFrame({"t": days}),
        polars().Series(utc),
        utc.astype("M8[h]"),
        list(days),
    ):
        assert_allclose(jb.fit(times, Y, LINE).predict_mean(query), expected)


def test_empty_queries_give_empty_results():
    assert jb.fit(X, Y, LINE).predict(np.empty((0, 2))).std.shape == (0,)


def changed(array, index, value):
    array = array.astype(object if isinstance(value, str) else float)
    array[index] = value
    return array


x = np.linspace(1, 2, 30)
MISTAKES = {
    "X has nan in row 4, column 1": lambda: jb.fit(changed(X, (4, 1), np.nan), Y),
    "X has -inf in row 2": lambda: jb.fit(changed(x, 2, -np.inf), Y),
    "y is infinite in row 3": lambda: jb.fit(X, changed(Y, 3, np.inf)),
    "X has 'n/a' in row 6": lambda: jb.fit(changed(X, (6, 0), "n/a").tolist(), Y),
    r"X\['b'\] has 'low' in row 0": lambda: jb.fit(pd.DataFrame({"a": x, "b": "low"}), Y, LINE),
    "y is complex": lambda: jb.fit(X, Y + 1j),
    "X is not rectangular": lambda: jb.fit([[1, 2], [3]], [1, 2]),
    "give each row the same length": lambda: jb.fit([np.ones((2, 2)), np.ones((2, 3))], [1, 2]),
    r"X\['b'\] is not rectangular": lambda: jb.fit({"b": ["a", [1], "a"]}, [1, 2, 3]),
    "y has 29 rows but X has 30": lambda: jb.fit(X, Y[1:]),
    "X has no rows": lambda: jb.fit([], []),
    "every y is missing": lambda: jb.fit(X, Y * np.nan, LINE),
    "no observations": lambda: jb.fit(x, Y, sample_weight=0 * Y),
    "sample_weight is -1.0 in row 5": lambda: jb.fit(X, Y, LINE, sample_weight=changed(Y, 5, -1)),
    "noise_variance must be zero or positive": lambda: jb.fit(X, Y, LINE, noise_variance=-1),
    "noise_variance must be positive": lambda: jb.fit(X, Y, LINE, noise_variance=0),
    "precision must be positive": lambda: Isotropic(-1),
    "Column 1 of X is constant": lambda: jb.fit(np.c_[x, 0 * x], Y),
    "Column 0 of X is constant, 3": lambda: jb.fit([3.0], [1.0]),
    "Column 'b' of X is constant": lambda: jb.fit(pd.DataFrame({"a": x, "b": 0.1}), Y, LINE),
    "outside the Sine box": lambda: jb.fit(x, Y, Sine(0, 1.5, 4)),
    "NaN or overflows at row 15 of X": lambda: jb.fit(1.5 - x, Y, Custom(jnp.log)),
    "NaN or overflows at row 1 of where": lambda: jb.fit(x, Y, Custom(jnp.log)).predict([1, -1]),
    "reads column 2, but X has only 2": lambda: jb.fit(X, Y, Polynomial(2, column=2)),
    "Matern needs Auto, Kernel, or Sine": lambda: jb.fit(x, Y, LINE, prior=Matern()),
    "Smooth needs a BSpline factor, but term 0": lambda: jb.fit(x, Y, LINE, prior=[Smooth(), None]),
    "Auto takes a Matern": lambda: jb.fit(x, Y, prior=Isotropic()),
    "prior has 1 entries but the basis has 2": lambda: jb.fit(x, Y, LINE, prior=[Flat()]),
    "it covers 3 weights": lambda: jb.fit(X, Y, LINE, prior=Normal([0, 0], 1)),
    "negative eigenvalue": lambda: Normal(0, [[1, 2], [2, 1]]),
    "lengthscale has 3 values": lambda: jb.fit(x, Y, prior=Matern(lengthscale=[1, 2, 3])),
    "basis must come from jb.basis": lambda: jb.fit(x, Y, np.sin),
    "Auto has no features": lambda: jb.summarize(x, Y, Auto()),
    "low must be below high": lambda: BSpline(1, 0, 8),
    "must be at least 4": lambda: BSpline(0, 1, 3),
    "width must be positive": lambda: Gaussian([0], 0),
    "outside bounds": lambda: jb.Learn(5, bounds=(0, 1)),
    "not a mesh": lambda: jb.Grid(X, X),
    "fitted to 2; pass an array of shape": lambda: jb.fit(X, Y, LINE).predict([0.5, 0.5]),
    "The grid has 1 axes": lambda: jb.fit(X, Y, LINE).predict(jb.Grid(x)),
    r"1,000,000 functions needs [\d,]+ GB": lambda: jb.fit(
        X, Y, Sine(0, 1, 1000) * Sine(0, 1, 1000)
    ),
    "needs 16,000 GB.*one part": lambda: jb.fit(X, Y, LINE).predict(
        jb.Grid(*[np.arange(10**6)] * 2)
    ),
    "write 95% as 0.95": lambda: jb.fit(X, Y, LINE).weights.interval(95),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_bad_input_gets_a_clear_error(message):
    with pytest.raises(jb.InputError, match=message):
        MISTAKES[message]()


def test_auto_is_refused_under_a_trace(x64):
    with pytest.raises(jb.InputError, match="cannot run under jit"):
        jax.jit(lambda y: jb.fit(x, y).log_evidence)(Y)


def test_a_repeated_feature_is_named_when_flat_and_harmless_otherwise():
    repeated = np.c_[x, X[:, 0], 2 * x]
    with pytest.raises(jb.SingularError, match=r"features 1 \(Linear 0\), 3 \(Linear 2\) are"):
        jb.fit(repeated, Y, LINE)
    weights = jb.fit(repeated, Y + x, LINE, prior=Isotropic()).weights.mean
    assert_allclose(weights[3], 2 * weights[1])


def test_too_few_rows_for_flat_weights_are_improper():
    with pytest.raises(jb.SingularError, match="improper"):
        jb.fit([1, 2], [3, 5], LINE)


def test_a_frame_of_floats_is_read_where_it_lies(rng):
    frame = pd.DataFrame(rng.normal(size=(9, 3)), columns=list("abc"))
    points, columns = read_points(frame, "X")
    assert np.shares_memory(points, frame.to_numpy())
    for other in (
        frame[list("cab")],
        frame.astype("Float64"),
        polars().DataFrame(frame.to_dict("list")),
    ):
        assert_array_equal(read_points(other, "where", columns)[0], points)
