"""scikit-learn's boosted trees, on a frame as it is."""

from typing import Any

import numpy as np
import pandas as pd
import sklearn
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import train_test_split

from bench.quality.scores import Normal

VERSION = sklearn.__version__


def predict(X: pd.DataFrame, y: np.ndarray, new: pd.DataFrame, **options: Any) -> Normal:
    """A tenth of the rows gives the variance and the number of trees, and then all are fitted."""
    text = X.columns.isin(X.select_dtypes(exclude="number").columns)
    model = HistGradientBoostingRegressor(categorical_features=text, random_state=0, **options)
    X_fit, X_val, y_fit, y_val = train_test_split(X, y, test_size=0.1, random_state=0)
    model.fit(X_fit, y_fit, **({"X_val": X_val, "y_val": y_val} if "max_iter" in options else {}))
    variance = np.mean((y_val - model.predict(X_val)) ** 2)
    model.set_params(max_iter=model.n_iter_, early_stopping=False).fit(X, y)
    return Normal(model.predict(new), np.full(len(new), variance))
