"""The advice about numbers, tables, labels, dates and grids works."""

import datetime

import jax
import numpy as np
import pandas as pd
import pytest
import rioxarray  # noqa: F401
import xarray as xr
from advice import refused, unmet
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes._runtime import device
from jbayes.basis import BSpline, Categorical, Constant, Linear, Polynomial

pytestmark = pytest.mark.slow

COVERS = ("_tables", "_data", "_runtime/numbers.py")

LINE, FLAT = Constant() + Linear(), {"prior": jb.prior.Flat(), "noise_variance": 1.0}
X = np.arange(6.0)
Y = 1 + 2 * X
FRAME = pd.DataFrame({"a": X, "b": X**2})
DAYS = pd.date_range("2020", periods=6)
KINDS = ["oak", "ash"] * 3
SEA = xr.DataArray(np.add.outer(X[:3], 2 * X[:4]), {"y": X[:3], "x": X[:4]})
GRID = jb.Grid.like(SEA)


def fit(x=X, y=Y, basis=LINE, **options):
    return jb.fit(x, y, basis, **FLAT | options)


def close(found, right):
    assert_allclose(found, right, atol=1e-6)


def fits_the_line(x=X, y=Y, basis=LINE, **options):
    close(fit(x, y, basis, **options).weights.mean.ravel()[:2], [1, 2])


def with_third(values, value):
    return [*values[:2], value, *values[3:]]


def test_values_are_made_numbers():
    with refused("convert it to a number, a date or a duration"):
        fit(DAYS.astype(str))
    close(fit(pd.to_datetime(DAYS.astype(str))).predict_mean(DAYS), Y)
    with refused("give each row the same length"):
        fit([[0, 1], [2]], [1, 2])
    close(fit([[0, 1], [2, 0]], [1, 2], Linear()).weights.mean, [1, 1])
    with refused("pass its real part or its modulus"):
        fit(X + 0j)
    fits_the_line((X + 0j).real)
    fits_the_line(abs(X + 0j))
    for table in ({"y": Y}, xr.Dataset({"y": ("row", Y)})):
        with refused("pass one of its entries, or a frame of several"):
            fit(y=table)
        fits_the_line(y=table["y"])
    fits_the_line(y=pd.DataFrame({"y": Y}))


def test_settings_are_corrected():
    for advice, arguments in {
        "must be a single number": ([0, 1], 5, 4),
        "it must be finite": (0, np.inf, 4),
        "low must be below high": (5, 0, 4),
        "must be a whole number": (0, 5, 4.0),
        "must be at least 4": (0, 5, 3),
    }.items():
        with refused(advice):
            BSpline(*arguments)
    close(fit(basis=BSpline(0, 5, 4)).predict_mean(X), Y)
    with refused("scale must be positive"):
        Linear(scale=[0])
    fits_the_line(basis=Constant() + Linear(scale=[1]))


def test_columns_are_chosen():
    with refused("Pass column= to say which it should read"):
        fit(basis=Polynomial(1) * Polynomial(1))
    close(fit(y=X**2, basis=Polynomial(1) * Polynomial(1, column=0)).weights.mean, 1)
    with refused("Give X a column of that name, or choose the column by its position"):
        fit(basis=Linear("a"))
    fits_the_line({"a": X}, basis=Constant() + Linear("a"))
    fits_the_line(basis=Constant() + Linear(0))
    with refused("name at least one, or leave it out for all"):
        Linear([])
    with refused("choose one to read with columns="):
        fit(basis=Categorical() + Linear())
    assert fit(basis=Categorical() + Linear(columns=0), prior=jb.prior.Isotropic(1.0)).converged


def test_tables_are_shaped():
    post = fit(FRAME)
    with refused("Add or rename it"):
        post.predict(FRAME.rename(columns={"b": "c"}))
    close(post.predict_mean(FRAME), Y)
    with refused("pass an array of shape (n, 2), even for one point"):
        post.predict([1, 1])
    close(post.predict_mean([[1, 1]]), 3)
    with refused("reshape it to have a row for each point"):
        fit(X.reshape(6, 1, 1))
    fits_the_line(X.reshape(6, 1))
    with refused("columns of one length, each with a name of its own"):
        fit(FRAME.set_axis(["a", "a"], axis=1))
    fits_the_line(FRAME)
    with refused("fill in or drop that row"):
        fit(with_third(X, np.nan))
    fits_the_line(np.delete(X, 2), np.delete(Y, 2))


def test_rows_are_given_in_full():
    for advice, arguments in {
        "pass one for each row of X": {"y": Y[1:]},
        "must have shape (6,), or that with a last axis": {"y": Y.reshape(6, 1, 1)},
        "correct it, or make it NaN to leave the row out": {"y": with_third(Y, np.inf)},
        "it must be zero or more": {"sample_weight": with_third(Y, -1)},
        "pass at least one observation": {"x": [], "y": []},
        "y is missing; pass it": {"y": None},
        "pass the basis as basis=": {"x": SEA, "y": LINE},
    }.items():
        with refused(advice):
            fit(**arguments)
    fits_the_line(y=with_third(Y, np.nan))
    fits_the_line(y=Y[:, None], sample_weight=with_third(Y, 0))
    fits_the_line([(X, Y)], None)
    close(jb.fit(SEA, basis=LINE, **FLAT).weights.mean, [0, 1, 2])
    both = np.c_[Y, Y]
    with refused("give it that shape, or one error for each row"):
        fit(y=both, std_error=np.ones((6, 3)))
    close(*(fit(y=both, std_error=np.ones(shape)).weights.std for shape in ((6, 2), 6)))


def test_labels_are_made_to_agree():
    y = pd.Series(Y, DAYS)
    with refused("Give both the same labels, or pass y.to_numpy() to match by position"):
        fit(FRAME, y)
    fits_the_line(FRAME.set_axis(DAYS), y)
    fits_the_line(FRAME, y.to_numpy())
    post, other = fit(y=pd.DataFrame({"u": Y})), pd.DataFrame({"v": Y})
    with refused("Rename them, or pass y.to_numpy() to match by position"):
        post.update(X, other)
    for y in (other.rename(columns={"v": "u"}), other.to_numpy()):
        assert post.update(X, y).summary().rows == 12


def test_labelled_settings_are_put_in_order():
    scale = pd.Series({"b": 3.0, "a": 1.0})
    with refused("pass scale.loc[['a', 'b']]"):
        fit(FRAME, basis=Constant() + Linear(scale=scale))
    fits_the_line(FRAME, basis=Constant() + Linear(scale=scale.loc[["a", "b"]]))
    with refused("put it in that order with .loc"):
        fit(FRAME, basis=Linear(), prior=jb.prior.Normal(scale, 1e-14))
    post = fit(FRAME, basis=Linear(), prior=jb.prior.Normal(scale.loc[["a", "b"]], 1e-14))
    close(post.weights.mean, [1, 3])


def test_a_field_is_put_on_the_cells():
    result = fit(SEA, None).latent(SEA)

    def matches(*fields):
        for field in fields:
            close(result.cdf(field), 0.5)

    part, moved = SEA[::2], SEA.assign_coords(y=SEA.y + 0.5)
    for field in (part, moved):
        with refused("with .reindex or .interp, or pass its .values to match by position"):
            result.cdf(field)
    matches(part.interp(y=SEA.y), moved.values)
    assert np.isnan(result.cdf(part.reindex(y=SEA.y))[1]).all()
    with refused("drop one, or pass its .values"):
        result.cdf(SEA[[0, 1, 1, 2]])
    matches(SEA[[0, 1, 1, 2]].drop_duplicates("y"))
    with refused("rename it, or select one of its entries"):
        result.cdf(SEA.rename(x="east"))
    matches(SEA.rename(x="east").rename(east="x"))
    close(result.cdf(SEA.rename(x="east").isel(east=0))[:, 0], 0.5)
    post = fit(SEA, None)
    with jax.enable_x64(True):
        with refused("Make the grid or the prediction inside the traced function, or pass its"):
            jax.jit(lambda result: result.cdf(SEA))(result)
        close(jax.jit(lambda post: post.latent(SEA).cdf(SEA))(post), 0.5)
        close(jax.jit(lambda result: result.cdf(SEA.values))(result), 0.5)


def test_a_swath_is_put_at_the_same_places():
    j, i = np.indices(SEA.shape)
    places = {"lat": (("j", "i"), j + 0.1 * i), "lon": (("j", "i"), i + 0.0)}
    swath = xr.DataArray(SEA.values, places, ("j", "i"))
    result, moved = fit(swath, None).latent(swath), swath.assign_coords(lat=swath.lat + 1)
    with refused("Put it at the same places, or pass its .values"):
        result.cdf(moved)
    close([result.cdf(moved.assign_coords(lat=swath.lat)), result.cdf(moved.values)], 0.5)


def test_times_are_told_by_one_clock():
    denver = DAYS.tz_localize("America/Denver")
    with refused("as with pandas's .tz_localize('America/Denver')"):
        fit(denver).predict(DAYS)
    close(fit(denver).predict_mean(DAYS.tz_localize("America/Denver")), Y)
    with refused(".tz_convert(zone).tz_localize(None)"):
        fit(DAYS).predict(denver)
    close(fit(DAYS).predict_mean(denver.tz_convert("America/Denver").tz_localize(None)), Y)
    with refused("give every one a zone"):
        fit(with_third(denver, DAYS[2]))
    close(fit(with_third(denver, DAYS[2].tz_localize(denver.tz))).predict_mean(denver), Y)
    series = xr.DataArray(Y, {"time": DAYS})
    model = fit(series.convert_calendar("noleap"), None)
    with refused("convert it with xarray's .convert_calendar('noleap')"):
        model.predict(series)
    close(model.predict_mean(series.convert_calendar("noleap")), Y)
    with refused("convert it to numbers"):
        fit().predict(DAYS)
    close(fit().predict_mean((DAYS - DAYS[0]).days), Y)
    first, second = (
        xr.Dataset({"y": ("t", Y)}, {"t": ("t", X - k, {"units": f"days since 2020-01-0{1 + k}"})})
        for k in (0, 1)
    )
    with refused("decode both with xarray.decode_cf"):
        fit(first.y, None).predict(second.y)
    close(fit(xr.decode_cf(first).y, None).predict_mean(xr.decode_cf(second).y), Y)


def test_a_raster_is_reprojected():
    raster = SEA.rio.write_crs(4326)
    post, other = fit(raster, None), raster.rio.reproject(3857)
    with refused("use .rio.reproject"):
        post.predict(other)
    back = other.rio.reproject(4326)
    close(post.predict_mean(back), back.y + 2 * back.x)


def test_levels_are_listed():
    with refused("list it in Categorical(levels=...)"):
        fit(KINDS, basis=Categorical()).predict(["elm"])
    post = fit(KINDS, basis=Categorical(["oak", "ash", "elm"]), prior=jb.prior.Isotropic(1.0))
    close(post.latent(["elm"]).variance, 1)
    with refused("fill in or drop that row"):
        fit(with_third(KINDS, None), basis=Categorical())
    close(fit(with_third(KINDS, "oak"), basis=Categorical()).weights.mean, [7, 5])
    with jax.enable_x64(True):
        with refused("Categorical needs its levels= given"):
            jax.jit(lambda x: fit(x, basis=Categorical()).weights.mean)(X % 2)
        close(jax.jit(lambda x: fit(x, basis=Categorical([0, 1])).weights.mean)(X % 2), [5, 7])


def test_a_raw_table_is_mended():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(4, size=(40, 3)), columns=list("abc"))
    y = table.a + rng.normal(0, 0.01, 40)

    def fits(X):
        assert_allclose(jb.fit(X, y).predict_mean(X), table.a, atol=0.05)

    text = table.assign(a=table.a.astype(str))
    with refused("Convert the column, with NaN for what is missing; or, if it holds labels, make"):
        jb.fit(text, y)
    fits(text.assign(a=pd.to_numeric(text.a)))
    fits(factor := text.astype({"a": "category"}))
    with refused("give the labels in that form"):
        jb.fit(factor, y).predict(table)
    close(jb.fit(factor, y).predict_mean(text), jb.fit(factor, y).predict_mean(factor))
    for empty in (np.nan, with_third([1.0] * 40, np.nan)):
        with refused("Drop it, or add rows in which it differs"):
            jb.fit(table.assign(d=empty), y)
    fits(table)
    names = [f"plot {k}" for k in range(40)]
    with refused("Add a column of numbers, or pass basis=jb.basis.Categorical()"):
        jb.fit(names, y)
    fits({"name": names, "a": table.a})
    assert jb.fit(names, y, basis=Categorical()).basis.size == 40
    post, codes = jb.fit(table[["a"]].astype("category"), y), np.arange(4.0)
    with jax.enable_x64(True):
        with refused("make them a constant of the traced function"):
            jax.jit(post.predict_mean)(codes)
        assert_allclose(jax.jit(lambda: post.predict_mean(codes))(), codes, atol=0.05)


def test_a_grid_is_built():
    with refused("all by position or all by name"):
        jb.Grid(X, y=X)
    assert jb.Grid(X, X).shape == jb.Grid(x=X, y=X).shape == (6, 6)
    with refused("pass its 1-D coordinates, not a mesh"):
        jb.Grid(*np.meshgrid(X, X))
    with refused("of a Dataset, pass one variable"):
        jb.Grid.like(SEA.to_dataset(name="sea"))
    assert jb.Grid.like(SEA.to_dataset(name="sea")["sea"]).shape == (3, 4)
    with refused("rename it with text"):
        jb.Grid.like(numbered := xr.DataArray(SEA.values, dims=("y", 0)))
    assert jb.Grid.like(numbered.rename({0: "x"})).names == ("y", "x")
    with refused("with the axes in the grid's order"):
        GRID.where(SEA.values.T)
    assert GRID.where(SEA.values).mask.sum() == 11
    with refused("choose another name"):
        GRID.with_columns(x=SEA)
    assert GRID.with_columns(h=SEA).raster_names == ("h",)


def test_a_grid_covers_the_data(monkeypatch):
    monkeypatch.setattr(device, "host_bytes", lambda: 1e6)
    for advice, bad, good in [
        ("X has columns ['a', 'b']; use those", {"shape": {"c": 6}}, {"shape": {"a": 6}}),
        ("give one for all, or one for each", {"shape": [6] * 3}, {"shape": [6, 2]}),
        ("a shape or a spacing, not both", {"shape": 6, "spacing": 1}, {"shape": 6}),
        ("ask for a smaller shape", {"shape": 10**6}, {"shape": 6}),
        ("widen the spacing", {"spacing": 1e-6}, {"spacing": 1}),
    ]:
        with refused(advice):
            jb.Grid.covering(FRAME, **bad)
        close(jb.Grid.covering(FRAME, **good).axes[0], X)
    with refused("pass at least one point"):
        jb.Grid.covering(FRAME[:0])
    assert jb.Grid.covering(FRAME[:1]).shape == (1, 1)
    with refused("datetime.timedelta(days=1)"):
        jb.Grid.covering(DAYS, spacing=1)
    assert jb.Grid.covering(DAYS, spacing=datetime.timedelta(days=1)).shape == (6,)


def test_a_grid_supplies_every_column():
    post, line = fit(FRAME.values), jb.Grid(X)
    with refused("give one for each"):
        post.predict(line)
    close(post.predict_mean(line.with_columns(b=X**2)), Y)
    holed = line.with_columns(b=with_third(X, np.nan))
    with refused("fill it in, or leave such cells out with grid.where(mask)"):
        post.predict(holed)
    close(post.predict_mean(holed.where(X != 2)), with_third(Y, np.nan))
    kinds, factor = jb.Grid(x=X).with_columns(kind=with_third(KINDS, "elm")), Categorical(column=1)
    post = fit({"x": X, "kind": KINDS}, basis=Linear(0) + factor)
    with refused("list it in Categorical(levels=...), or leave such cells out with grid.where"):
        post.predict(kinds)
    close(post.predict_mean(kinds.where(X != 2)), with_third(Y, np.nan))
    factor, prior = Categorical(["oak", "ash", "elm"], column=1), [None, jb.prior.Isotropic(1.0)]
    post = fit({"x": X, "kind": KINDS}, basis=Linear(0) + factor, prior=prior)
    assert np.isfinite(post.predict_mean(kinds)).all()


def test_text_along_an_axis_is_given_a_meaning():
    field = xr.DataArray([Y, Y], {"kind": ["oak", "ash"], "x": X})
    with refused("Select one of its entries, or give it a Categorical term; or, to fit each"):
        fit(field, None)
    fits_the_line(field.sel(kind="oak"), None)
    close(fit(field, None, Categorical(column="kind") + Linear("x")).weights.mean, [1, 1, 2])
    close(fit(field.rename(kind="output"), None).weights.mean, [[1, 1], [2, 2]])


def test_a_result_is_made_to_fit(monkeypatch):
    post, axis = fit(FRAME), np.linspace(0, 1, 1000)
    with refused("dtype must be float64 or float32"):
        post.predict(FRAME, dtype=np.float16)
    assert post.predict(FRAME, dtype=np.float32).mean.dtype == np.float32
    monkeypatch.setattr(device, "host_bytes", lambda: 1e7)
    with refused("or predict one part at a time"):
        post.predict(jb.Grid(axis, axis))
    close(post.predict(jb.Grid(axis[:9], axis)).mean[:, 0], 1 + 2 * axis[:9])


def test_every_error_was_met():
    assert unmet(*COVERS) == []
