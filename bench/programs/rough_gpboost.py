"""GPBoost's Vecchia approximation: fit, then predict. Prints the seconds, means and variances.

Arguments: a file with X, y and the new points, the kernel, and the neighbours for fitting and
for predicting.
"""

import sys
import time

import gpboost
import numpy as np

path, kernel, fitting, predicting = sys.argv[1:]
X, y, new = (np.load(path)[name] for name in ("X", "y", "new"))


def trend(points: np.ndarray) -> np.ndarray:
    return np.c_[np.ones(len(points)), points - X.mean(axis=0)]


start = time.perf_counter()
model = gpboost.GPModel(
    gp_coords=X,
    cov_function=kernel,
    cov_fct_shape=0.5,
    gp_approx="vecchia",
    num_neighbors=int(fitting),
    likelihood="gaussian",
)
model.fit(y=y, X=trend(X))
model.set_prediction_data(
    vecchia_pred_type="order_obs_first_cond_all", num_neighbors_pred=int(predicting)
)
found = model.predict(gp_coords_pred=new, X_pred=trend(new), predict_var=True)
print(time.perf_counter() - start, *found["mu"], *found["var"])
