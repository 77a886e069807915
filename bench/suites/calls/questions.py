"""What a posterior is asked, at scattered points and on grids."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.suites.calls import problems as shapes
from bench.suites.calls.problems import (
    CURVE,
    LARGE_PLANE,
    LARGE_VOLUME,
    LINE,
    LONG_CURVE,
    PLANE,
    TALL,
    TENFOLD,
    VOLUME,
    Problem,
    cells,
    fitted,
    moments,
)
from bench.suites.calls.table import Lazy, Pair, jb, linalg, nothing, sm, timed

_joblib = Lazy("joblib")
_SMALL_AND_LARGE = [CURVE, LARGE_PLANE]


def _asked(problem: Problem) -> tuple[Any, Any, np.ndarray]:
    return *fitted(problem), problem.sample(seed=1)[0]


def _dense(model: Any, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return design @ model.coef_, np.einsum("nm,nm->n", design @ model.sigma_, design) ** 0.5


@timed(
    "Posterior.predict",
    "scikit-learn",
    [LINE, TALL, shapes.WIDE, CURVE, LONG_CURVE, PLANE, LARGE_PLANE, VOLUME, LARGE_VOLUME],
    tenfold=TENFOLD,
)
def _predict(problem: Problem) -> Pair:
    post, model, X = _asked(problem)
    return Pair(
        lambda: moments(post.predict(X)), lambda: model.predict(problem.design(X), return_std=True)
    )


@timed("Posterior.predict/grid", "scikit-learn", [PLANE, VOLUME, LARGE_VOLUME], tenfold=TENFOLD)
def _on_a_grid(problem: Problem) -> Pair:
    (post, model), axes = fitted(problem), problem.axes()
    return Pair(
        lambda: moments(post.predict(jb.Grid(*axes))),
        lambda: model.predict(problem.design(cells(axes)), return_std=True),
    )


@timed("Posterior.predict_mean", "scikit-learn", [LINE, TALL, CURVE, LARGE_VOLUME], tenfold=TENFOLD)
def _mean(problem: Problem) -> Pair:
    post, model, X = _asked(problem)
    return Pair(lambda: post.predict_mean(X), lambda: model.predict(problem.design(X)))


@timed("Posterior.latent", "NumPy", _SMALL_AND_LARGE)
def _latent(problem: Problem) -> Pair:
    post, model, X = _asked(problem)
    return Pair(lambda: moments(post.latent(X)), lambda: _dense(model, problem.design(X)))


@timed("Posterior.term", "NumPy", _SMALL_AND_LARGE)
def _term(problem: Problem) -> Pair:
    post, model, X = _asked(problem)
    return Pair(lambda: moments(post.term(0, X)), lambda: _dense(model, problem.design(X)))


@timed("Posterior.derivative", "SciPy", [CURVE, LONG_CURVE], tenfold=TENFOLD)
def _derivative(problem: Problem) -> Pair:
    post, model, X = _asked(problem)
    return Pair(
        lambda: moments(post.derivative(X)),
        lambda: _dense(model, shapes.splines(X[:, 0], len(model.coef_), order=1)),
    )


@timed("Posterior.average", "NumPy", _SMALL_AND_LARGE, tenfold=TENFOLD)
def _average(problem: Problem) -> Pair:
    post, model, X = _asked(problem)
    return Pair(
        lambda: moments(post.average(X)),
        lambda: _dense(model, problem.design(X).mean(axis=0, keepdims=True)),
    )


@timed("Posterior.covariance", "NumPy", [CURVE, Problem("volume", 2003)])
def _covariance(problem: Problem) -> Pair:
    post, model, X = _asked(problem)
    return Pair(
        lambda: post.covariance(X), lambda: (design := problem.design(X)) @ model.sigma_ @ design.T
    )


@timed("Posterior.draw", "NumPy", [CURVE, VOLUME])
def _draw(problem: Problem) -> Pair:
    post, model = fitted(problem)
    return Pair(
        lambda: post.draw(0, 101),
        lambda: np.random.default_rng(0).multivariate_normal(
            model.coef_, model.sigma_, 101, method="cholesky"
        ),
        nothing,
    )


@timed("Functions.__call__", "NumPy", _SMALL_AND_LARGE, tenfold=(LARGE_PLANE, TENFOLD[0]))
def _functions(problem: Problem) -> Pair:
    (post, _, X), probes = _asked(problem), np.random.default_rng(0).uniform(-0.3, 1.3, (2003, 3))
    functions, probes = post.draw(0, 31), probes[:, : X.shape[1]]
    probes = probes.clip(0, 1) if problem.kind == "curve" else probes
    weights = np.linalg.lstsq(problem.design(probes), functions(probes).T)[0].T
    return Pair(lambda: functions(X), lambda: weights @ problem.design(X).T)


@timed(
    "Posterior.loo", "statsmodels", [LINE, TALL], tenfold=(TALL, Problem("linear", 1_000_003, 37))
)
def _leave_one_out(problem: Problem) -> Pair:
    X, y = problem.sample()
    post, found = jb.fit(X, y, problem.basis()), sm.OLS(y, X).fit()
    return Pair(lambda: post.loo(X, y).mean, lambda: y - found.get_influence().resid_press)


@timed("Posterior.check", "statsmodels", [LINE, TALL])
def _check(problem: Problem) -> Pair:
    """The peer gives only the residuals, and no probability or score."""
    X, y = problem.sample()
    post, found = jb.fit(X, y, problem.basis()), sm.OLS(y, X).fit()
    return Pair(lambda: post.check(X, y).rows.mean, lambda: y - found.get_influence().resid_press)


@timed("cross_validate", "statsmodels", [LINE, TALL])
def _cross_validate(problem: Problem) -> Pair:
    """The peer gives only the predictions and their intervals."""
    X, y = problem.sample()
    groups = np.arange(len(y)) % 5

    def refitted() -> np.ndarray:
        ends = np.empty(len(y))
        for held in (groups == group for group in range(5)):
            found = sm.OLS(y[~held], X[~held]).fit().get_prediction(X[held])
            ends[held] = found.conf_int(obs=True)[:, 1]
        return ends

    return Pair(
        lambda: jb.cross_validate(X, y, problem.basis(), groups=groups).rows.upper, refitted
    )


@timed("Posterior.noise", "NumPy", [LINE, TALL])
def _noise(problem: Problem) -> Pair:
    X, y = problem.sample()
    post = jb.fit(X, y, problem.basis())
    return Pair(lambda: post.noise(X), lambda: np.full(len(X), post.noise_variance))


@timed("Posterior.update", "SciPy", [CURVE, PLANE, LARGE_PLANE], tenfold=TENFOLD)
def _update(problem: Problem) -> Pair:
    """The peer adds to its precision matrix, and inverts that."""
    (post, model), (X, y) = fitted(problem), problem.sample(seed=1)
    precision = np.linalg.inv(model.sigma_)
    shift = precision @ model.coef_

    def theirs() -> np.ndarray:
        design = problem.design(X)
        covariance = linalg.inv(precision + model.alpha_ * (design.T @ design), assume_a="pos")
        return covariance @ (shift + model.alpha_ * (y @ design))

    return Pair(lambda: post.update(X, y), theirs, lambda new: new.weights.mean, lambda mean: mean)


def _files(step: str, problem: Problem) -> Pair:
    """The peer pickles the same object."""
    folder = tempfile.TemporaryDirectory()
    summarised = partial(jb.summarize, *problem.sample(), problem.basis())
    kept = summarised() if step == "Statistics.save" else fitted(problem)[0]
    X = problem.sample(seed=1)[0][:7]

    def path(name: str) -> Path:  # which keeps the folder alive
        return Path(folder.name, name)

    saves = Pair(
        lambda: kept.save(path("ours")), lambda: _joblib.dump(kept, path("theirs")), nothing
    )
    if step != "load":
        return saves
    kept.save(path("ours"))
    _joblib.dump(kept, path("theirs"))
    return Pair(
        lambda: jb.load(path("ours")),
        lambda: _joblib.load(path("theirs")),
        lambda post: moments(post.predict(X)),
    )


for _step in ("Posterior.save", "Statistics.save", "load"):
    timed(_step, "joblib", [CURVE, VOLUME])(partial(_files, _step))


@timed("write_map", "scikit-learn", [PLANE, LARGE_VOLUME], tenfold=TENFOLD)
def _write_map(problem: Problem) -> Pair:
    (post, model), axes = fitted(problem), problem.axes()
    grid = jb.Grid(*axes)
    mean, std = np.ones((2, *grid.shape))

    def theirs() -> None:
        mean.flat, std.flat = model.predict(problem.design(cells(axes)), return_std=True)

    return Pair(
        lambda: jb.write_map(post.predict, grid, mean=mean, std=std),
        theirs,
        lambda _: (mean.copy(), std.copy()),
    )
