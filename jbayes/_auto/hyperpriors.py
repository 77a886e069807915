"""What the default model expects of its process before it sees y.

Every hyperparameter is normal on its unconstrained scale, where y and each column have variance 1.
"""

from collections.abc import Mapping

import numpy as np

from jbayes.prior._components import SEASONS
from jbayes.prior._process import Process

# The mean and standard deviation of the log variance of each part; "" is any other term.
_LOG_VARIANCE: dict[str, tuple[float, float]] = {
    "noise": (-3, 4),
    "site": (-3, 4),
    "trend": (-2, 3),
    "": (-1, 3),
}
# A lengthscale is expected near this share of the range of the data, on a line or in a plane.
_LENGTH = 0.3
# That of the broad component, and that of a season's drift, is expected near this multiple of it.
_LONG = 2.0
# The standard deviation of a log lengthscale.
_LENGTH_SPREAD = 1.5
# That of the departures from it by direction in a plane.
_TILT_SPREAD = 0.5
# Over more columns, where some may not matter at all, the departures have this one.
_COLUMN_SPREAD = 2.0
# The shear of one axis along another, in lengthscales, has this one.
_SHEAR_SPREAD = 0.4
# Or else the function is nearly linear, with these spreads; the evidence chooses.
NEARLY_LINEAR = {"columns": 0.3}
# The trend of such a function has this mean and standard deviation of its log variance.
_LARGE_TREND = (-0.7, 1.0)
# That of a log period about the one that was found, and of the logit of the harmonics' ratio.
_PERIOD_SPREAD, _RATIO_SPREAD = 1.0, 1.5


def usual_length(extent: float, columns: int) -> float:
    """The expected lengthscale. Distances grow as the root of the number of columns."""
    return _LENGTH * extent * (2 * np.sqrt(columns) if columns > 2 else 1)


def _of_part(
    name: str, values: np.ndarray, extent: float, columns: int, spread: float
) -> np.ndarray:
    level = _LOG_VARIANCE.get(name, _LOG_VARIANCE[""])
    level = _LARGE_TREND if name == "trend" and spread < _COLUMN_SPREAD else level
    if name in SEASONS:
        rest = [
            (values[1], _PERIOD_SPREAD),
            (-1, _RATIO_SPREAD),
            (np.log(_LONG * extent), _LENGTH_SPREAD),
            *[(0, _COLUMN_SPREAD)] * columns,
        ]
    else:
        length = _LONG * extent if name == "broad" else usual_length(extent, columns)
        shape = (0, _TILT_SPREAD if columns == 2 else spread)
        rest = [(np.log(length), _LENGTH_SPREAD), *[shape] * columns]
        rest += [(0, _SHEAR_SPREAD)] * len(values)
    return np.array([level, *rest][: len(values)], float)


def hyperprior(process: Process, extent: float, spreads: Mapping[str, float]) -> np.ndarray:
    """The mean and the standard deviation of each entry of `process.vector`, as two rows.

    `spreads` has the standard deviation of each field on the log scale, and may have that of the
    log lengthscales of the "columns".
    """
    each = (
        np.tile([0, spreads[name]], (len(values), 1))
        if name in spreads
        else _of_part(
            name, values, extent, process.frame.axes, spreads.get("columns", _COLUMN_SPREAD)
        )
        for name, values in ((name, np.asarray(process.parts[name])) for name in process.names)
    )
    return np.concatenate(list(each)).T
