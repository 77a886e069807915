"""The default model against Gaussian process packages: fit 5,000 rows, then map 10⁶ cells.

The sparse peers get a fixed square grid of inducing points, which is their fastest setting, with
enough of them to match our held-out log score.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench import surfaces
from bench.case import Case, Job

X, Y = surfaces.samples(5000)
X_NEW, Y_NEW = surfaces.samples(5000, seed=1)
_SIDE, _INDUCING = 1000, 13
_CHUNK = 2000

# From points to the mean and variance of new observations there.
Predictor = Callable[[np.ndarray], tuple[Any, Any]]


def _score(predict: Predictor) -> dict[str, float]:
    mean, variance = (np.ravel(part) for part in predict(X_NEW))
    return {
        "log score": np.mean(-0.5 * ((Y_NEW - mean) ** 2 / variance + np.log(2 * np.pi * variance)))
    }


def _peer(fit: Callable[[], Predictor], cells: np.ndarray) -> Job:
    def run() -> tuple[Predictor, np.ndarray]:
        predict = fit()
        return predict, np.hstack([predict(part) for part in np.split(cells, len(cells) // _CHUNK)])

    return Job(run, figures=lambda result: _score(result[0]))


def ours() -> Job:
    import jbayes as jb

    def run() -> tuple[Any, Any]:
        post = jb.fit(X, Y)
        return post, post.predict(jb.Grid(*[np.linspace(0, 1, _SIDE)] * 2))

    def figures(result: tuple[Any, Any]) -> dict[str, float]:
        found = result[0].predict(X_NEW)
        return _score(lambda _: (found.mean, found.variance))

    return Job(run, figures=figures)


def _minimise(value_and_gradient: Callable[[np.ndarray], Any]) -> np.ndarray:
    """L-BFGS over the logarithms of two lengthscales, the variance and the noise variance."""
    from scipy import optimize

    start = np.log([0.3, 0.3, Y.var(), 0.1 * Y.var()])
    return optimize.minimize(value_and_gradient, start, jac=True, method="L-BFGS-B", tol=1e-6).x


def gpjax_sparse() -> Job:
    import gpjax as gpx
    import jax
    import jax.numpy as jnp
    import paramax

    jax.config.update("jax_enable_x64", True)
    data = gpx.Dataset(X=jnp.asarray(X), y=jnp.asarray(Y[:, None]))

    def family(u: Any) -> Any:
        kernel = gpx.kernels.Matern52(lengthscale=jnp.exp(u[:2]), variance=jnp.exp(u[2]))
        prior = gpx.gps.Prior(mean_function=gpx.mean_functions.Zero(), kernel=kernel)
        model = prior * gpx.likelihoods.Gaussian(obs_stddev=jnp.exp(u[3] / 2))
        inducing = jnp.asarray(surfaces.cells(_INDUCING))
        return paramax.unwrap(
            gpx.variational_families.CollapsedVariationalGaussian(model, inducing)
        )

    loss = jax.jit(jax.value_and_grad(lambda u: -gpx.objectives.collapsed_elbo(family(u), data)))
    condition = jax.jit(lambda u: family(u).condition(data))

    @jax.jit
    def moments(posterior: Any, noise: Any, points: Any) -> Any:
        found = posterior(points, covariance="diagonal")
        return jnp.stack([found.mean, found.variance + noise])

    def fit() -> Predictor:
        u = _minimise(loss)
        posterior = condition(u)
        return lambda points: moments(posterior, np.exp(u[3]), points)

    return _peer(fit, surfaces.cells(_SIDE))


def gpytorch_sparse() -> Job:
    import gpytorch
    import torch

    torch.set_default_dtype(torch.float64)
    inputs, targets = torch.tensor(X), torch.tensor(Y)

    class Sparse(gpytorch.models.ExactGP):
        def __init__(self) -> None:
            super().__init__(inputs, targets, gpytorch.likelihoods.GaussianLikelihood())
            kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(ard_num_dims=2))
            points = torch.tensor(surfaces.cells(_INDUCING))
            self.kernel = gpytorch.kernels.InducingPointKernel(kernel, points, self.likelihood)
            self.kernel.inducing_points.requires_grad_(False)

        def forward(self, x: Any) -> Any:
            return gpytorch.distributions.MultivariateNormal(torch.zeros(len(x)), self.kernel(x))

    def fit() -> Predictor:
        model = Sparse()
        model.likelihood.noise = 0.1 * Y.var()
        evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        free = [parameter for parameter in model.parameters() if parameter.requires_grad]
        optimiser = torch.optim.LBFGS(
            free, max_iter=100, tolerance_change=1e-6, line_search_fn="strong_wolfe"
        )

        def loss() -> Any:
            optimiser.zero_grad()
            value = -evidence(model(inputs), targets)
            value.backward()
            return value

        optimiser.step(loss)
        model.eval()

        def predict(points: np.ndarray) -> tuple[Any, Any]:
            with torch.no_grad(), gpytorch.settings.fast_pred_var():
                found = model.likelihood(model(torch.tensor(points)))
                return found.mean.numpy(), found.variance.numpy()

        return predict

    return _peer(fit, surfaces.cells(_SIDE))


def tinygp_exact() -> Job:
    import jax
    import jax.numpy as jnp
    import tinygp

    jax.config.update("jax_enable_x64", True)

    def process(u: Any) -> Any:
        shape = tinygp.kernels.Matern52(distance=tinygp.kernels.L2Distance())
        kernel = jnp.exp(u[2]) * tinygp.transforms.Linear(jnp.exp(-u[:2]), shape)
        return tinygp.GaussianProcess(kernel, X, diag=jnp.exp(u[3]))

    loss = jax.jit(jax.value_and_grad(lambda u: -process(u).log_probability(Y)))

    def fit() -> Predictor:
        u = _minimise(loss)
        fitted = process(u)
        return lambda points: np.add(
            fitted.predict(Y, points, return_var=True), [[0], [np.exp(u[3])]]
        )

    return _peer(fit, surfaces.cells(_SIDE // 10))


CASES = [
    Case(
        "sparse-peers",
        ours,
        {"GPJax, sparse": gpjax_sparse, "GPyTorch, sparse": gpytorch_sparse},
        20,
    ),
    Case("exact-peer", ours, {"tinygp, 1% of the map": tinygp_exact}, 20),
]
