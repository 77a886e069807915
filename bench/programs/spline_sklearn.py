"""A spline of 300 rows with scikit-learn, whose 18 knots make 20 cubic B-splines."""

import numpy as np
from sklearn.linear_model import BayesianRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

rng = np.random.default_rng(0)
X = rng.uniform(size=(300, 1))
y = np.sin(6 * X[:, 0]) + 0.2 * rng.normal(size=300)
model = make_pipeline(SplineTransformer(n_knots=18), BayesianRidge()).fit(X, y)
mean, std = model.predict(X, return_std=True)
print(*mean, *std)
