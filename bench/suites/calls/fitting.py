"""Bases, priors, fits and statistics, from arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench.suites.calls import problems as shapes
from bench.suites.calls.problems import CURVE, LINE, LONG_CURVE, TALL, Problem, ridge
from bench.suites.calls.table import (
    Lazy,
    Pair,
    jb,
    linalg,
    linear_model,
    sm,
    special,
    timed,
)

_jnp, _preprocessing = Lazy("jax.numpy"), Lazy("sklearn.preprocessing")
_process, _kernels = Lazy("sklearn.gaussian_process"), Lazy("sklearn.gaussian_process.kernels")
_pairwise = Lazy("sklearn.metrics.pairwise")
_CENTRES, _LONGER = np.linspace(0, 1, 23), Problem("curve", 503)


def _waves(row: Any) -> Any:
    return _jnp.cos(row[0] * _CENTRES)


def _harmonics(x: np.ndarray) -> np.ndarray:
    phases = np.outer(x, 2 * np.pi / 0.7 * np.arange(1, 12))
    return np.stack([np.sin(phases), np.cos(phases)], axis=-1)


# Each basis, with its peer's name and the peer's design matrix of one column.
_BASES: dict[str, tuple[Callable[[], Any], str, Callable[[np.ndarray], Any]]] = {
    "Constant": (
        lambda: jb.basis.Constant() + jb.basis.Linear(),
        "statsmodels",
        lambda x: sm.add_constant(x),
    ),
    "Linear": (lambda: jb.basis.Linear(), "scikit-learn", lambda x: _powers(x, 1)),
    "Polynomial": (lambda: jb.basis.Polynomial(7), "scikit-learn", lambda x: _powers(x, 7)),
    "BSpline": (lambda: jb.basis.BSpline(0, 1, 23), "SciPy", lambda x: shapes.splines(x, 23)),
    "Sine": (lambda: jb.basis.Sine(-0.3, 1.3, 23), "NumPy", lambda x: shapes.sines(x, 23)),
    "Fourier": (lambda: jb.basis.Fourier(0.7, 11), "NumPy", _harmonics),
    "Gaussian": (
        lambda: jb.basis.Gaussian(_CENTRES, 0.1),
        "scikit-learn",
        lambda x: _pairwise.rbf_kernel(x[:, None], _CENTRES[:, None], gamma=50),
    ),
    "Sigmoid": (
        lambda: jb.basis.Sigmoid(_CENTRES, 0.1),
        "NumPy",
        lambda x: special.expit((x[:, None] - _CENTRES) / 0.1),
    ),
    "Custom": (lambda: jb.basis.Custom(_waves), "NumPy", lambda x: np.cos(np.outer(x, _CENTRES))),
    "Categorical": (
        lambda: jb.basis.Categorical(),
        "scikit-learn",
        lambda x: _preprocessing.OneHotEncoder(sparse_output=False).fit_transform(x[:, None]),
    ),
}


def _powers(x: np.ndarray, degree: int) -> np.ndarray:
    return _preprocessing.PolynomialFeatures(degree, include_bias=False).fit_transform(x[:, None])


def _design(name: str, problem: Problem) -> Pair:
    (make, _, formula), x = _BASES[name], problem.sample()[0][:, 0]
    basis, x = make(), (22 * x).round() if name == "Categorical" else x
    return Pair(lambda: basis(x), lambda: formula(x))


for _name, (_, _peer, _) in _BASES.items():
    timed(f"basis.{_name}", _peer, [LONG_CURVE])(partial(_design, _name))


@timed(
    "fit",
    "scikit-learn",
    [LINE, TALL, shapes.WIDE, CURVE, LONG_CURVE, shapes.PLANE, shapes.LARGE_VOLUME],
    tolerance=2e-3,
    tenfold=shapes.TENFOLD,
)
def _fit(problem: Problem) -> Pair:
    (X, y), basis, prior = problem.sample(), problem.basis(), jb.prior.Isotropic()
    return Pair(
        lambda: jb.fit(X, y, basis, prior=prior),
        lambda: ridge().fit(problem.design(X), y),
        lambda post: post.weights.mean,
        lambda model: model.coef_,
    )


@timed("prior.Isotropic/held", "scikit-learn", [LINE, TALL, shapes.WIDE])
def _held(problem: Problem) -> Pair:
    """The peer gives only the mean."""
    (X, y), basis, prior = problem.sample(), problem.basis(), jb.prior.Isotropic(3.0)
    return Pair(
        lambda: jb.fit(X, y, basis, prior=prior, noise_variance=1.0),
        lambda: linear_model.Ridge(3.0, fit_intercept=False).fit(X, y),
        lambda post: post.weights.mean,
        lambda model: model.coef_,
    )


@timed("prior.Flat", "statsmodels", [LINE, TALL])
def _least_squares(problem: Problem) -> Pair:
    (X, y), basis = problem.sample(), problem.basis()

    def ours() -> tuple[Any, Any]:
        weights = jb.fit(X, y, basis, prior=jb.prior.Flat()).weights
        return weights.mean, weights.scale

    return Pair(ours, lambda: ((found := sm.OLS(y, X).fit()).params, found.bse))


@timed("prior.Normal", "statsmodels", [LINE, TALL])
def _informed(problem: Problem) -> Pair:
    (X, y), basis = problem.sample(), problem.basis()
    mean, covariance = np.ones(problem.width), 0.5 + np.eye(problem.width)
    mixed = Lazy("statsmodels.sandbox.regression.penalized").TheilGLS
    known = {"r_matrix": np.eye(problem.width), "q_matrix": mean, "sigma_prior": covariance}
    noise = sm.OLS(y, X).fit().scale
    return Pair(
        lambda: jb.fit(X, y, basis, prior=jb.prior.Normal(mean, covariance), noise_variance=noise),
        lambda: mixed(y, X, **known).fit(),
        lambda post: post.weights.mean,
        lambda found: found.params,
    )


@timed("prior.ARD", "scikit-learn", [LINE, Problem("linear", 5003, 101)], tolerance=0.1)
def _relevance(problem: Problem) -> Pair:
    (X, y), basis = problem.sample(), problem.basis()
    return Pair(
        lambda: jb.fit(X, y, basis, prior=jb.prior.ARD()),
        lambda: linear_model.ARDRegression(fit_intercept=False).fit(X, y),
        lambda post: post.weights.mean,
        lambda model: model.coef_,
    )


@timed("prior.Smooth", "SciPy", [CURVE, Problem("curve", 1009)], tolerance=0.05)
def _smoothing(problem: Problem) -> Pair:
    """The peer is a smoothing spline, with its penalty chosen by cross-validation."""
    (X, y), basis = problem.sample(), problem.basis()
    x, y = np.sort(X[:, 0]), y[np.argsort(X[:, 0])]
    x = 0.5 * (x + np.linspace(0, 1, len(x)))  # the peer fails on tight clusters
    y = y - shapes.smooth(np.sort(X[:, 0])) + shapes.smooth(x)
    smoother = Lazy("scipy.interpolate").make_smoothing_spline
    return Pair(
        lambda: jb.fit(x, y, basis, prior=jb.prior.Smooth()),
        lambda: smoother(x, y),
        lambda post: post.predict_mean(x),
        lambda spline: spline(x),
    )


def exact_process(X: np.ndarray, y: np.ndarray, nu: float = 2.5) -> Any:
    """scikit-learn's Gaussian process, with its lengthscales, variance and noise learned."""
    kernel = 1.0 * _kernels.Matern([0.5] * X.shape[1], nu=nu) + _kernels.WhiteKernel(0.1)
    return _process.GaussianProcessRegressor(kernel, normalize_y=True).fit(X, y)


def _gaussian_process(options: Callable[[np.ndarray], Any], nu: float, problem: Problem) -> Pair:
    X, y = problem.sample()
    basis, prior = options(X)
    return Pair(
        lambda: jb.fit(X, y, basis, prior=prior),
        lambda: exact_process(X, y, nu),
        lambda post: post.predict_mean(X),
        lambda model: model.predict(X),
    )


for _name, _options, _nu, _problems in [
    ("basis.Auto", lambda X: (None, None), 2.5, [CURVE, Problem("plane", 503)]),
    ("basis.Kernel", lambda X: (jb.basis.Kernel(X[:101]), None), 2.5, [shapes.VOLUME]),
    ("basis.Lattice", lambda X: (jb.basis.Lattice(0, 1, 101), None), 1.5, [CURVE]),
    ("prior.Markov", lambda X: (jb.basis.Lattice(0, 1, 101), jb.prior.Markov()), 1.5, [_LONGER]),
    ("prior.Matern", lambda X: (jb.basis.Sine(-1, 2, 47), jb.prior.Matern()), 2.5, [CURVE]),
    (
        "prior.SquaredExponential",
        lambda X: (jb.basis.Sine(-1, 2, 47), jb.prior.SquaredExponential()),
        np.inf,
        [CURVE],
    ),
]:
    timed(_name, "scikit-learn", _problems, tolerance=0.1)(
        partial(_gaussian_process, _options, _nu)
    )


@timed("Learn", "scikit-learn", [CURVE], tolerance=2e-3)
def _from_a_start(problem: Problem) -> Pair:
    (X, y), basis = problem.sample(), problem.basis()
    return Pair(
        lambda: jb.fit(X, y, basis, prior=jb.prior.Isotropic(jb.Learn(2.0))),
        lambda: ridge(lambda_init=2.0).fit(problem.design(X), y),
        lambda post: post.weights.mean,
        lambda model: model.coef_,
    )


@timed("maximum_likelihood", "scikit-learn", [LINE, TALL])
def _likelihood(problem: Problem) -> Pair:
    (X, y), basis = problem.sample(), problem.basis()
    return Pair(
        lambda: jb.maximum_likelihood(X, y, basis).weights,
        lambda: linear_model.LinearRegression(fit_intercept=False).fit(X, y).coef_,
    )


@timed("MaximumLikelihood.predict", "scikit-learn", [TALL])
def _point_prediction(problem: Problem) -> Pair:
    X, y = problem.sample()
    ours = jb.maximum_likelihood(X, y, problem.basis())
    theirs = linear_model.LinearRegression(fit_intercept=False).fit(X, y)
    return Pair(lambda: ours.predict(X).mean, lambda: theirs.predict(X))


def _solved(gram: np.ndarray, projected: np.ndarray) -> np.ndarray:
    return linalg.solve(gram + np.eye(len(gram)), projected, assume_a="pos")


def _unit_ridge(statistics: Any) -> Any:
    return statistics.fit(prior=jb.prior.Isotropic(1.0), noise_variance=1.0)


@timed("summarize", "NumPy", [CURVE, TALL, LONG_CURVE, shapes.LARGE_PLANE], tenfold=shapes.TENFOLD)
def _summarize(problem: Problem) -> Pair:
    (X, y), basis = problem.sample(), problem.basis()
    return Pair(
        lambda: jb.summarize(X, y, basis),
        lambda: ((design := problem.design(X)).T @ design, y @ design, y @ y),
        lambda statistics: _unit_ridge(statistics).weights.mean,
        lambda sums: _solved(*sums[:2]),
    )


@timed("Statistics.fit", "scikit-learn", [CURVE, shapes.PLANE], tolerance=2e-3)
def _from_statistics(problem: Problem) -> Pair:
    """The peer starts from its design matrix."""
    X, y = problem.sample()
    statistics, design = jb.summarize(X, y, problem.basis()), problem.design(X)
    return Pair(
        lambda: statistics.fit(prior=jb.prior.Isotropic()),
        lambda: ridge().fit(design, y),
        lambda post: post.weights.mean,
        lambda model: model.coef_,
    )


def _evidence(method: str, problem: Problem) -> Pair:
    """The peer diagonalises the Gram matrix once."""
    X, y = problem.sample()
    statistics, design = jb.summarize(X, y, problem.basis()), problem.design(X)
    gram, projected, squares = design.T @ design, y @ design, y @ y
    alpha, noise = np.geomspace(0.1, 100, 37), np.geomspace(1e-3, 1, 53)

    def theirs() -> np.ndarray:
        values, vectors = np.linalg.eigh(gram)
        ridges = np.outer(alpha, noise)[..., None]
        misfit = squares - ((projected @ vectors) ** 2 / (values + ridges)).sum(axis=-1)
        log_det = np.log1p(values / ridges).sum(axis=-1)
        return -0.5 * (len(y) * np.log(2 * np.pi * noise) + log_det + misfit / noise)

    ask = partial(getattr(statistics, method), prior=jb.prior.Isotropic())
    return Pair(
        lambda: ask(precision=alpha, noise_variance=noise),
        theirs,
        lambda found: getattr(found, "log_evidence", found),
    )


timed("Statistics.log_evidence", "NumPy", [CURVE, shapes.PLANE])(partial(_evidence, "log_evidence"))
timed("Statistics.surface", "NumPy", [CURVE])(partial(_evidence, "surface"))


@timed("compare", None, [CURVE])
def _compare(problem: Problem) -> Pair:
    post = shapes.fitted(problem)[0]
    return Pair(lambda: jb.compare(post, post).probability)
