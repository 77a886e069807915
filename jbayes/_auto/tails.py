"""How far a new observation may stray, given that the scales of the process were estimated."""

import numpy as np
import scipy.special

from jbayes._auto.candidates import Candidate

# The degrees of freedom that are considered for the errors.
_CHOICES = np.array([3, 4, 5, 7, 10, 15, 30, 100, 1000.0])
# The log prior of those is minus this over them.
_RELUCTANCE = 6.0
# A standardised residual counts as at most this, so that a gross error does not set the tails.
_LARGEST = 8.0


def scale_df(found: Candidate, count: int) -> float:
    """The degrees of freedom of a variance: the observations for each hyperparameter, plus 2."""
    return count / max(found.determined().sum(), 1e-3) + 2


def error_df(residuals: np.ndarray) -> float:
    """Those of the Student-t of variance 1 that best suits some standardised residuals."""
    df, square = _CHOICES[:, None], np.minimum(abs(residuals), _LARGEST)[None, :] ** 2
    height = -scipy.special.betaln(df / 2, 0.5) - 0.5 * np.log(df - 2)
    density = height - (df + 1) / 2 * np.log1p(square / (df - 2))
    return float(_CHOICES[np.argmax(density.sum(axis=1) - _RELUCTANCE / _CHOICES)])
