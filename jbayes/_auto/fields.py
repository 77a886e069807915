"""Whether the amplitude of the process, or the noise, varies from place to place."""

import itertools

import numpy as np

from jbayes._auto.candidates import Candidate, Fitter
from jbayes._auto.hyperpriors import hyperprior
from jbayes._runtime.trees import replace
from jbayes._solvers.process.evidence import left_out_of_blocks
from jbayes.prior._bumps import Bumps

FIELDS = ("amplitude", "noise_field")
# The standard deviations of a log field that are weighed against each other, and against none.
_SPREADS = (0.0, 0.15, 0.3, 0.6, 1.2)
# Bumps cannot cover more columns than this.
_MOST_COLUMNS = 3
# The finest layer of bumps has at least this many sites for each bump.
_SITES_FOR_A_BUMP = 4
# It has at most this many bumps.
_MOST_BUMPS = 64
# The coarsest layer has this many, and each of the others this many times the one before.
_GROWTH = 4
# The spreads are estimated again at most this many times.
_ROUNDS = 2
# Noise with less than this share of the variance of y gets no field.
_NO_NOISE = 1e-7
# They may move the mean by this many of its standard errors.
_BIAS = 1.25
# y piles up if over this share of the distinct rows have one value.
_PILE = 0.2
# Fields are kept if they gain this much log evidence.
_CLEAR = 1.5
# The gain in log posterior that is not worth another step.
_TOLERANCE = 0.3
# Both are at least this much for each row, since less would change no prediction that matters.
_FOR_A_ROW = 0.0008


def _bumps(fitter: Fitter) -> Bumps | None:
    sites = np.asarray(fitter.sample.rows.points.place)[
        np.unique(fitter.sample.rows.sites, return_index=True)[1]
    ]
    if sites.shape[1] > _MOST_COLUMNS:
        return None
    most = min(len(sites) // _SITES_FOR_A_BUMP, _MOST_BUMPS)
    counts = list(itertools.takewhile(most.__ge__, (_GROWTH**k for k in itertools.count(1))))
    return Bumps.among(sites, counts) if counts else None


def _first_spreads(fitter: Fitter, plain: Candidate, bumps: Bumps) -> dict[str, float]:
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
    best = max(itertools.product(_SPREADS, _SPREADS if is_noisy else [0.0]), key=log_evidence)
    return {name: spread for name, spread in zip(FIELDS, best, strict=True) if spread}


def _next_spread(candidate: Candidate, name: str) -> float:
    """MacKay's update, within the range that is considered."""
    weights = candidate.process.parts[name]
    count = candidate.determined()[candidate.process.places[name]].sum()
    spread = np.sqrt(weights @ weights / max(count, 0.5))
    return float(np.clip(spread, _SPREADS[1] / 2, 1.25 * _SPREADS[-1]))


def _keeps_the_mean(fitter: Fitter, found: Candidate) -> bool:
    """Whether the leave-one-out residuals average to zero, within their standard error.

    Fields give little weight to the long tail of skewed noise, and so can bias the mean.
    """
    sample = fitter.seen_by(found.process).sample
    residuals = left_out_of_blocks(found.process, sample, fitter.blocks)
    residuals = residuals[sample.rows.known[fitter.blocks.rows[fitter.blocks.is_target]] < 1]
    return abs(residuals.mean()) <= _BIAS * residuals.std() / np.sqrt(len(residuals))


def piles_up(y: np.ndarray) -> bool:
    """Whether many rows have one y, as zeros do. A field would call a run of those exact."""
    return np.unique(y, return_counts=True)[1].max() > max(_PILE * len(y), 3)


def with_fields(fitter: Fitter, plain: Candidate) -> Candidate:
    """The candidate with either field or both, if they are clearly better than neither."""
    if (bumps := _bumps(fitter)) is None or not (spreads := _first_spreads(fitter, plain, bumps)):
        return plain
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
    is_better = found.log_evidence > plain.log_evidence + max(_CLEAR, 2 * least)
    return found if is_better and _keeps_the_mean(fitter, found) else plain
