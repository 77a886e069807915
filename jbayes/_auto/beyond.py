"""Learning the default model's process from many rows over three axes or more."""

import numpy as np

from jbayes._auto.candidates import (
    COARSELY,
    DEAR,
    DECISIVE,
    Candidate,
    Fitter,
    block_count,
    fitter_under,
)
from jbayes._auto.seasons import Wave, with_seasons
from jbayes._auto.starts import CLEAR, Starts
from jbayes._data.order import numbered
from jbayes._runtime.trees import replace
from jbayes._solvers.process.evidence import Sample, left_out_of_blocks
from jbayes.prior._components import SMOOTHNESS, shape_count
from jbayes.prior._process import Process

# The gain in log posterior that is not worth a step while the neighbours are still being chosen.
_ON_THE_WAY = 1.5
# They are chosen this many times before the last, on this many blocks.
_ROUNDS, _BLOCKS_ON_THE_WAY = 2, 96
# The last search has this many times the blocks of one in a plane, since it has more to learn.
_MORE_BLOCKS = 1.5
# Where the mean leverage is below this, noise hides f from a few neighbours.
_NOISY = 0.3
# Blocks are then this many times as large.
_LARGER = 3
# Components start with these changes to the log variance and log lengthscale of a lone smooth one.
_APART = {"rough": (-1.5, 0.5), "smooth": (-1.5, -0.3), "broad": (-0.5, 1.0)}
# The same in a panel, with a further change to the log lengthscale along its time.
_IN_A_PANEL = {
    "rough": (-1.5, 0.5, 0.0),
    "smooth": (-1.5, -0.3, 0.0),
    "further": (-1.5, -0.3, 4.0),
    "broad": (-0.5, 2.0, -1.0),
}
# Rows are a panel if those that differ along one axis alone come in sets of this mean size.
_VISITS = 4
# A variance is sure if the rows remove this share of its prior variance, on the log scale.
_SURE = 0.99
# Over at most this many axes, components may be sheared and rows may be a panel.
_FEW_AXES = 4


def _time_of_panel(place: np.ndarray, process: Process) -> int | None:
    """The axis along which the same stations are seen most often, if they are seen often."""
    axes = range(len(process.frame.coordinates.plain) * (process.frame.axes <= _FEW_AXES))
    stations = [numbered(np.delete(place, k, axis=1).T).max() + 1 for k in axes]
    return int(np.argmin(stations)) if stations and _VISITS * min(stations) <= len(place) else None


def _every_component(plain: Process, place: np.ndarray) -> Process:
    """A start that parts one smooth component into several.

    In a panel, a further one can become each station's own level, and the broad one each day's.
    """
    smooth, time = plain.parts["smooth"], _time_of_panel(place, plain)
    changes, entries = (_APART, [0, 1]) if time is None else (_IN_A_PANEL, [0, 1, 2 + time])
    parts = {k: smooth + change @ np.eye(len(smooth))[entries] for k, change in changes.items()}
    return plain.with_parts(trend=np.log([0.1]), **parts)


def _sheared(process: Process) -> Process:
    """The process with components that may lean, as a pattern that drifts with time does."""
    if process.frame.sphere or (axes := process.frame.axes) > _FEW_AXES:
        return process
    size = 2 + shape_count(axes, sheared=True)
    own = {k: v for k, v in process.parts.items() if k in SMOOTHNESS}
    return process.with_parts(**{k: np.pad(v, (0, size - len(v))) for k, v in own.items()})


def _without_idle_roughness(fitter: Fitter, whole: Candidate) -> Candidate:
    """Over many columns a rough component can pass for noise, and would widen f's intervals.

    It must beat its absence, and then a smooth component in its place.
    """
    if whole.determined()[whole.process.places["rough"]][0] > _SURE:
        return whole
    parts = dict(whole.process.parts)
    rough = parts.pop("rough")
    parts["noise"] = np.logaddexp(parts["noise"], rough[0] - 1)
    smooth = {"further": rough - np.eye(len(rough))[1]}
    for rival in [parts] if "further" in parts else [parts, parts | smooth]:
        found = fitter.fit([replace(whole.process, parts=rival)], _ON_THE_WAY)
        if found.log_evidence + CLEAR >= whole.log_evidence:
            return found
    return whole


def beyond_a_plane(series: Sample, starts: Starts, waves: list[Wave]) -> tuple[Fitter, Candidate]:
    """Every component, a trend and any seasons, unless a start is as good.

    Neighbours depend on the lengthscales, so they are chosen again as those are learned.
    """
    fitter = fitter_under(starts.smooth.process, series, _BLOCKS_ON_THE_WAY)
    plain = fitter.fit([starts.smooth.process], _ON_THE_WAY)
    process = _every_component(plain.process, np.asarray(fitter.sample.rows.points.place))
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
    rivals = [one for one in rivals if one.log_evidence > whole.log_evidence - DECISIVE]
    fitter = fitter.under(whole.process, int(_MORE_BLOCKS * block_count(series)), times)
    whole, *rivals = (fitter.fit([one.process], COARSELY, one.spreads) for one in (whole, *rivals))
    return fitter, max([whole, *rivals], key=lambda one: one.log_evidence - DEAR * (one is whole))
