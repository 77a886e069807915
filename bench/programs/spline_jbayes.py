"""A spline of 300 rows with jbayes: the predictive mean and standard deviation at each row."""

import numpy as np

import jbayes as jb

rng = np.random.default_rng(0)
x = rng.uniform(size=300)
y = np.sin(6 * x) + 0.2 * rng.normal(size=300)
forecast = jb.fit(x, y, jb.basis.BSpline(0, 1, 20)).predict(x)
print(*forecast.mean, *forecast.std)
