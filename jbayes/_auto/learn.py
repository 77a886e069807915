"""Learning the default model's process: which parts it has, and their hyperparameters.

Each part must earn its place by the evidence, so plain data gets one smooth component and noise.
"""

import math

import numpy as np
from scipy.spatial import KDTree

from jbayes._auto.candidates import Candidate, Fitter
from jbayes._auto.fields import with_fields
from jbayes._auto.hyperpriors import usual_length
from jbayes._auto.seasons import with_season
from jbayes._runtime.trees import replace
from jbayes._solvers.process.blocks import Blocks
from jbayes._solvers.process.evidence import Sample
from jbayes.prior._components import shape_count
from jbayes.prior._process import LEAST_NOISE, Process

# Up to this many rows, searches end on the exact evidence.
_EXACT_ROWS = 500
# Up to this many, they start on it too.
_FEW_ROWS = 200
# The gain in log posterior that is not worth another step: among starts, and in the end.
_ROUGHLY, _TOLERANCE = 0.3, 0.05
# An error for each site is kept if it gains this much log evidence.
_CLEAR = 1.0
# With fewer sites than this, the evidence cannot rule a component out.
_FEWEST_TO_CHOOSE = 100


def fitter_for(sample: Sample, exact_rows: int) -> Fitter:
    """A fitter that uses the exact evidence if there are at most so many rows."""
    points = np.asarray(sample.rows.points.place)
    blocks = Blocks.whole(len(points)) if len(points) <= exact_rows else Blocks.among(points)
    # The range of a uniform variable that has the rows' greatest distance from their centre.
    extent = 2 * np.sqrt((points**2).mean(axis=1).max())
    return Fitter(sample, blocks, float(extent))


def _component(variance: float, length: float, columns: int) -> np.ndarray:
    return np.r_[np.log([variance, length]), np.zeros(shape_count(columns))]


def _errors(sample: Sample, variance: float) -> dict[str, np.ndarray]:
    """Starts for the noise, for any error that a site's rows share, and for the other terms."""
    rows, others = sample.rows, {name: np.log([0.1]) for name in sample.ridges}
    has_pairs = len(np.unique(rows.sites)) < len(rows.sites)
    if not (has_pairs or (rows.counts > 1).any()):
        return others | {"noise": np.log([variance])}
    own = variance / 2 if has_pairs else LEAST_NOISE / 100
    return others | {"noise": np.log([own]), "site": np.log([variance / 2])}


def _smooth_only(fitter: Fitter, blank: Process) -> Candidate:
    """One smooth component, from a long lengthscale and from one near the spacing of the sites."""
    sites, columns = np.unique(fitter.sample.rows.points.place, axis=0), len(blank.centre)
    spacing = np.median(KDTree(sites).query(sites, 2)[0][:, 1])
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
    wide |= {"broad": _component(0.1, 2 * fitter.extent, 1)} if columns == 1 else {}
    faint = smooth.with_parts(rough=_component(noise, 2 * length, columns), **wide)
    strong = smooth.with_parts(
        rough=_component(variance, 2 * length, columns),
        smooth=_component(variance / 4, 2 * length, columns),
        **wide,
    )
    return fitter.fit([faint, strong], _ROUGHLY)


def _without_site(fitter: Fitter, found: Candidate) -> Candidate:
    """The candidate with no error shared at a site, unless the evidence clearly asks for one."""
    parts = dict(found.process.parts)
    if "site" not in parts or parts["site"][0] > parts["noise"][0] + 2:
        return found
    parts["noise"] = np.logaddexp(parts["noise"], parts.pop("site"))
    simpler = fitter.fit([replace(found.process, parts=parts)], _ROUGHLY)
    return found if found.log_evidence > simpler.log_evidence + _CLEAR else simpler


def stationary(sample: Sample, blank: Process) -> Candidate:
    """The best process that has no fields and no season. `blank` gives its frame."""
    fitter = fitter_for(sample, _FEW_ROWS)
    smooth = _without_site(fitter, _smooth_only(fitter, blank))
    whole = _all_components(fitter, smooth)
    can_choose = len(np.unique(sample.rows.sites)) >= _FEWEST_TO_CHOOSE
    return smooth if can_choose and whole.log_evidence < smooth.log_evidence else whole


def refined(sample: Sample, first: Process) -> Candidate:
    """A stationary process at its mode, with a season and fields if the evidence asks for them."""
    fitter = fitter_for(sample, _EXACT_ROWS)
    found = fitter.fit([first], _TOLERANCE)
    return with_fields(fitter, with_season(fitter, found) if len(first.centre) == 1 else found)
