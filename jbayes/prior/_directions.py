"""How the lengthscale of a component of a `Process` depends on direction, in the user's columns."""

import numpy as np

from jbayes._runtime.trees import Array
from jbayes.prior._components import lengths_of, metric_root, metric_slopes
from jbayes.prior._process import Process

# A component is clearly turned if its correlation is this many standard errors from zero.
_CLEARLY = 2.5


def metric(process: Process, name: str) -> np.ndarray:
    """The M for which a step s in the columns is √(sᵀMs) lengthscales."""
    root = process.frame.rates @ metric_root(
        lengths_of(name, process.parts[name]), process.frame.axes
    )
    return np.asarray(root @ root.T)


def correlation(process: Process, name: str) -> float:
    """That of the `metric` in a plane. It is zero if the component runs along the axes."""
    found = metric(process, name)
    return float(found[0, 1] / np.sqrt(found[0, 0] * found[1, 1]))


def is_turned(process: Process, name: str, covariance: Array) -> bool:
    """Whether a component of a plane clearly runs across the axes, given that of `vector`."""
    found, value, place = metric(process, name), correlation(process, name), process.places[name]
    rates = process.frame.rates
    slopes = rates @ metric_slopes(process.parts[name][1:], 2) @ rates.T
    slopes = slopes / np.sqrt(np.outer(np.diag(found), np.diag(found)))
    gradient = np.r_[0, slopes[:, 0, 1] - value * (slopes[:, 0, 0] + slopes[:, 1, 1]) / 2]
    return bool(value**2 > _CLEARLY**2 * gradient @ covariance[place, place] @ gradient)
