"""The plain call."""

from typing import Any

import numpy as np

import jbayes as jb

VERSION = jb.__version__


def predict(X: Any, y: np.ndarray, new: Any, *, sphere: bool = False) -> Any:
    if sphere:
        return jb.fit(X, y, basis=jb.basis.Constant() + jb.basis.Auto(sphere=(0, 1))).predict(new)
    return jb.fit(X, y).predict(new)
