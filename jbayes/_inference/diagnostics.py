"""Rank-normalised R-hat and effective sample sizes, after Vehtari et al. (2021).

Draws have shape (chain, draw, ...), and each result has the shape of one draw.
"""

import functools
from collections.abc import Callable

import numpy as np
from scipy import special

from jbayes._runtime.padding import power_above
from jbayes._runtime.trees import Array

# The most draws to transform at once.
_BLOCK = 1 << 20
# Above this R-hat the chains disagree.
_WORST_R_HAT = 1.01
# With a smaller effective sample size than this, the diagnostics themselves are unreliable.
_LEAST_ESS_PER_CHAIN = 100
# With fewer draws in a chain than this, even independent ones can fail the checks.
ENOUGH_DRAWS = 500


@functools.lru_cache(maxsize=4)
def _scores(count: int) -> np.ndarray:
    """The normal score of each rank 1, 1½, 2 … count."""
    return special.ndtri((np.arange(1, count + 0.25, 0.5) - 0.375) / (count + 0.25))


def _normalise(series: np.ndarray) -> np.ndarray:
    """Each of (series, chain, draw) replaced by normal scores. Ties share their mean rank."""
    flat = series.reshape(len(series), -1)
    order, place = np.argsort(flat, axis=1), np.arange(flat.shape[1])
    rises = np.diff(np.take_along_axis(flat, order, axis=1), axis=1) != 0
    edge = np.ones((len(flat), 1), dtype=bool)
    first = np.maximum.accumulate(np.hstack([edge, rises]) * place, axis=1)
    from_end = np.maximum.accumulate(np.hstack([edge, rises[:, ::-1]]) * place, axis=1)
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, _scores(len(place))[first + place[-1] - from_end[:, ::-1]], 1)
    return scores.reshape(series.shape)


def _variances(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance within chains, and the estimate that includes that between them."""
    within = series.var(axis=2, ddof=1).mean(axis=1)
    return within, within * (1 - 1 / series.shape[2]) + series.mean(axis=2).var(axis=1, ddof=1)


def _r_hat(series: np.ndarray) -> np.ndarray:
    within, total = _variances(series)
    return np.where(total > 0, np.sqrt(total / within), 1)


def _ess(series: np.ndarray) -> np.ndarray:
    """Autocorrelations summed by Geyer's initial monotone sequence."""
    (within, total), length = _variances(series), series.shape[2]
    size, count = power_above(2 * length), series[0].size
    spectrum = np.fft.rfft(series - series.mean(axis=2, keepdims=True), size)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = np.fft.irfft(power, size)[:, : length - length % 2] / length
    correlation = 1 - (within[:, None] - covariance) / total[:, None]
    correlation[:, 0] = 1
    pairs = np.minimum.accumulate(correlation[:, ::2] + correlation[:, 1::2], axis=1)
    time = np.maximum(2 * np.maximum(pairs, 0).sum(axis=1) - 1, 1 / np.log10(count))
    return np.where(total > 0, count / time, count)


def _over_series(statistic: Callable[[np.ndarray], np.ndarray], draws: np.ndarray) -> np.ndarray:
    """A statistic of each scalar series, with every chain split in two."""
    chains, half = len(draws), draws.shape[1] // 2
    if half < 2:
        return np.full(draws.shape[2:], np.nan)
    flat = np.asarray(draws)[:, -2 * half :].reshape(2 * chains, half, -1)
    step, found = max(_BLOCK // (2 * chains * half), 1), np.empty(flat.shape[2])
    with np.errstate(all="ignore"):
        for start in range(0, len(found), step):
            series = np.ascontiguousarray(flat[..., start : start + step].transpose(2, 0, 1))
            found[start : start + step] = statistic(series)
    return found.reshape(draws.shape[2:])


def r_hat(draws: np.ndarray) -> np.ndarray:
    """How far the chains disagree, in location or in spread. Below 1.01 is good."""

    def worse(series: np.ndarray) -> np.ndarray:
        folded = abs(series - np.median(series, axis=(1, 2), keepdims=True))
        return np.maximum(_r_hat(_normalise(series)), _r_hat(_normalise(folded)))

    return _over_series(worse, draws)


def bulk_ess(draws: np.ndarray) -> np.ndarray:
    """How many independent draws would fix the centre of the distribution as well."""
    return _over_series(lambda series: _ess(_normalise(series)), draws)


def tail_ess(draws: np.ndarray) -> np.ndarray:
    """How many independent draws would fix the 5% and 95% quantiles as well."""

    def lesser(series: np.ndarray) -> np.ndarray:
        ends = np.quantile(series, [0.05, 0.95], axis=(1, 2), keepdims=True)
        return np.minimum(*(_ess((series <= end).astype(float)) for end in ends))

    return _over_series(lesser, draws)


def faults(points: Array, diverging: Array) -> str | None:
    """What is wrong with a run, if anything, in plain words.

    Only the hyperparameters need checking, as everything else is drawn exactly, given them.
    """
    points = np.asarray(points)
    found, worst, ess = [], r_hat(points).max(), bulk_ess(points).min()
    if diverging.any():
        found.append(
            f"{diverging.sum()} of {diverging.size} draws diverged even with the smallest steps, "
            "so part of the posterior may be missed; give tighter or smoother hyperpriors"
        )
    if worst > _WORST_R_HAT:
        found.append(f"the chains disagree (R-hat is {worst:.3f}); ask for more draws")
    if not ess >= _LEAST_ESS_PER_CHAIN * len(points):
        worth = f"only {ess:.0f} independent ones" if ess > 0 else "too little to measure"
        found.append(f"the draws are worth {worth}; ask for more draws")
    return f"These draws are not reliable: {'. Also, '.join(found)}." if found else None
