"""Tails of a score under permutation, by Skovgaard's double saddlepoint approximation.

Each person has a value a and draws a category, which has a value b. The score is Σ ab, given how
many fall in each category. For cases and controls the categories are those two, drawn with each
person's own risk. For a measurement they are bins of the residuals, drawn alike by all, which is a
permutation. People with nearly the same value and risk are merged, so the cost is free of n.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

# People are grouped into this many bins by their value in a term's column.
_VALUE_BINS = 24
# For a binary trait they are also grouped into this many by their fitted risk.
_RISK_BINS = 6
# A quantitative trait's residuals are grouped into this many.
_RESIDUAL_BINS = 16
# The most exponential tilts, and so points, along one tail.
_MOST_TILTS = 40
# The corrector steps taken at each tilt.
_CORRECTIONS = 2
# The points along a tail are about this many normal deviates apart.
_STRIDE = 0.5
# Past the largest score that a permutation can give, a tail stays level up to this multiple of it.
_MARGIN = 1.1


class Table(NamedTuple):
    """For each term: groups of like people, and the categories that they draw from."""

    people: np.ndarray  # (terms, groups)
    log_chance: np.ndarray  # (terms, groups, categories)
    product: np.ndarray  # (terms, groups, categories): ab

    def take(self, terms: np.ndarray) -> "Table":
        return Table(*(field[terms] for field in self))


def _bins(values: np.ndarray, count: int) -> np.ndarray:
    """Equal bins over the range of each row, which leave outliers in bins of their own."""
    low, span = values.min(axis=-1, keepdims=True), np.ptp(values, axis=-1, keepdims=True)
    return ((values - low) * ((count - 1) / np.maximum(span, 1e-9)) + 0.5).astype(int)


def _totals(groups: np.ndarray, *values: np.ndarray) -> list[np.ndarray]:
    """The size of each group in each row, then its sum of each of `values`. Empty ones go last."""
    terms, count = len(groups), groups.max() + 1
    flat = (groups + count * np.arange(terms)[:, None]).ravel()
    weights = [None, *(np.broadcast_to(value, groups.shape).ravel() for value in values)]
    sums = [np.bincount(flat, weight, terms * count).reshape(terms, count) for weight in weights]
    order = np.argsort(sums[0] == 0, axis=1, kind="stable")[:, : (sums[0] > 0).sum(axis=1).max()]
    return [np.take_along_axis(total, order, axis=1) for total in sums]


def binary_table(columns: np.ndarray, risk: np.ndarray) -> Table:
    """The table for people who are cases with probability `risk`."""
    risk = risk.clip(1e-12, 1 - 1e-12)
    weight, strata = risk * (1 - risk), _bins(special.logit(risk).clip(-8, 8), _RISK_BINS)
    groups = _bins(columns, _VALUE_BINS) * _RISK_BINS + strata
    people, cases, mass, moment = _totals(groups, risk, weight, columns * weight)
    chance = np.where(people > 0, cases / np.maximum(people, 1), 0.5)
    value = moment / np.where(people > 0, mass, 1)
    return Table(people, np.log(np.stack([1 - chance, chance], -1)), value[..., None] * [0, 1])


def quantitative_table(columns: np.ndarray, residual: np.ndarray) -> Table:
    """The table for a permutation of `residual`."""
    bins = _bins(np.arcsinh(residual / residual.std()), _RESIDUAL_BINS)
    (count,), (total,) = _totals(bins[None], residual)
    people, moment = _totals(_bins(columns, _VALUE_BINS), columns)
    product = (moment / np.maximum(people, 1))[..., None] * (total / count)
    return Table(people, np.broadcast_to(np.log(count / count.sum()), product.shape), product)


class _Tilted(NamedTuple):
    """Moments when category k is favoured by exp(shiftₖ + tilt × ab). One count is implied."""

    cumulant: np.ndarray
    counts: np.ndarray
    score: np.ndarray
    covariance: np.ndarray  # of the counts
    regression: np.ndarray  # of the score on the counts
    variance: np.ndarray  # of the score, given the counts


def _solve(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.linalg.solve(matrix, vector[..., None])[..., 0]


def _tilted(table: Table, shift: np.ndarray, tilt: np.ndarray) -> _Tilted:
    logits = table.log_chance + tilt[:, None, None] * table.product
    logits[..., 1:] += shift[:, None, :]
    top = logits.max(axis=2, keepdims=True)
    chance = np.exp(logits - top)
    total = chance.sum(axis=2, keepdims=True)
    chance /= total
    cumulant = (table.people * (top + np.log(total))[..., 0]).sum(axis=1)
    expected, mean = table.people[..., None] * chance, (chance * table.product).sum(axis=2)
    deviation = table.product - mean[..., None]
    count, cross = expected[..., 1:].sum(axis=1), (expected * deviation)[..., 1:].sum(axis=1)
    covariance = (count[..., None] + 1e-9) * np.eye(count.shape[1])
    covariance -= expected[..., 1:].swapaxes(1, 2) @ chance[..., 1:]
    regression = _solve(covariance, cross)
    variance = (expected * deviation**2).sum(axis=(1, 2)) - (regression * cross).sum(axis=1)
    score = (table.people * mean).sum(axis=1)
    return _Tilted(cumulant, count, score, covariance, regression, np.maximum(variance, 1e-300))


def _trace(table: Table, first: float, last: float) -> tuple[np.ndarray, np.ndarray]:
    """Points of the upper tail: scores in standard deviations, and matching normal deviates.

    The tilt grows step by step, from a deviate below `first` until one above `last`, or until
    the score can grow no more. Rows that end early repeat their last point.
    """
    terms, _, categories = table.product.shape
    shift, tilt, live = np.zeros((terms, categories - 1)), np.zeros(terms), np.arange(terms)
    now = null = _tilted(table, shift, tilt)
    std, log_det = np.sqrt(null.variance), np.linalg.slogdet(null.covariance)[1]
    step = 1 / np.maximum(std / first, abs(table.product).max(axis=(1, 2)) / 1.5)
    points = [np.zeros((2, terms))]
    while live.size and len(points) <= _MOST_TILTS:
        part, count = table.take(live), null.counts[live]
        tilt, shift = tilt + step, shift - step[:, None] * now.regression
        now = _tilted(part, shift, tilt)
        for _ in range(_CORRECTIONS):
            shift = shift + _solve(now.covariance, count - now.counts).clip(-2, 2)
            now = _tilted(part, shift, tilt)
        rate = (shift * count).sum(axis=1) + tilt * now.score - now.cumulant
        root = np.sqrt(np.maximum(2 * rate, 1e-12))
        wald = tilt * np.sqrt(now.variance)
        log_ratio = np.log(wald / root) + (np.linalg.slogdet(now.covariance)[1] - log_det[live]) / 2
        found = [(now.score - null.score[live]) / std[live], root + log_ratio / root]
        points.append(points[-1].copy())
        points[-1][:, live] = np.maximum(found, points[-2][:, live])
        going = (found[1] < last) & (wald > 0.1 * np.minimum(root, 1))
        step = (tilt / np.maximum(wald**2 / (_STRIDE * root), 4))[going]
        live, tilt, shift = live[going], tilt[going], shift[going]
        now = _Tilted(*(field[going] for field in now))
    scores, deviates = np.stack(points, axis=2)
    return scores, deviates


class Tails:
    """Both tails of each term's standardised score, for two-sided levels in a given range."""

    def __init__(self, table: Table, largest: float, smallest: float) -> None:
        first, last = -0.7 * special.ndtri(largest / 2), -special.ndtri(smallest / 50)
        both = Table(
            *map(np.concatenate, zip(table, table._replace(product=-table.product), strict=True))
        )
        self._scores, self._deviates = _trace(both, first, last)
        self._end = self._scores[:, -1]

    def _chance_beyond(self, score: np.ndarray) -> np.ndarray:
        score, (rows, points) = np.tile(score, 2), self._scores.shape
        after = (self._scores < score[:, None]).sum(axis=1).clip(1, points - 1)
        around = np.arange(rows), np.stack([after - 1, after])
        (low, high), (start, stop) = self._scores[around], self._deviates[around]
        share = ((score - low) / np.maximum(high - low, 1e-300)).clip(0, 1)
        chance = special.ndtr(-start - share * (stop - start)) * (score <= _MARGIN * self._end)
        return chance.reshape(2, -1).sum(axis=0)

    def critical(self, level: np.ndarray) -> np.ndarray:
        """What |score| exceeds with probability `level`: infinite if no outcome is that rare."""
        end = self._end.reshape(2, -1).max(axis=0)
        low, high = np.zeros_like(end), end
        for _ in range(30):
            middle = (low + high) / 2
            common = self._chance_beyond(middle) > level
            low, high = np.where(common, middle, low), np.where(common, high, middle)
        return np.where(high < end, high, np.inf)
