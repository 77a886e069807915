"""GPBoost's Vecchia approximation: fit, then predict. Prints the seconds, means and variances.

Arguments: a file with X, y and the new points, and the neighbours for fitting and for predicting.
The kernel is exponential, and the mean is linear.
"""

import sys
import time

import gpboost
import numpy as np

path, fitting, predicting = sys.argv[1:]
X, y, new = (np.load(path)[name] for name in ("X", "y", "new"))


def trend(points: np.ndarray) -> np.ndarray:
    return np.c_[np.ones(len(points)), points - X.mean(axis=0)]


output, sys.stdout = sys.stdout, sys.stderr  # GPBoost prints its warnings
start = time.perf_counter()
model = gpboost.GPModel(
    gp_coords=X,
    cov_function="exponential",
    gp_approx="vecchia",
    num_neighbors=int(fitting),
    likelihood="gaussian",
)
model.fit(y=y, X=trend(X))
model.set_prediction_data(
    vecchia_pred_type="order_obs_first_cond_all", num_neighbors_pred=int(predicting)
)
# Each new point conditions on those before it, which works best in random order.
order = np.random.default_rng(0).permutation(len(new))
found = model.predict(gp_coords_pred=new[order], X_pred=trend(new[order]), predict_var=True)
back = np.argsort(order)
print(time.perf_counter() - start, *found["mu"][back], *found["var"][back], file=output)
