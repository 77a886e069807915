"""Learning the default model's process: which parts it has, and their hyperparameters.

Each part must earn its place by the evidence, so plain data gets one smooth component and noise.
"""

import numpy as np

from jbayes._auto.candidates import EXACT_ROWS, Candidate, Fitter
from jbayes._auto.seasons import Wave, strong_waves, with_seasons
from jbayes._auto.starts import CLEAR, MANY_ROWS, ROUGHLY, Starts, smooth_start
from jbayes._auto.thinning import coarsest_pooling, thinned
from jbayes._runtime.trees import replace
from jbayes._solvers.process.blocks import Blocks
from jbayes._solvers.process.evidence import Sample, left_out_of_blocks
from jbayes.prior._components import SMOOTHNESS, shape_count
from jbayes.prior._process import Process

# A search ends on one block for this many rows, within these limits.
_ROWS_FOR_A_BLOCK, _BLOCKS = 160, (192, 640)
# The gain in log posterior that is not worth a step at the end of a search.
_TOLERANCE = 0.1
# The same on many rows.
_COARSELY = 0.5
# The same while the neighbours are still being chosen.
_ON_THE_WAY = 1.5
# A process is taken for rough, or for more than smooth, once a first sample gains this much.
_DECISIVE = 15.0
# Beyond a plane, neighbours are chosen again this many times before the last, on this many blocks.
_ROUNDS, _BLOCKS_ON_THE_WAY = 2, 96
# The last search there has this many times the blocks, since it has more to learn.
_MORE_BLOCKS = 1.5
# Every component together must then gain this much over a simpler start.
_DEAR = 4.0
# Where the mean leverage is below this, noise hides f from a few neighbours.
_NOISY = 0.3
# Blocks are then this many times as large.
_LARGER = 3
# Components start with these changes to the log variance and log lengthscale of the smooth one.
_APART = {"rough": (-1.5, 0.5), "smooth": (-1.5, -0.3), "broad": (-0.5, 1.0)}
# A variance is sure if the rows remove this share of its prior variance, on the log scale.
_SURE = 0.99
# Over at most this many axes they may be sheared, as a pattern that drifts with time is.
_MOST_SHEARED = 4


def _block_count(whole: Sample) -> int:
    return int(np.clip(len(whole.y) // _ROWS_FOR_A_BLOCK, *_BLOCKS))


def _fitter_under(process: Process, whole: Sample, most: int | None = None) -> Fitter:
    fitter = Fitter.of(thinned(whole), Blocks.whole(np.arange(0)))
    return fitter.under(process, most or _block_count(whole))


def one_smooth(sample: Sample, blank: Process) -> Candidate:
    """The best process that is one smooth component, with its errors."""
    start = smooth_start(sample, blank).smooth.process
    return _fitter_under(start, sample).fit([start], _TOLERANCE)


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


def _and_its_rival(fitter: Fitter, starts: Starts, *, is_rough: bool) -> tuple[Candidate, Process]:
    """One smooth component unless that misses detail, even if f is smoother still.

    With it comes a process that is as rough as the rows allow.
    """
    if not is_rough:
        rough = _with_roughness(fitter, plain := fitter.fit([starts.smooth.process], ROUGHLY))
        if rough.log_evidence < plain.log_evidence:
            return _with_any_trend(fitter, plain, starts), rough.process
    return (found := fitter.fit([starts.whole], _COARSELY)), found.process


def _on_many(series: Sample, starts: Starts, *, may_pool: bool) -> tuple[Fitter, Candidate]:
    """The stationary process of many rows. They are pooled again if its rival needs it."""
    is_rough = starts.chosen is not starts.smooth and (
        _with_roughness(starts.fitter, starts.smooth).log_evidence
        > starts.smooth.log_evidence + _DECISIVE
    )
    pooling = coarsest_pooling(series, starts.chosen.process) if may_pool else None
    while True:
        fitter = _fitter_under(starts.chosen.process, pooling.of(series) if pooling else series)
        found, rival = _and_its_rival(fitter, starts, is_rough=is_rough)
        finer = pooling and coarsest_pooling(series, rival)
        if not pooling or (finer and finer.cells <= pooling.cells):
            return fitter, found
        pooling = finer


def _sheared(process: Process) -> Process:
    if process.frame.sphere or (axes := process.frame.axes) > _MOST_SHEARED:
        return process
    size = 2 + shape_count(axes, sheared=True)
    own = {name: process.parts[name] for name in SMOOTHNESS}
    return process.with_parts(**{k: np.pad(v, (0, size - len(v))) for k, v in own.items()})


def _without_idle_roughness(fitter: Fitter, whole: Candidate) -> Candidate:
    """Over many columns a rough component can pass for noise, and would widen f's intervals."""
    parts = dict(whole.process.parts)
    parts["noise"] = np.logaddexp(parts["noise"], parts.pop("rough")[0] - 1)
    start, errors = (
        replace(whole.process, parts=parts),
        whole.determined()[whole.process.places["rough"]],
    )
    if errors[0] > _SURE:
        return whole
    simpler = fitter.fit([start], _ON_THE_WAY)
    return whole if whole.log_evidence > simpler.log_evidence + CLEAR else simpler


def _beyond_a_plane(series: Sample, starts: Starts, waves: list[Wave]) -> tuple[Fitter, Candidate]:
    """Three components, a trend and any seasons, unless a start is as good.

    Neighbours depend on the lengthscales, so they are chosen again as those are learned.
    """
    fitter = _fitter_under(starts.smooth.process, series, _BLOCKS_ON_THE_WAY)
    plain = fitter.fit([starts.smooth.process], _ON_THE_WAY)
    smooth = plain.process.parts["smooth"]
    apart = {k: smooth + np.pad(change, (0, len(smooth) - 2)) for k, change in _APART.items()}
    process = plain.process.with_parts(trend=np.log([0.1]), **apart)
    leverage = left_out_of_blocks(plain.process, fitter.sample, fitter.blocks)[1].mean()
    times = 1 if leverage > _NOISY else _LARGER
    for _ in range(_ROUNDS):
        fitter = fitter.under(process, _BLOCKS_ON_THE_WAY, times)
        whole = fitter.fit([process], _ON_THE_WAY)
        process = _sheared(whole.process)
    whole = _without_idle_roughness(fitter, whole)
    whole = with_seasons(fitter, whole, whole.process, waves)
    rivals = [plain] + [starts.chosen] * (starts.chosen is not starts.smooth)
    rivals = [fitter.fit([one.process], _ON_THE_WAY, one.spreads) for one in rivals]
    rivals = [one for one in rivals if one.log_evidence > whole.log_evidence - _DECISIVE]
    fitter = fitter.under(whole.process, int(_MORE_BLOCKS * _block_count(series)), times)
    whole, *rivals = (fitter.fit([one.process], _COARSELY, one.spreads) for one in (whole, *rivals))
    return fitter, max([whole, *rivals], key=lambda one: one.log_evidence - _DEAR * (one is whole))


def refined(series: Sample, starts: Starts) -> tuple[Fitter, Candidate]:
    """A stationary process at its mode, with any seasons that the evidence asks for."""
    chosen, whole, has_blocks = starts.chosen, starts.whole, len(series.y) > EXACT_ROWS
    waves = strong_waves(series, chosen.process.frame)
    if has_blocks and chosen.process.frame.axes > 2:
        return _beyond_a_plane(series, starts, waves)
    if len(series.y) > MANY_ROWS or (has_blocks and coarsest_pooling(series, chosen.process)):
        fitter, found = _on_many(series, starts, may_pool=not waves)
    else:
        fitter = _fitter_under(chosen.process, series)
        found = fitter.fit([chosen.process], _TOLERANCE, chosen.spreads)
    return fitter, with_seasons(
        fitter, found, whole if whole.frame.axes == 1 else found.process, waves
    )
