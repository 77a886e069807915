"""Hyperparameter optimisation: batches of fits, single small fits, ARD, and evidence surfaces."""

from functools import partial
from typing import Any

import numpy as np

from bench import surfaces
from bench.case import Case, Job

_ALPHAS, _NOISES = np.geomspace(0.1, 1e3, 100), np.geomspace(1e-3, 1, 100)
# The peer factors a matrix at every tenth value on each axis, and is charged for those alone.
_STRIDE = 10


def _small_problems(count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(count, 200, 20)), rng.normal(size=(count, 20))
    return X, np.einsum("knm,km->kn", X, weights) + rng.normal(size=(count, 200))


def _ridge() -> Any:
    from sklearn.linear_model import BayesianRidge

    return partial(BayesianRidge, fit_intercept=False)


def batch() -> Job:
    import jax

    import jbayes as jb

    jax.config.update("jax_enable_x64", True)
    basis, prior, (X, y) = jb.basis.Linear(), jb.prior.Isotropic(), _small_problems(1000)
    X, y = jax.device_put((X, y))
    fits = jax.jit(jax.vmap(lambda X, y: jb.fit(X, y, basis, prior=prior)))
    return Job(
        lambda: fits(X, y), lambda post: {"weights": jax.vmap(lambda p: p.weights.mean)(post)}
    )


def ridge_loop() -> Job:
    ridge, (X, y) = _ridge(), _small_problems(1000)
    return Job(
        lambda: [ridge().fit(*problem) for problem in zip(X, y, strict=True)],
        lambda models: {"weights": [model.coef_ for model in models]},
    )


def single(steps: str) -> Job:
    import jbayes as jb

    basis, prior, (X, y) = jb.basis.Linear(), jb.prior.Isotropic(), _small_problems(2)
    return _steps(
        steps,
        lambda: jb.fit(X[0], y[0], basis, prior=prior),
        lambda post: post.predict(X[1, :100]).std,
    )


def ridge_single(steps: str) -> Job:
    ridge, (X, y) = _ridge(), _small_problems(2)
    return _steps(
        steps,
        lambda: ridge().fit(X[0], y[0]),
        lambda model: model.predict(X[1, :100], return_std=True)[1],
    )


def _steps(steps: str, fit: Any, predict: Any) -> Job:
    if steps == "fit":
        return Job(fit, lambda model: {"std": predict(model)})
    model = fit()
    return Job(lambda: predict(model), lambda std: {"std": std})


def _sparse_problem() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 500)) + 0.5 * rng.normal(size=(10_000, 1))
    return X, X[:, :50] @ rng.normal(size=50) + rng.normal(size=10_000)


def _evidence(precision: np.ndarray, noise: float) -> dict[str, float]:
    """One formula scores every contender's hyperparameters."""
    (X, y), kept = _sparse_problem(), np.isfinite(precision)
    total = X[:, kept].T @ X[:, kept] / noise + np.diag(precision[kept])
    fitted = X[:, kept].T @ y / noise
    misfit = y @ y / noise - fitted @ np.linalg.solve(total, fitted)
    log_det = np.linalg.slogdet(total)[1] - np.log(precision[kept]).sum()
    value = -0.5 * (len(y) * np.log(2 * np.pi * noise) + log_det + misfit)
    return {"log evidence + 14000": value + 14000, "features": kept.sum()}


def ard() -> Job:
    import jbayes as jb

    X, y = _sparse_problem()
    return Job(
        lambda: jb.fit(X, y, jb.basis.Linear(), prior=jb.prior.ARD()),
        figures=lambda post: _evidence(post.prior.precision, post.noise_variance),
    )


def sklearn_ard() -> Job:
    from sklearn.linear_model import ARDRegression

    X, y = _sparse_problem()
    return Job(
        lambda: ARDRegression(fit_intercept=False, copy_X=False).fit(X, y),
        figures=lambda m: _evidence(
            np.where(m.lambda_ < m.threshold_lambda, m.lambda_, np.inf), 1 / m.alpha_
        ),
    )


def fastrvm_ard() -> Job:
    from fastrvm import RVR
    from fastrvm import _sparsebayes_bindings as bindings

    X, y = _sparse_problem()

    def figures(found: dict[str, Any]) -> dict[str, float]:
        precision = np.full(500, np.inf)
        kept = np.ravel(found["relevant_idx"])
        # Rescaled so, its precisions reproduce the evidence that it reports.
        precision[kept] = np.ravel(found["alpha"]) * (X[:, kept] ** 2).sum(axis=0) ** 2
        return _evidence(precision, 1 / float(np.ravel(found["beta"])[0]))

    defaults = RVR()
    options = (
        defaults.max_iter,
        False,
        False,
        defaults.prioritize_addition,
        defaults.prioritize_deletion,
    )
    settings = bindings.Likelihood.Gaussian, *options, defaults.noise_fixed, defaults.noise_std_init
    # Its estimator takes only kernels, so the design matrix goes to the solver beneath.
    return Job(lambda: bindings.SparseBayes(*settings).inference(X, y), figures=figures)


def surface() -> Job:
    import jbayes as jb

    statistics = jb.summarize(*surfaces.samples(10_000), surfaces.basis("custom"))
    return Job(
        lambda: statistics.log_evidence(precision=_ALPHAS, noise_variance=_NOISES),
        lambda values: {"evidence": values[::_STRIDE, ::_STRIDE]},
        lambda values: {"work": values.size},
    )


def cholesky_surface() -> Job:
    from scipy import linalg

    X, y = surfaces.samples(10_000)
    design = surfaces.design("custom", X)
    gram, projected, squares = np.asfortranarray(design.T @ design), design.T @ y, y @ y

    def evidence(alpha: float, noise: float) -> float:
        total = gram.copy(order="F")
        total[np.diag_indices(len(total))] += alpha * noise
        lower = linalg.cholesky(total, lower=True, overwrite_a=True, check_finite=False)
        fitted = linalg.solve_triangular(lower, projected, lower=True, check_finite=False)
        log_det = 2 * np.log(np.diag(lower)).sum() - len(total) * np.log(alpha * noise)
        return -0.5 * (
            len(y) * np.log(2 * np.pi * noise) + log_det + (squares - fitted @ fitted) / noise
        )

    return Job(
        lambda: np.array(
            [[evidence(a, v) for v in _NOISES[::_STRIDE]] for a in _ALPHAS[::_STRIDE]]
        ),
        lambda values: {"evidence": values},
        lambda values: {"work": values.size},
    )


def stream(rows: int) -> Job:
    import jbayes as jb

    chunk, basis = surfaces.samples(10**6), surfaces.basis("spline")
    return Job(lambda: jb.fit((chunk for _ in range(rows // 10**6)), basis=basis))


CASES = [
    Case("batch-1000", batch, {"scikit-learn": ridge_loop}, target=10, tolerance=1e-4),
    *(
        Case(
            f"small-{steps}",
            partial(single, steps),
            {"scikit-learn": partial(ridge_single, steps)},
            1,
            1e-4,
            enough=0.005,
        )
        for steps in ("fit", "predict")
    ),
    Case("ard", ard, {"scikit-learn": sklearn_ard, "fastrvm": fastrvm_ard}, target=2),
    Case("evidence-surface", surface, {"a Cholesky each": cholesky_surface}, target=500),
    Case(
        "stream-1e8",
        partial(stream, 10**8),
        {"a tenth of the rows": partial(stream, 10**7)},
        1 / 11,
    ),
]
