"""Whether the amplitude of the process, or the noise, varies from place to place."""

import itertools

import numpy as np

from jbayes._auto.candidates import Candidate, Fitter
from jbayes._auto.hyperpriors import hyperprior
from jbayes._runtime.trees import replace
from jbayes._solvers.process.evidence import left_out_of_blocks
from jbayes.prior._bumps import Bumps
from jbayes.prior._process import Process

FIELDS = ("amplitude", "noise_field")
# The standard deviations of a log field that are weighed against each other, and against none.
_SPREADS = (0.0, 0.15, 0.3, 0.6, 1.2)
# Bumps cannot cover more columns than this.
_MOST_COLUMNS = 3
# The finest layer of bumps has at least this many sites for each bump.
_SITES_FOR_A_BUMP = 4
# It has at most this many bumps.
_MOST_BUMPS = 64
# A known amplitude needs f to have this many degrees of freedom for each bump.
_DF_FOR_A_BUMP = 8
# The coarsest layer has this many, and each of the others this many times the one before.
_GROWTH = 4
# The spreads are estimated again at most this many times.
_ROUNDS = 2
# Noise with less than this share of the variance of y gets no field.
_NO_NOISE = 1e-7
# They may move the mean by this many of its standard errors; by more if the evidence is decisive.
_BIAS, _BIAS_IF_DECISIVE, _DECISIVE = 1.25, 3.0, 100.0
# y piles up if over this share of the distinct rows have one value.
_PILE = 0.2
# Fields are kept if they gain this much log evidence.
_CLEAR = 1.5
# The gain in log posterior that is not worth another step.
_TOLERANCE = 0.3
# Both are at least this much for each row, since less would change no prediction that matters.
_FOR_A_ROW = 0.0008
# A known amplitude must gain this many times that, since it also sets the variance in gaps.
_FOR_AMPLITUDE = 12


def _bumps(fitter: Fitter, process: Process) -> Bumps | None:
    sites = np.asarray(fitter.sample.rows.points.place)[
        np.unique(fitter.sample.rows.sites, return_index=True)[1]
    ]
    if process.frame.coordinates.width > _MOST_COLUMNS:
        return None
    most = min(len(sites) // _SITES_FOR_A_BUMP, _MOST_BUMPS)
    counts = list(itertools.takewhile(most.__ge__, (_GROWTH**k for k in itertools.count(1))))
    return Bumps.among(sites, counts) if counts else None


def _first_spreads(
    fitter: Fitter, plain: Candidate, bumps: Bumps, may_scale: bool
) -> dict[str, float]:
    """The spreads that the slope and curvature of the evidence favour, at level fields."""
    level = replace(
        plain.process.with_parts(**dict.fromkeys(FIELDS, np.zeros(bumps.size))), bumps=bumps
    )
    prior = hyperprior(level, fitter.extent, plain.spreads | dict.fromkeys(FIELDS, 1.0))
    _, gradient, information, _ = fitter.seen_by(level).log_posterior(level, prior)

    def log_evidence(spreads: tuple[float, ...]) -> float:
        units = np.ones(len(gradient))
        for name, spread in zip(FIELDS, spreads, strict=True):
            units[level.places[name]] = spread
        precision = information * np.outer(units, units) + np.diag(1 - units**2)
        gain = (slope := gradient * units) @ np.linalg.solve(precision, slope)
        return 0.5 * (gain - np.linalg.slogdet(precision)[1]) - 0.5 * _CLEAR * np.count_nonzero(
            spreads
        )

    is_noisy = level.noise(fitter.seen_by(level).sample.rows.points).max() > _NO_NOISE
    choices = (_SPREADS if is_open else [0.0] for is_open in (may_scale, is_noisy))
    best = max(itertools.product(*choices), key=log_evidence)
    return {name: spread for name, spread in zip(FIELDS, best, strict=True) if spread}


def _next_spread(candidate: Candidate, name: str) -> float:
    """MacKay's update, within the range that is considered."""
    weights = candidate.process.parts[name]
    count = candidate.determined()[candidate.process.places[name]].sum()
    spread = np.sqrt(weights @ weights / max(count, 0.5))
    return float(np.clip(spread, _SPREADS[1] / 2, 1.25 * _SPREADS[-1]))


def _keeps_the_mean(fitter: Fitter, found: Candidate, gain: float) -> bool:
    """Whether the leave-one-out residuals average to zero, within their standard error.

    Fields give little weight to the long tail of skewed noise, and so can bias the mean.
    """
    sample = fitter.seen_by(found.process).sample
    residuals, _ = left_out_of_blocks(found.process, sample, fitter.blocks)
    residuals = residuals[sample.rows.known[fitter.blocks.rows[fitter.blocks.is_target]] < 1]
    allowed = _BIAS_IF_DECISIVE if gain > _DECISIVE else _BIAS
    return abs(residuals.mean()) <= allowed * residuals.std() / np.sqrt(len(residuals))


def _varies_within_bumps(fitter: Fitter, plain: Candidate, bumps: Bumps) -> bool:
    """If f does not, a field that multiplies it only acts as further functions for the mean."""
    _, leverages = left_out_of_blocks(plain.process, fitter.sample, fitter.blocks)
    return leverages.sum() > _DF_FOR_A_BUMP * bumps.size


def _piles_up(y: np.ndarray) -> bool:
    """Whether many rows have one y, as zeros do. A field would call a run of those exact."""
    return np.unique(y, return_counts=True)[1].max() > max(_PILE * len(y), 3)


def with_fields(fitter: Fitter, plain: Candidate, y: np.ndarray, *, as_known: bool) -> Candidate:
    """The candidate with either field or both, if they are clearly better than neither.

    Fields that are taken `as_known` need more support, since no interval allows for their error.
    """
    # Beyond a plane, bumps are too few to say more of f's variation than a local scale does.
    is_coarse = as_known and plain.process.frame.axes > 2
    if (is_coarse and "rough" in plain.process.parts) or not (
        bumps := _bumps(fitter, plain.process)
    ):
        return plain
    may_scale = not as_known or (not is_coarse and _varies_within_bumps(fitter, plain, bumps))
    if not (spreads := _first_spreads(fitter, plain, bumps, may_scale)):
        return plain
    if _piles_up(y):
        return plain._replace(is_uneven=True)
    start = replace(
        plain.process.with_parts(**dict.fromkeys(spreads, np.zeros(bumps.size))), bumps=bumps
    )
    least = _FOR_A_ROW * fitter.blocks.is_target.sum()
    found = fitter.fit([start], tolerance := max(_TOLERANCE, least), plain.spreads | spreads)
    for _ in range(_ROUNDS):
        spreads = {name: _next_spread(found, name) for name in spreads}
        if all(0.8 < spreads[name] / found.spreads[name] < 1.26 for name in spreads):
            break
        found = fitter.fit([found.process], tolerance, plain.spreads | spreads)
    gain = found.log_evidence - plain.log_evidence
    least *= _FOR_AMPLITUDE if as_known and "amplitude" in spreads else 2
    if gain <= max(_CLEAR, least):
        return plain
    return (found if _keeps_the_mean(fitter, found, gain) else plain)._replace(is_uneven=True)
