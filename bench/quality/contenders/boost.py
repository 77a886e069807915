"""GPBoost's Gaussian process, exact or by Vecchia's approximation."""

import gpboost
import numpy as np

from bench.quality.scores import Normal

VERSION = gpboost.__version__


def _design(points: np.ndarray, degree: int, period: float | None, harmonics: int) -> np.ndarray:
    """An intercept, powers of each column, and a season."""
    columns = [points**power for power in range(1, degree + 1)]
    for harmonic in range(1, harmonics + 1):
        angle = 2 * np.pi * harmonic * (points - points[0]) / period
        # In monthly data the sixth sine is zero everywhere.
        columns += [wave for wave in (np.sin(angle), np.cos(angle)) if wave.std() > 1e-6]
    return np.column_stack([np.ones(len(points)), *columns])


def predict(
    X: np.ndarray,
    y: np.ndarray,
    new: np.ndarray,
    *,
    nu: float,
    ard: bool = False,
    degree: int = 0,
    period: float | None = None,
    harmonics: int = 0,
    neighbours: tuple[int, int] | None = None,
    varying_noise: bool = False,
) -> Normal:
    """`neighbours` are for fitting and for predicting; without them the process is exact."""
    # Each new point conditions on those before it, which works best in random order.
    order = np.random.RandomState(0).permutation(len(new))
    # The two columns of a plane keep one scale, so that an isotropic kernel stays isotropic.
    scale = X.std(axis=0) if X.shape[1] > 2 else X.std(axis=0).mean()
    points = (np.r_[X, new[order]] - X.mean(axis=0)) / scale
    design, rows = _design(points, degree, period and period / scale, harmonics), len(X)
    model = gpboost.GPModel(
        gp_coords=points[:rows],
        cov_function="matern_ard" if ard else "matern",
        cov_fct_shape=nu,
        likelihood="gaussian_heteroscedastic_fixed_and_random" if varying_noise else "gaussian",
        **({"gp_approx": "vecchia", "num_neighbors": neighbours[0]} if neighbours else {}),
    )
    model.fit(y=(y - y.mean()) / y.std(), X=design[:rows])
    if neighbours and not varying_noise:
        model.set_prediction_data("order_obs_first_cond_all", num_neighbors_pred=neighbours[1])
    found = model.predict(gp_coords_pred=points[rows:], X_pred=design[rows:], predict_var=True)
    back = np.argsort(order)
    return Normal(y.mean() + y.std() * found["mu"][back], y.var() * found["var"][back])
