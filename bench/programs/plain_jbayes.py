"""`jb.fit(X, y)`, and its predictions. A setting names a prior to give it."""

import numpy as np
from plain import Predictor, main

import jbayes as jb


def fit(X: np.ndarray, y: np.ndarray, prior: str = "") -> Predictor:
    post = jb.fit(X, y, prior=getattr(jb.prior, prior)() if prior else None)

    def predict(where: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = post.predict(where if where.ndim == 2 else jb.Grid(where, where))
        return np.asarray(found.mean), np.asarray(found.variance)

    return predict


main(fit)
