"""The plain call."""

from typing import Any

import numpy as np

import jbayes as jb

VERSION = jb.__version__


def predict(X: np.ndarray, y: np.ndarray, new: np.ndarray) -> Any:
    return jb.fit(X, y).predict(new)
