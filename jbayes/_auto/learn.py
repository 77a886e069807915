"""Learning the default model's process: which parts it has, and their hyperparameters.

Each part must earn its place by the evidence, so plain data gets one smooth component and noise.
"""

import numpy as np

from jbayes._auto.beyond import beyond_a_plane
from jbayes._auto.candidates import (
    COARSELY,
    DEAR,
    DECISIVE,
    EXACT_ROWS,
    Candidate,
    Fitter,
    fitter_under,
)
from jbayes._auto.seasons import strong_waves, with_seasons
from jbayes._auto.starts import CLEAR, MANY_ROWS, ROUGHLY, Starts, smooth_start
from jbayes._auto.thinning import coarsest_pooling
from jbayes._solvers.process.evidence import Sample
from jbayes.prior._components import SMOOTHNESS
from jbayes.prior._process import Process

# The gain in log posterior that is not worth a step at the end of a search.
_TOLERANCE = 0.1
# A component for the largest scales starts with this variance, and this share of the data's range.
_VAST = 0.05, 0.15


def one_smooth(sample: Sample, blank: Process) -> Candidate:
    """The best process that is one smooth component, with its errors."""
    start = smooth_start(sample, blank).smooth.process
    return fitter_under(start, sample).fit([start], _TOLERANCE)


def _with_roughness(fitter: Fitter, plain: Candidate) -> Candidate:
    """One smooth component and a rough one, which starts faint."""
    parts = plain.process.parts
    start = plain.process.with_parts(rough=np.r_[parts["noise"] - np.log(10), parts["smooth"][1:]])
    return fitter.fit([start], ROUGHLY)


def _with_any_trend(fitter: Fitter, plain: Candidate, starts: Starts) -> Candidate:
    """One smooth component; on a line, with a trend if that is clearly better."""
    if plain.process.frame.axes > 1:
        return plain
    faint = np.r_[plain.process.parts["smooth"][0] - 4, starts.whole.parts["smooth"][1:]]
    trends = [
        plain.process.with_parts(trend=np.zeros(1), smooth=s)
        for s in (faint, plain.process.parts["smooth"])
    ]
    sloped = fitter.fit(trends, ROUGHLY)
    return sloped if sloped.log_evidence > plain.log_evidence + CLEAR else plain


def _with_any_vast_scale(fitter: Fitter, found: Candidate) -> Candidate:
    """Fine detail may take up all three components, and leave only the trend to fill a wide gap."""
    parts, start = found.process.parts, np.log(np.multiply(_VAST, [1, fitter.extent]))
    if "broad" not in parts or any(parts[k][1] > start[1] for k in SMOOTHNESS.keys() & parts):
        return found
    further = np.pad(start, (0, len(parts["broad"]) - len(start)))
    wider = fitter.fit([found.process.with_parts(further=further)], COARSELY)
    return wider if wider.log_evidence > found.log_evidence + DEAR else found


def _and_its_rival(fitter: Fitter, starts: Starts, *, is_rough: bool) -> tuple[Candidate, Process]:
    """One smooth component unless that misses detail, even if f is smoother still.

    With it comes a process that is as rough as the rows allow.
    """
    if not is_rough:
        rough = _with_roughness(fitter, plain := fitter.fit([starts.smooth.process], ROUGHLY))
        if rough.log_evidence < plain.log_evidence:
            return _with_any_trend(fitter, plain, starts), rough.process
    return (found := fitter.fit([starts.whole], COARSELY)), found.process


def _on_many(series: Sample, starts: Starts, *, may_pool: bool) -> tuple[Fitter, Candidate]:
    """The stationary process of many rows. They are pooled again if its rival needs it."""
    is_rough = starts.chosen is not starts.smooth and (
        _with_roughness(starts.fitter, starts.smooth).log_evidence
        > starts.smooth.log_evidence + DECISIVE
    )
    pooling = coarsest_pooling(series, starts.chosen.process) if may_pool else None
    while True:
        fitter = fitter_under(starts.chosen.process, pooling.of(series) if pooling else series)
        found, rival = _and_its_rival(fitter, starts, is_rough=is_rough)
        finer = pooling and coarsest_pooling(series, rival)
        if not pooling or (finer and finer.cells <= pooling.cells):
            return fitter, _with_any_vast_scale(fitter, found)
        pooling = finer


def refined(series: Sample, starts: Starts) -> tuple[Fitter, Candidate]:
    """A stationary process at its mode, with any seasons that the evidence asks for."""
    chosen, whole, has_blocks = starts.chosen, starts.whole, len(series.y) > EXACT_ROWS
    waves = strong_waves(series, chosen.process.frame)
    if has_blocks and chosen.process.frame.axes > 2:
        return beyond_a_plane(series, starts, waves)
    if len(series.y) > MANY_ROWS or (has_blocks and coarsest_pooling(series, chosen.process)):
        fitter, found = _on_many(series, starts, may_pool=not waves)
    else:
        fitter = fitter_under(chosen.process, series)
        found = fitter.fit([chosen.process], _TOLERANCE, chosen.spreads)
    return fitter, with_seasons(
        fitter, found, whole if whole.frame.axes == 1 else found.process, waves
    )
