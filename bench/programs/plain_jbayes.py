"""`jb.fit(X, y)`, and its predictions."""

import numpy as np
from plain import Predictor, main

import jbayes as jb


def fit(X: np.ndarray, y: np.ndarray) -> Predictor:
    post = jb.fit(X, y)

    def predict(where: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = post.predict(where if where.ndim == 2 else jb.Grid(where, where))
        return np.asarray(found.mean), np.asarray(found.variance)

    return predict


main(fit)
