"""scikit-learn's exact process, with one start. The setting is the Matérn smoothness."""

import numpy as np
from plain import Predictor, Where, listed, main
from sklearn.gaussian_process import GaussianProcessRegressor, kernels


def fit(X: np.ndarray, y: np.ndarray, nu: str) -> Predictor:
    shape = kernels.Matern(0.3 * np.ptp(X, axis=0), nu=float(nu))
    model = GaussianProcessRegressor(1.0 * shape + kernels.WhiteKernel(0.1), normalize_y=True)
    model.fit(X, y)

    def predict(where: Where) -> tuple[np.ndarray, np.ndarray]:
        chunks = np.array_split(points := listed(where), 1 + len(points) // 1024)
        mean, deviation = np.hstack([model.predict(chunk, return_std=True) for chunk in chunks])
        return mean, deviation**2

    return predict


main(fit)
