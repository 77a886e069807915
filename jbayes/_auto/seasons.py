"""Whether the rows have seasons, and of what periods."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from jbayes._auto.candidates import DECISIVE, Candidate, Fitter
from jbayes._auto.thinning import thinned
from jbayes._runtime.trees import replace
from jbayes._solvers.process.evidence import Sample, differentiate
from jbayes.prior._components import SEASONS, shape_count
from jbayes.prior._frame import Frame
from jbayes.prior._process import Process

# A season must repeat at least this many times within the data.
_FEWEST_CYCLES = 3
# Its peak in the periodogram must be this many times the median of the frequencies about it.
_PROMINENCE = 12
# That median is over this many independent frequencies.
_WINDOW = 31
# In a long series it can be low by chance. So it is at least the median over this share of them.
_WIDE_SHARE = 0.01
# The periodogram has this many frequencies for each independent one, or about this many in all.
_OVERSAMPLING, _LONGEST = 16, 1 << 21
# The series is put on an even grid of at most this many points for each row.
_FINEST = 16
# The log evidence that a season must gain, and the gain that is not worth another step: on a line.
_ON_A_LINE = 3.0, 0.1
# The same over several columns, where any further component gains a little.
_OTHERWISE = DECISIVE, 1.5
# It must also lose as much when its period is multiplied by this.
_DETUNED = 1.3
# At most this many peaks are considered, and this many of them are fitted.
_MOST_PEAKS, _MOST_TRIED = 32, 3
# A frequency is a harmonic of another if their ratio is within this of a whole number.
_HARMONIC = 0.06
# Over at most so many axes, a peak must also show in y less the mean of so many neighbours.
_FEW_AXES, _NEIGHBOURS = 4, 16


class Wave(NamedTuple):
    """A peak of the periodogram."""

    period: float
    variance: float
    clock: int = 0  # the axis that it runs along


def _background(power: np.ndarray) -> np.ndarray:
    """The level that a peak must stand out from, at each independent frequency."""
    level, wide = ndimage.median_filter(power, _WINDOW), int(_WIDE_SHARE * len(power))
    return np.maximum(level, ndimage.median_filter(power, wide)) if wide > _WINDOW else level


def _peaks(x: np.ndarray, y: np.ndarray) -> list[Wave]:
    """The waves that stand out, strongest first."""
    sites, place = np.unique(x, return_inverse=True)
    if len(sites) < 4 * _FEWEST_CYCLES:
        return []
    means = np.bincount(place, y) / np.bincount(place)
    means -= np.polynomial.Legendre.fit(sites, means, _FEWEST_CYCLES)(sites)
    step = max(np.median(np.diff(sites)), np.ptp(sites) / (_FINEST * len(sites)))
    even = np.interp(np.arange(sites[0], sites[-1] + step / 2, step), sites, means)
    finer = int(np.clip(_LONGEST // len(even), 2, _OVERSAMPLING))
    taper, length = np.hanning(len(even)), finer * len(even)
    power = 2 * abs(np.fft.rfft(even * taper, length) / taper.sum()) ** 2
    usual = _background(power[::finer]).repeat(finer)
    cycles = np.arange(len(power)) / finer
    is_peak = power == ndimage.maximum_filter1d(power, 2 * finer + 1)
    prominence = max(
        _PROMINENCE, 2.5 * np.log(len(even) / 4)
    )  # chance peaks rise with their number
    power *= is_peak & (power > prominence * usual[: len(power)]) & (cycles >= _FEWEST_CYCLES)
    ranked = (peaks := np.flatnonzero(power))[np.argsort(-power[peaks])]
    return [Wave(step * length / k, power[k]) for k in ranked[:_MOST_PEAKS]]


def _local_means(others: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The mean y of each row's neighbours along the other axes, whatever their times."""
    return y[KDTree(others).query(others, min(_NEIGHBOURS, len(y)))[1]].mean(axis=1)


def strong_waves(series: Sample, frame: Frame) -> list[Wave]:
    """Those along the axis that has the strongest, without outliers. A turned plane has none."""
    series = series if frame.axes == 1 else thinned(series)
    usual = np.asarray(series.rows.known) < 1
    place, y = np.asarray(series.rows.points.place)[usual], series.y[usual]
    plain = [] if frame.axes == 2 else frame.coordinates.plain
    clocks = [axis for axis, k in enumerate(plain) if k not in frame.coordinates.warped]
    each = {k: waves for k in clocks if (waves := _peaks(place[:, k], y))}
    if not each:
        return []
    waves = each[clock := max(each, key=lambda k: each[k][0].variance)]
    if 1 < frame.axes <= _FEW_AXES:
        # A survey that returns to each place in turn has a cycle that is not one of f.
        left = _peaks(place[:, clock], y - _local_means(np.delete(place, clock, axis=1), y))
        waves = [w for w in waves if any(abs(w.period / k.period - 1) < _HARMONIC for k in left)]
    return [wave._replace(clock=clock) for wave in waves]


def _start(process: Process, name: str, wave: Wave, extent: float) -> Process:
    """On a line the smooth component may have been standing in for the season, and starts again."""
    smooth, frame = process.parts["smooth"], process.frame
    if frame.axes == 1 and (name == SEASONS[0] or smooth[1] < np.log(wave.period)):
        smooth = np.array([smooth[0] - 2, np.log(2 * wave.period)])
    shape = np.zeros(shape_count(frame.axes, sphere=bool(frame.sphere)))
    season = np.r_[np.log([wave.variance, wave.period, 0.3, extent]), shape]
    return replace(process.with_parts(smooth=smooth, **{name: season}), clock=wave.clock)


def _needs_its_period(fitter: Fitter, found: Candidate, name: str) -> bool:
    """Over several columns a season may only be standing in for noise, or for another component."""
    own = found.process.parts[name]
    detuned = found.process.with_parts(**{name: own + np.log(_DETUNED) * np.eye(len(own))[1]})
    at, off = (differentiate(p, fitter.sample, fitter.blocks) for p in (found.process, detuned))
    return bool(at.value > off.value + DECISIVE)


def with_seasons(fitter: Fitter, plain: Candidate, whole: Process, waves: list[Wave]) -> Candidate:
    """The candidate with each season that is clearly better. `whole` has every component."""
    best, base, names = plain, whole, list(SEASONS)
    clear, tolerance = _ON_A_LINE if (is_line := whole.frame.axes == 1) else _OTHERWISE
    for _ in range(_MOST_TRIED):
        if not (waves and names):
            break
        found = fitter.fit([_start(base, names[0], wave := waves[0], fitter.extent)], tolerance)
        is_better = found.log_evidence > best.log_evidence + clear
        if is_better := is_better and (is_line or _needs_its_period(fitter, found, names[0])):
            best, base, names = found, found.process, names[1:]
        elif not is_line:
            break
        # A season takes its harmonics along, and any peak takes those beside it.
        ratios = np.array([wave.period / other.period for other in waves])
        gaps = abs(ratios - (ratios.round().clip(1) if is_better else 1))
        waves = [other for other, gap in zip(waves, gaps, strict=True) if gap > _HARMONIC]
    return best
