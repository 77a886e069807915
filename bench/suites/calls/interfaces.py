"""Frames, xarray, grids, plots and the scikit-learn class."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench.suites.calls import problems as shapes
from bench.suites.calls.fitting import exact_process
from bench.suites.calls.problems import CURVE, LINE, PLANE, TALL, Problem, fitted, moments, ridge
from bench.suites.calls.table import Lazy, Pair, jb, nothing, pd, pl, timed, xr

_figure, _agg = Lazy("matplotlib.figure"), Lazy("matplotlib.backends.backend_agg")
_TALLER = TALL, Problem("linear", 1_000_003, 37)
_LARGE_MAP = Problem("plane", 1_000_003)


def _fit_frame(library: Any, problem: Problem) -> Pair:
    (X, y), basis, prior = problem.sample(), problem.basis(), jb.prior.Isotropic()
    frame, y = problem.frame(library, X), library.Series(y)
    return Pair(
        lambda: jb.fit(frame, y, basis, prior=prior),
        lambda: ridge().fit(frame, y),
        lambda post: post.weights.mean,
        lambda model: model.coef_,
    )


def _predict_frame(library: Any, problem: Problem) -> Pair:
    post, (X, y) = fitted(problem, library)[0], shapes.training(problem).sample()
    # The peer's `return_std` fails on a Polars frame, so it is given that frame's array.
    readable = (lambda frame: frame.to_numpy()) if library is pl else (lambda frame: frame)
    model = ridge().fit(readable(problem.frame(library, X)), y)
    frame = problem.frame(library, problem.sample(seed=1)[0])
    return Pair(
        lambda: moments(post.predict(frame)),
        lambda: model.predict(readable(frame), return_std=True),
    )


for _name, _library in (("pandas", pd), ("polars", pl)):
    timed(
        f"fit/{_name}",
        "scikit-learn",
        [LINE, TALL],
        tolerance=2e-3,
        tenfold=_TALLER if _library is pd else None,
    )(partial(_fit_frame, _library))
    timed(f"Posterior.predict/{_name}", "scikit-learn", [TALL])(partial(_predict_frame, _library))


def _raster(problem: Problem) -> Any:
    """Noisy values on a grid, with a hole."""
    axes = problem.axes()
    values = shapes.smooth(*np.meshgrid(*axes, indexing="ij"))
    values += 0.1 * np.random.default_rng(0).normal(size=values.shape)
    values[2:5, 3:7] = np.nan
    return xr.DataArray(values, dict(zip(problem.names, axes, strict=True)), name="height")


def _listed(array: Any) -> tuple[np.ndarray, np.ndarray]:
    X, y = shapes.cells([array[name].values for name in array.dims]), array.values.ravel()
    return X[~np.isnan(y)], y[~np.isnan(y)]


@timed(
    "fit/xarray",
    "scikit-learn",
    [PLANE, shapes.LARGE_VOLUME],
    tolerance=2e-3,
    tenfold=shapes.TENFOLD,
)
def _fit_raster(problem: Problem) -> Pair:
    array, basis, prior = _raster(problem), problem.basis(), jb.prior.Isotropic()

    def theirs() -> Any:
        X, y = _listed(array)
        return ridge().fit(problem.design(X), y)

    return Pair(
        lambda: jb.fit(array, basis=basis, prior=prior),
        theirs,
        lambda post: post.weights.mean,
        lambda model: model.coef_,
    )


@timed("basis.Auto/xarray", "scikit-learn", [Problem("plane", 601)], tolerance=0.05)
def _default_raster(problem: Problem) -> Pair:
    array = _raster(problem)
    X = _listed(array)[0]
    return Pair(
        lambda: jb.fit(array),
        lambda: exact_process(*_listed(array)),
        lambda post: post.predict_mean(X),
        lambda model: model.predict(X),
    )


@timed("Posterior.predict/xarray", "scikit-learn", [PLANE, shapes.LARGE_VOLUME])
def _predict_raster(problem: Problem) -> Pair:
    (post, model), array = fitted(problem, pd), _raster(problem)

    def theirs() -> Any:
        X = shapes.cells([array[name].values for name in array.dims])
        return model.predict(problem.design(X), return_std=True)

    return Pair(lambda: moments(post.predict(array)), theirs)


def _field(problem: Problem) -> tuple[Any, dict[str, np.ndarray]]:
    axes = dict(zip(problem.names, problem.axes(), strict=True))
    return fitted(problem, pd)[0].predict(jb.Grid(**axes)), axes


@timed("Distribution.to_xarray", "xarray", [_LARGE_MAP])
def _dataset(problem: Problem) -> Pair:
    field, axes = _field(problem)
    mean, variance = field.mean, field.variance

    def theirs() -> Any:
        parts = {"mean": mean, "std": np.sqrt(variance), "variance": variance}
        return xr.Dataset({k: (list(axes), v, {"long_name": k}) for k, v in parts.items()}, axes)

    return Pair(field.to_xarray, theirs, lambda dataset: (dataset["std"], dataset["x1"]))


def drawn(plot: Callable[..., Any], panels: int = 1) -> Callable[[], None]:
    """A call that draws on new axes, and renders them."""

    def draw() -> None:
        figure = _figure.Figure()
        plot(figure.subplots(1, panels))
        _agg.FigureCanvasAgg(figure).draw()

    return draw


@timed("Distribution.plot/band", "matplotlib", [CURVE, shapes.LONG_CURVE])
def _band(problem: Problem) -> Pair:
    field, axes = _field(problem)
    mean, std = moments(field)

    def theirs(ax: Any) -> None:
        ax.fill_between(axes["x0"], mean - 1.96 * std, mean + 1.96 * std, alpha=0.3)
        ax.plot(axes["x0"], mean)
        ax.set(xlabel="x0", ylabel="y")

    return Pair(drawn(field.plot), drawn(theirs), nothing)


@timed("Distribution.plot/map", "xarray", [PLANE, _LARGE_MAP])
def _maps(problem: Problem) -> Pair:
    field = _field(problem)[0]
    dataset = field.to_xarray()

    def theirs(panels: Any) -> None:
        for name, ax in zip(("mean", "std"), panels, strict=True):
            dataset[name].plot(x="x0", ax=ax)

    return Pair(drawn(field.plot, 2), drawn(theirs, 2), nothing)


@timed("Grid.covering", "pandas", [_LARGE_MAP])
def _covering(problem: Problem) -> Pair:
    frame = problem.frame(pd, problem.sample()[0])
    return Pair(
        lambda: jb.Grid.covering(frame, 211).axes,
        lambda: tuple(np.linspace(frame[name].min(), frame[name].max(), 211) for name in frame),
    )


@timed("Grid.where", "xarray", [_LARGE_MAP])
def _masked(problem: Problem) -> Pair:
    array = _raster(problem)
    grid, mask = jb.Grid.like(array), (array > 0).T
    return Pair(
        lambda: grid.where(mask).mask,
        lambda: mask.reindex_like(array).transpose(*array.dims).values,
    )


@timed("Grid.with_columns", "xarray", [_LARGE_MAP])
def _with_columns(problem: Problem) -> Pair:
    array = _raster(problem).fillna(0)
    grid, backwards = jb.Grid.like(array), array[::-1]
    return Pair(
        lambda: grid.with_columns(height=backwards).rasters[0],
        lambda: backwards.reindex_like(array).values,
    )


def _regressor() -> Any:
    return jb.sklearn.BasisRegressor(jb.basis.Linear(), prior=jb.prior.Isotropic())


@timed("sklearn.BasisRegressor.fit", "scikit-learn", [LINE, TALL], tolerance=2e-3)
def _estimator_fit(problem: Problem) -> Pair:
    (X, y), ours, theirs = problem.sample(), _regressor(), ridge()
    return Pair(lambda: ours.fit(X, y), lambda: theirs.fit(X, y), lambda model: model.predict(X))


def _estimator_predict(return_std: bool, problem: Problem) -> Pair:
    (post, theirs), X = fitted(problem), problem.sample(seed=1)[0]
    ours = jb.sklearn.BasisRegressor(post.basis, **shapes.held(theirs))
    ours.fit(*shapes.training(problem).sample())
    return Pair(*(partial(model.predict, X, return_std=return_std) for model in (ours, theirs)))


for _name, _both in (("mean", False), ("std", True)):
    timed(f"sklearn.BasisRegressor.predict/{_name}", "scikit-learn", [TALL])(
        partial(_estimator_predict, _both)
    )


@timed("sklearn.BasisRegressor.partial_fit", "scikit-learn", [LINE, TALL], tolerance=0.02)
def _estimator_update(problem: Problem) -> Pair:
    """The peer cannot add rows, so it fits them all again."""
    old, new = shapes.training(problem).sample(), problem.sample(seed=1)
    ours, both = _regressor().fit(*old), [np.concatenate(p) for p in zip(old, new, strict=True)]
    return Pair(
        lambda: copy.copy(ours).partial_fit(*new),
        lambda: ridge().fit(*both),
        lambda model: model.predict(new[0]),
    )
