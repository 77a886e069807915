"""Whether a series has a season, and of what period."""

import numpy as np
from scipy import ndimage

from jbayes._auto.candidates import Candidate, Fitter
from jbayes._solvers.process.evidence import Sample
from jbayes.prior._process import Process

# A season must repeat at least this many times within the data.
_FEWEST_CYCLES = 3
# Its peak in the periodogram must be this many times the median of the frequencies about it.
_PROMINENCE = 12
# That median is over this many independent frequencies.
_WINDOW = 31
# The periodogram has this many frequencies for each independent one, or about this many in all.
_OVERSAMPLING, _LONGEST = 16, 1 << 21
# The series is put on an even grid of at most this many points for each row.
_FINEST = 16
# A season is kept if it gains this much log evidence.
_CLEAR = 3.0
# The gain in log posterior that is not worth another step.
_TOLERANCE = 0.1


def _strongest(x: np.ndarray, y: np.ndarray) -> tuple[float, float] | None:
    """The period and the variance of the strongest wave that stands out, if any does."""
    sites, place = np.unique(x, return_inverse=True)
    if len(sites) < 4 * _FEWEST_CYCLES:
        return None
    means = np.bincount(place, y) / np.bincount(place)
    means -= np.polynomial.Legendre.fit(sites, means, _FEWEST_CYCLES)(sites)
    step = max(np.median(np.diff(sites)), np.ptp(sites) / (_FINEST * len(sites)))
    even = np.interp(np.arange(sites[0], sites[-1] + step / 2, step), sites, means)
    finer = int(np.clip(_LONGEST // len(even), 2, _OVERSAMPLING))
    taper, length = np.hanning(len(even)), finer * len(even)
    power = 2 * abs(np.fft.rfft(even * taper, length) / taper.sum()) ** 2
    usual = ndimage.median_filter(power[::finer], _WINDOW).repeat(finer)
    cycles = np.arange(len(power)) / finer
    is_peak = power == ndimage.maximum_filter1d(power, 2 * finer + 1)
    prominence = max(
        _PROMINENCE, 2.5 * np.log(len(even) / 4)
    )  # chance peaks rise with their number
    power *= is_peak & (power > prominence * usual[: len(power)]) & (cycles >= _FEWEST_CYCLES)
    return (step * length / power.argmax(), power.max()) if power.any() else None


def strongest_wave(series: Sample) -> tuple[float, float] | None:
    """That of a series, without its outliers; and None over several columns."""
    place, usual = np.asarray(series.rows.points.place), np.asarray(series.rows.known) < 1
    return _strongest(place[usual, 0], series.y[usual]) if place.shape[1] == 1 else None


def with_season(
    fitter: Fitter, plain: Candidate, whole: Process, wave: tuple[float, float]
) -> Candidate:
    """The candidate with a season, if that is clearly better. `whole` has every component."""
    (period, variance), smooth = wave, whole.parts["smooth"]
    # The smooth component has been standing in for the season, so it starts again.
    start = whole.with_parts(
        season=np.log([variance, period, 0.3, fitter.extent]),
        smooth=np.array([smooth[0] - 2, np.log(2 * period)]),
    )
    found = fitter.fit([start], _TOLERANCE)
    return found if found.log_evidence > plain.log_evidence + _CLEAR else plain
