"""Processes near their modes, from a small sample, for the search on all the rows to start from."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from jbayes._auto.candidates import Candidate, Fitter
from jbayes._auto.hyperpriors import NEARLY_LINEAR, usual_length
from jbayes._runtime.trees import replace
from jbayes._solvers.process.blocks import Blocks
from jbayes._solvers.process.evidence import Sample
from jbayes.prior._components import shape_count
from jbayes.prior._frame import Frame
from jbayes.prior._process import LEAST_NOISE, Process

# Up to this many rows, searches start on the exact evidence.
_FEW_ROWS = 200
# With more, they start on at most this many blocks.
_BLOCKS = 24
# Beyond a plane they start on the exact evidence of a sample of at most this many rows.
_SAMPLED_ROWS = 320
# Beyond this many rows, a plane has a broad component, and the starts see too few to choose.
MANY_ROWS = 2048
# The gain in log posterior that is not worth a step among the starts.
ROUGHLY = 0.3
# An error for each site, or a trend on many rows, is kept if it gains this much log evidence.
CLEAR = 1.0
# With fewer sites than this, the evidence cannot rule a component out.
_FEWEST_TO_CHOOSE = 100
# Nor can so few tell the lengthscales of a rough component over more axes than this.
_MOST_ROUGH_AXES = 3
# The spacing of the sites is measured at about this many.
_PROBES = 500


def _blocks_for_starts(points: np.ndarray) -> Blocks:
    """Over many columns, rows have no true neighbours until their lengthscales are known."""
    if len(points) > _FEW_ROWS and points.shape[1] <= 2:
        return Blocks.among(points, _BLOCKS)
    return Blocks.whole(np.random.default_rng(0).permutation(len(points))[:_SAMPLED_ROWS])


def _component(variance: float, length: float, frame: Frame) -> np.ndarray:
    shape = np.zeros(shape_count(frame.axes, sphere=bool(frame.sphere)))
    return np.r_[np.log([variance, length]), shape]


def _errors(sample: Sample, variance: float) -> dict[str, np.ndarray]:
    """Starts for the noise, for any error that a site's rows share, and for the other terms."""
    rows, others = sample.rows, {name: np.log([0.1]) for name in sample.ridges}
    has_pairs = len(np.unique(rows.sites)) < len(rows.sites) or rows.scatter.any()
    if not (has_pairs or (rows.counts > 1).any()):
        return others | {"noise": np.log([variance])}
    own = variance / 2 if has_pairs else LEAST_NOISE / 100
    return others | {"noise": np.log([own]), "site": np.log([variance / 2])}


def _smooth_only(fitter: Fitter, blank: Process, **others: np.ndarray) -> Candidate:
    """One smooth component, from a long lengthscale and from one near the spacing of the sites."""
    rows, axes = fitter.sample.rows, blank.frame.axes
    sites = np.asarray(rows.points.place)[np.unique(rows.sites, return_index=True)[1]]
    spacing = np.median(KDTree(sites).query(sites[:: 1 + len(sites) // _PROBES], 2)[0][:, 1])
    starts = (usual_length(fitter.extent, axes), 0.2), (4 * spacing, 0.02)
    each = (
        {"smooth": _component(0.8, length, blank.frame)} | _errors(fitter.sample, noise)
        for length, noise in starts
    )
    return fitter.fit([replace(blank, parts=parts | others) for parts in each], ROUGHLY)


def _all_components(fitter: Fitter, smooth: Candidate) -> Candidate:
    """The same with a trend and a rough component, which starts faint and starts strong."""
    parts, frame = smooth.process.parts, smooth.process.frame
    axes = frame.axes
    variance, length = np.exp(parts["smooth"][:2])
    noise = sum(math.exp(parts[name][0]) for name in ("noise", "site") if name in parts)
    wide = {"trend": np.log([0.1])}
    if axes == 1 or (axes == 2 and len(fitter.sample.y) > MANY_ROWS):
        wide["broad"] = _component(0.1, fitter.extent * (2 if axes == 1 else 0.5), frame)
    faint = smooth.process.with_parts(rough=_component(noise, 2 * length, frame), **wide)
    strong = smooth.process.with_parts(
        rough=_component(variance, 2 * length, frame),
        smooth=_component(variance / 4, 2 * length, frame),
        **wide,
    )
    return fitter.fit([faint, strong], ROUGHLY)


def _for_tables(fitter: Fitter, smooth: Candidate) -> list[Candidate]:
    """For many columns: a trend with one smooth component, with two, and with faint ones."""
    frame = smooth.process.frame
    faint = _component(0.05, usual_length(fitter.extent, frame.axes), frame)
    errors = _errors(fitter.sample, 0.3).items()
    linear = smooth.process.with_parts(trend=np.log([0.5]), smooth=faint, rough=faint)
    linear = linear.with_parts(**{name: start for name, start in errors if name in linear.parts})
    return [
        fitter.fit([smooth.process.with_parts(trend=np.log([0.1]))], ROUGHLY),
        fitter.fit([smooth.process.with_parts(trend=np.log([0.1]), broad=faint)], ROUGHLY),
        fitter.fit([linear], ROUGHLY, NEARLY_LINEAR),
    ]


def _without_site(fitter: Fitter, found: Candidate) -> Candidate:
    """The candidate with no error shared at a site, unless the evidence clearly asks for one."""
    parts = dict(found.process.parts)
    if "site" not in parts or parts["site"][0] > parts["noise"][0] + 2:
        return found
    parts["noise"] = np.logaddexp(parts["noise"], parts.pop("site"))
    simpler = fitter.fit([replace(found.process, parts=parts)], ROUGHLY)
    return found if found.log_evidence > simpler.log_evidence + CLEAR else simpler


class Starts(NamedTuple):
    """Stationary processes near their modes."""

    chosen: Candidate  # the one that the evidence prefers
    smooth: Candidate  # the one with a single, smooth component
    whole: Process  # on a line or in a plane, the one with every component
    fitter: Fitter


def smooth_start(sample: Sample, blank: Process) -> Starts:
    """The best process that has one smooth component. `blank` gives its frame."""
    fitter = Fitter.of(sample, _blocks_for_starts(np.asarray(sample.rows.points.place)))
    smooth = _without_site(fitter, _smooth_only(fitter, blank))
    return Starts(smooth, smooth, smooth.process, fitter)


def smooth_with_trend(sample: Sample, blank: Process) -> Candidate:
    """The best process that is a trend and one smooth component, by the exact evidence."""
    fitter = Fitter.of(sample, Blocks.whole(np.arange(len(sample.y))))
    return _smooth_only(fitter, blank, trend=np.log([0.1]))


def stationary(sample: Sample, blank: Process) -> Starts:
    """The best processes that have no fields and no season."""
    _, smooth, _, fitter = only_smooth = smooth_start(sample, blank)
    if blank.frame.axes > 2 and len(sample.y) > MANY_ROWS:
        return only_smooth  # since so sparse a sample shows none of the finer components
    can_choose = len(np.unique(sample.rows.sites)) >= _FEWEST_TO_CHOOSE
    axes, found = blank.frame.axes, [smooth] * can_choose
    if can_choose or axes <= _MOST_ROUGH_AXES:
        found.append(_all_components(fitter, smooth))
    found += _for_tables(fitter, smooth) if axes > 2 else []
    return Starts(max(found, key=lambda one: one.log_evidence), smooth, found[-1].process, fitter)
