"""GPBoost's Gaussian process, exact or by Vecchia's approximation."""

from collections.abc import Sequence
from typing import Any

import gpboost
import numpy as np

from bench.programs.plain import on_sphere
from bench.quality.scores import Normal

VERSION = gpboost.__version__


def _encoded(X: Any, new: Any, logged: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of two frames, with medians for missing values, and indicators of their text."""
    import pandas as pd

    table = pd.concat([X, new]).fillna(X.median(numeric_only=True))
    numbers = table.select_dtypes("number").assign(**{name: np.log(table[name]) for name in logged})
    levels = pd.get_dummies(table, drop_first=True).drop(columns=numbers.columns)
    return numbers.to_numpy(float), levels.to_numpy(float)


def _design(points: np.ndarray, degree: int, period: float | None, harmonics: int) -> np.ndarray:
    """An intercept, powers of each column, and a season."""
    columns = [points**power for power in range(1, degree + 1)]
    for harmonic in range(1, harmonics + 1):
        angle = 2 * np.pi * harmonic * (points - points[0]) / period
        # In monthly data the sixth sine is zero everywhere.
        columns += [wave for wave in (np.sin(angle), np.cos(angle)) if wave.std() > 1e-6]
    return np.column_stack([np.ones(len(points)), *columns])


def _gneiting(nu: float) -> dict[str, np.ndarray]:
    """A start for the noise, sigma2, a, c, alpha, nu, beta and delta. Only nu is held."""
    return {
        "init_cov_pars": np.array([0.05, 1, 50, 1, 0.5, nu, 0.5, 0.5]),
        "estimate_cov_par_index": np.array([1, 1, 1, 1, 1, 0, 1, 1]),
    }


def predict(
    X: Any,
    y: np.ndarray,
    new: Any,
    *,
    nu: float,
    ard: bool = False,
    degree: int = 0,
    period: float | None = None,
    harmonics: int = 0,
    neighbours: tuple[int, int] | None = None,
    varying_noise: bool = False,
    given: str = "all",
    inducing: int = 0,
    gneiting: bool = False,
    sphere: bool = False,
    logged: Sequence[str] = (),
) -> Normal:
    """`neighbours` are for fitting and for predicting; without them the process is exact.

    A new point's neighbours are `given` as "all" points, or as the rows alone ("obs_only").
    `inducing` points make the approximation VIF. Gneiting's kernel takes the last column as time.
    """
    # Each new point conditions on those before it, which works best in random order.
    order = np.random.RandomState(0).permutation(len(new))
    rows = len(X)
    if isinstance(X, np.ndarray):
        points, levels = np.r_[X, new[order]], np.empty((rows + len(new), 0))
    else:
        points, levels = _encoded(X, new.iloc[order], logged)
    points = on_sphere(points) if sphere else points
    points = np.roll(points, 1, axis=1) if gneiting else points
    X = points[:rows]
    # The two columns of a plane keep one scale, so that an isotropic kernel stays isotropic.
    scale = X.std(axis=0) if X.shape[1] > 2 else X.std(axis=0).mean()
    points = (points - X.mean(axis=0)) / scale
    design = np.c_[_design(points, degree, period and period / scale, harmonics), levels]
    solver = {"gp_approx": "vecchia", "num_neighbors": neighbours[0]} if neighbours else {}
    solver |= {"gp_approx": "full_scale_vecchia", "num_ind_points": inducing} if inducing else {}
    model = gpboost.GPModel(
        gp_coords=points[:rows],
        cov_function="space_time_gneiting" if gneiting else "matern_ard" if ard else "matern",
        cov_fct_shape=nu,
        likelihood="gaussian_heteroscedastic_fixed_and_random" if varying_noise else "gaussian",
        **solver,
    )
    model.fit(
        y=(y - y.mean()) / y.std(), X=design[:rows], params=_gneiting(nu) if gneiting else None
    )
    if neighbours and not varying_noise:
        model.set_prediction_data(f"order_obs_first_cond_{given}", num_neighbors_pred=neighbours[1])
    found = model.predict(gp_coords_pred=points[rows:], X_pred=design[rows:], predict_var=True)
    back = np.argsort(order)
    return Normal(y.mean() + y.std() * found["mu"][back], y.var() * found["var"][back])
