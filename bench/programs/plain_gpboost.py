"""GPBoost's Vecchia approximation, with a linear mean.

The settings are the kernel, its smoothness, the neighbours for fitting and for predicting, and
whether a new point is conditioned on the rows alone ("obs_only") or on new points too ("all").
"""

import gpboost
import numpy as np
from plain import Predictor, Where, listed, main, on_sphere


def fit(X: np.ndarray, y: np.ndarray, *settings: str, sphere: bool = False) -> Predictor:
    kernel, nu, fitting, predicting, given = settings
    X = on_sphere(X) if sphere else X

    def trend(points: np.ndarray) -> np.ndarray:
        return np.c_[np.ones(len(points)), points - X.mean(axis=0)]

    model = gpboost.GPModel(
        gp_coords=X,
        cov_function=kernel,
        cov_fct_shape=float(nu),
        gp_approx="vecchia",
        num_neighbors=int(fitting),
    )
    model.fit(y=y, X=trend(X))
    model.set_prediction_data(f"order_obs_first_cond_{given}", int(predicting))

    def predict(where: Where) -> tuple[np.ndarray, np.ndarray]:
        new = on_sphere(listed(where)) if sphere else listed(where)
        # New points that are conditioned on each other do best in random order.
        order = np.arange(len(new))
        order = np.random.default_rng(0).permutation(order) if given == "all" else order
        found = model.predict(gp_coords_pred=new[order], X_pred=trend(new[order]), predict_var=True)
        return found["mu"][back := np.argsort(order)], found["var"][back]

    return predict


main(fit)
