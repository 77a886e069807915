"""The main job: fit by evidence, then map mean and variance."""

import sys
from functools import partial
from typing import Any

import numpy as np

from bench import surfaces
from bench.case import Case, Job
from bench.external import PROGRAMS, run_program, run_r

_TRAINING = 10_000  # rows behind the models whose predictions are timed
_PROBES = surfaces.samples(200, seed=2)[0]


def _ridge(kind: str, X: np.ndarray, y: np.ndarray) -> Any:
    """scikit-learn on the same model: no intercept of its own, and no hyperpriors."""
    from sklearn.linear_model import BayesianRidge

    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    return BayesianRidge(fit_intercept=False, copy_X=False, **flat).fit(surfaces.design(kind, X), y)


def _ours(kind: str, X: np.ndarray, y: np.ndarray, *, isotropic: bool = True) -> Any:
    import jbayes as jb

    return jb.fit(X, y, surfaces.basis(kind), prior=jb.prior.Isotropic() if isotropic else None)


def _thinned(moments: Any) -> dict[str, np.ndarray]:
    return {"mean": np.ravel(moments[0])[::997], "std": np.ravel(moments[1])[::997]}


def predict(kind: str, *, side: int = 0, points: int = 0, isotropic: bool = True) -> Job:
    import jbayes as jb

    post = _ours(kind, *surfaces.samples(_TRAINING), isotropic=isotropic)
    where = jb.Grid(*[np.linspace(0, 1, side)] * 2) if side else surfaces.samples(points, seed=1)[0]
    return Job(lambda: post.predict(where), lambda found: _thinned((found.mean, found.std)))


def ridge_predict(kind: str, *, side: int = 0, points: int = 0) -> Job:
    model = _ridge(kind, *surfaces.samples(_TRAINING))
    where = surfaces.cells(side) if side else surfaces.samples(points, seed=1)[0]

    def run() -> np.ndarray:
        chunks = np.array_split(where, len(where) // 2000)
        return np.hstack([model.predict(surfaces.design(kind, X), return_std=True) for X in chunks])

    return Job(run, _thinned)


def fill(side: int) -> Job:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    both = jax.jit(lambda value: (jnp.full((side, side), value), jnp.full((side, side), -value)))
    return Job(lambda: both(1.0))


def fit(kind: str, rows: int, *, isotropic: bool = True) -> Job:
    import jbayes  # noqa: F401  (importing is not part of the work)

    X, y = surfaces.samples(rows)
    return Job(
        lambda: _ours(kind, X, y, isotropic=isotropic),
        lambda post: {"mean": post.predict_mean(_PROBES), "noise": post.noise_variance},
    )


def ridge_fit(kind: str, rows: int) -> Job:
    import sklearn.linear_model  # noqa: F401

    X, y = surfaces.samples(rows)
    return Job(
        lambda: _ridge(kind, X, y),
        lambda model: {
            "mean": model.predict(surfaces.design(kind, _PROBES)),
            "noise": 1 / model.alpha_,
        },
    )


def mgcv_fit(rows: int, threads: int, blas_threads: int) -> Job:
    X, y = surfaces.samples(rows)
    table = np.r_[np.c_[X, y], np.c_[_PROBES, np.full(len(_PROBES), np.nan)]]
    count = str(blas_threads)
    return Job(
        lambda: run_r(
            "bam.R", "mgcv", table, str(threads), OMP_NUM_THREADS=count, OPENBLAS_NUM_THREADS=count
        ),
        lambda numbers: {"noise": numbers[0], "mean": numbers[1:]},
    )


def program(script: str, *arguments: str, compared: int | None = None) -> Job:
    command = [sys.executable, str(PROGRAMS / script), *arguments]
    return Job(lambda: run_program(command), lambda numbers: {"numbers": numbers[:compared]})


def _against_ridge(name: str, kind: str, target: float, **where: int) -> Case:
    peers = {"scikit-learn": partial(ridge_predict, kind, **where)}
    return Case(f"{name}/{kind}", partial(predict, kind, **where), peers, target, tolerance=1e-4)


def _fit_against_ridge(kind: str, target: float) -> Case:
    peers = {"scikit-learn": partial(ridge_fit, kind, 10**5)}
    return Case(f"fit-1e5/{kind}", partial(fit, kind, 10**5), peers, target, tolerance=1e-4)


def _cases(kind: str) -> list[Case]:
    huge = partial(predict, kind, side=8192, isotropic=False)
    large = partial(predict, kind, side=4096, isotropic=False)
    return [
        _against_ridge("grid-1000", kind, 1000, side=1000),
        Case(f"grid-4096/{kind}", large, {"filling two arrays": partial(fill, 4096)}, 1 / 3),
        _against_ridge("points-1e6", kind, 100, points=10**6),
        _fit_against_ridge(kind, 30),
        Case(f"memory/rows-1e7/{kind}", partial(fit, kind, 10**7, isotropic=False), memory=1e9),
        Case(f"memory/grid-8192/{kind}", huge, memory=1e9 + 16 * 8192**2),
    ]


CASES = [
    *(case for same in zip(*map(_cases, surfaces.KINDS), strict=True) for case in same),
    Case(
        "fit-1e6/p-splines",
        partial(fit, "spline", 10**6, isotropic=False),
        {
            f"mgcv, {a} + {b} BLAS threads": partial(mgcv_fit, 10**6, a, b)
            for a, b in ((1, 2), (2, 1))
        },
        target=5,
        # mgcv rounds the inputs to a grid, and penalises values in place of coefficients.
        tolerance=1e-2,
    ),
    _fit_against_ridge("custom", 5),
    _against_ridge("points-1e5", "custom", 2, points=10**5),
    *(
        Case(
            f"cold-start/rainfall-{job}",
            partial(program, "rainfall_jbayes.py", job, compared=12),
            {"scikit-learn": partial(program, "rainfall_sklearn.py", job, compared=12)},
            target=1 / 3,
        )
        for job in ("tables", "figures")
    ),
]
