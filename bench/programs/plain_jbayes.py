"""`jb.fit(X, y)`, and its predictions. A setting names a prior to give it."""

import numpy as np
from plain import Predictor, Where, main

import jbayes as jb


def fit(X: np.ndarray, y: np.ndarray, prior: str = "", *, sphere: bool = False) -> Predictor:
    options = {"basis": jb.basis.Constant() + jb.basis.Auto(sphere=(0, 1))} if sphere else {}
    post = jb.fit(X, y, prior=getattr(jb.prior, prior)() if prior else None, **options)

    def predict(where: Where) -> tuple[np.ndarray, np.ndarray]:
        found = post.predict(jb.Grid(*where) if isinstance(where, tuple) else where)
        return np.asarray(found.mean), np.asarray(found.variance)

    return predict


main(fit)
