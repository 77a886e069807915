"""Learning the default model's process: which parts it has, and their hyperparameters.

Each part must earn its place by the evidence, so plain data gets one smooth component and noise.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from jbayes._auto.candidates import Candidate, Fitter
from jbayes._auto.hyperpriors import NEARLY_LINEAR, usual_length
from jbayes._auto.seasons import strong_waves, with_seasons
from jbayes._auto.thinning import coarsest_pooling, thinned
from jbayes._runtime.trees import replace
from jbayes._solvers.process.blocks import Blocks
from jbayes._solvers.process.evidence import Sample
from jbayes.prior._components import metric_root, shape_count
from jbayes.prior._process import LEAST_NOISE, Process

# Up to this many rows, searches end on the exact evidence.
EXACT_ROWS = 500
# Up to this many, they start on it too.
_FEW_ROWS = 200
# With more, they start on at most this many blocks.
_BLOCKS_FOR_STARTS = 24
# They end on one block for this many rows, within these limits.
_ROWS_FOR_A_BLOCK, _BLOCKS = 160, (192, 640)
# Beyond this many rows, a plane has a broad component, and the starts see too few to choose.
_MANY_ROWS = 2048
# Over more than two columns, they start on the exact evidence of at most this many rows.
_SAMPLED_ROWS = 320
# The gain in log posterior that is not worth a step: among starts, at last, and on many rows.
_ROUGHLY, _TOLERANCE, _COARSELY = 0.3, 0.1, 0.5
# An error for each site, or a trend on many rows, is kept if it gains this much log evidence.
_CLEAR = 1.0
# On many rows, so is roughness if it gains this much: on all, or on the starts.
_FOR_ROUGH, _DECISIVE = 0.0, 15.0
# With fewer sites than this, the evidence cannot rule a component out.
_FEWEST_TO_CHOOSE = 100
# Nor can so few tell the lengthscales of a rough component over more columns than this.
_MOST_ROUGH_COLUMNS = 3


def _fitter(sample: Sample, blocks: Blocks) -> Fitter:
    # The range of a uniform variable that has the rows' greatest distance from their centre.
    extent = 2 * np.sqrt((sample.rows.points.place**2).mean(axis=1).max())
    return Fitter(sample, blocks, float(extent))


def _blocks_for_starts(points: np.ndarray) -> Blocks:
    """Over many columns, rows have no true neighbours until their lengthscales are known."""
    if len(points) > _FEW_ROWS and points.shape[1] <= 2:
        return Blocks.among(points, _BLOCKS_FOR_STARTS)
    return Blocks.whole(np.random.default_rng(0).permutation(len(points))[:_SAMPLED_ROWS])


def _blocks_under(process: Process, points: np.ndarray, most: int) -> Blocks:
    """All the rows: as one block, or with their neighbours under the smooth component's metric."""
    if len(points) <= EXACT_ROWS:
        return Blocks.whole(np.arange(len(points)))
    scaled = points @ metric_root(process.parts["smooth"][1:], points.shape[1])
    return Blocks.among(scaled / scaled.std(), most)


def _component(variance: float, length: float, columns: int) -> np.ndarray:
    return np.r_[np.log([variance, length]), np.zeros(shape_count(columns))]


def _errors(sample: Sample, variance: float) -> dict[str, np.ndarray]:
    """Starts for the noise, for any error that a site's rows share, and for the other terms."""
    rows, others = sample.rows, {name: np.log([0.1]) for name in sample.ridges}
    has_pairs = len(np.unique(rows.sites)) < len(rows.sites) or rows.scatter.any()
    if not (has_pairs or (rows.counts > 1).any()):
        return others | {"noise": np.log([variance])}
    own = variance / 2 if has_pairs else LEAST_NOISE / 100
    return others | {"noise": np.log([own]), "site": np.log([variance / 2])}


def _smooth_only(fitter: Fitter, blank: Process) -> Candidate:
    """One smooth component, from a long lengthscale and from one near the spacing of the sites."""
    rows, columns = fitter.sample.rows, len(blank.centre)
    sites = np.asarray(rows.points.place)[np.unique(rows.sites, return_index=True)[1]]
    spacing = np.median(KDTree(sites).query(sites[:: 1 + len(sites) // EXACT_ROWS], 2)[0][:, 1])
    starts = (usual_length(fitter.extent, columns), 0.2), (4 * spacing, 0.02)
    each = (
        {"smooth": _component(0.8, length, columns)} | _errors(fitter.sample, noise)
        for length, noise in starts
    )
    return fitter.fit([replace(blank, parts=parts) for parts in each], _ROUGHLY)


def _all_components(fitter: Fitter, smooth: Candidate) -> Candidate:
    """The same with a trend and a rough component, which starts faint and starts strong."""
    parts, columns = smooth.process.parts, len(smooth.process.centre)
    variance, length = np.exp(parts["smooth"][:2])
    noise = sum(math.exp(parts[name][0]) for name in ("noise", "site") if name in parts)
    wide = {"trend": np.log([0.1])}
    if columns == 1 or (columns == 2 and len(fitter.sample.y) > _MANY_ROWS):
        wide["broad"] = _component(0.1, fitter.extent * (2 if columns == 1 else 0.5), columns)
    faint = smooth.process.with_parts(rough=_component(noise, 2 * length, columns), **wide)
    strong = smooth.process.with_parts(
        rough=_component(variance, 2 * length, columns),
        smooth=_component(variance / 4, 2 * length, columns),
        **wide,
    )
    return fitter.fit([faint, strong], _ROUGHLY)


def _for_tables(fitter: Fitter, smooth: Candidate) -> list[Candidate]:
    """For many columns: a trend with one smooth component, with two, and with faint ones."""
    columns = len(smooth.process.centre)
    faint = _component(0.05, usual_length(fitter.extent, columns), columns)
    errors = _errors(fitter.sample, 0.3).items()
    linear = smooth.process.with_parts(trend=np.log([0.5]), smooth=faint, rough=faint)
    linear = linear.with_parts(**{name: start for name, start in errors if name in linear.parts})
    return [
        fitter.fit([smooth.process.with_parts(trend=np.log([0.1]))], _ROUGHLY),
        fitter.fit([smooth.process.with_parts(trend=np.log([0.1]), broad=faint)], _ROUGHLY),
        fitter.fit([linear], _ROUGHLY, NEARLY_LINEAR),
    ]


def _without_site(fitter: Fitter, found: Candidate) -> Candidate:
    """The candidate with no error shared at a site, unless the evidence clearly asks for one."""
    parts = dict(found.process.parts)
    if "site" not in parts or parts["site"][0] > parts["noise"][0] + 2:
        return found
    parts["noise"] = np.logaddexp(parts["noise"], parts.pop("site"))
    simpler = fitter.fit([replace(found.process, parts=parts)], _ROUGHLY)
    return found if found.log_evidence > simpler.log_evidence + _CLEAR else simpler


class Starts(NamedTuple):
    """Stationary processes near their modes."""

    chosen: Candidate  # the one that the evidence prefers
    smooth: Candidate  # the one with a single, smooth component
    whole: Process  # on a line or in a plane, the one with every component
    fitter: Fitter


def stationary(sample: Sample, blank: Process) -> Starts:
    """The best processes that have no fields and no season. `blank` gives their frame."""
    fitter = _fitter(sample, _blocks_for_starts(np.asarray(sample.rows.points.place)))
    smooth = _without_site(fitter, _smooth_only(fitter, blank))
    can_choose = len(np.unique(sample.rows.sites)) >= _FEWEST_TO_CHOOSE
    columns, found = len(blank.centre), [smooth] * can_choose
    if can_choose or columns <= _MOST_ROUGH_COLUMNS:
        found.append(_all_components(fitter, smooth))
    found += _for_tables(fitter, smooth) if columns > 2 else []
    return Starts(max(found, key=lambda one: one.log_evidence), smooth, found[-1].process, fitter)


def one_smooth(sample: Sample, blank: Process) -> Candidate:
    """The best process that is one smooth component, with its errors."""
    points = np.asarray(sample.rows.points.place)
    fitter = _fitter(sample, _blocks_for_starts(points))
    start = _without_site(fitter, _smooth_only(fitter, blank)).process
    return _fitter_under(start, sample).fit([start], _TOLERANCE)


def _fitter_under(process: Process, whole: Sample) -> Fitter:
    most, sample = int(np.clip(len(whole.y) // _ROWS_FOR_A_BLOCK, *_BLOCKS)), thinned(whole)
    return _fitter(sample, _blocks_under(process, np.asarray(sample.rows.points.place), most))


def _with_roughness(fitter: Fitter, plain: Candidate) -> Candidate:
    """One smooth component and a rough one, which starts faint."""
    parts = plain.process.parts
    start = plain.process.with_parts(rough=np.r_[parts["noise"] - np.log(10), parts["smooth"][1:]])
    return fitter.fit([start], _ROUGHLY)


def _with_any_trend(fitter: Fitter, plain: Candidate, starts: Starts) -> Candidate:
    """One smooth component; on a line, with a trend if that is clearly better."""
    if len(plain.process.centre) > 1:
        return plain
    faint = np.r_[plain.process.parts["smooth"][0] - 4, starts.whole.parts["smooth"][1:]]
    trends = [
        plain.process.with_parts(trend=np.zeros(1), smooth=s)
        for s in (faint, plain.process.parts["smooth"])
    ]
    sloped = fitter.fit(trends, _ROUGHLY)
    return sloped if sloped.log_evidence > plain.log_evidence + _CLEAR else plain


def _and_its_rival(fitter: Fitter, starts: Starts, *, is_rough: bool) -> tuple[Candidate, Process]:
    """One smooth component unless that misses detail, even if f is smoother still.

    With it comes a process that is as rough as the rows allow.
    """
    if not is_rough:
        rough = _with_roughness(fitter, plain := fitter.fit([starts.smooth.process], _ROUGHLY))
        if rough.log_evidence < plain.log_evidence + _FOR_ROUGH:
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


def refined(series: Sample, starts: Starts) -> tuple[Fitter, Candidate]:
    """A stationary process at its mode, with any seasons that the evidence asks for."""
    waves, chosen = strong_waves(series), starts.chosen
    if len(series.y) > _MANY_ROWS or (
        len(series.y) > EXACT_ROWS and coarsest_pooling(series, chosen.process)
    ):
        fitter, found = _on_many(series, starts, may_pool=not waves)
    else:
        fitter = _fitter_under(chosen.process, series)
        found = fitter.fit([chosen.process], _TOLERANCE, chosen.spreads)
    return fitter, with_seasons(fitter, found, starts.whole, waves)
