"""The search for a mode: start from zero, and admit a term only when its score beats its rate.

That rule is what fixes the error rate. Under a heavy-tailed prior the global mode holds far more
false positives, so no step here may bypass it: no warm starts, no swaps, no jumps.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jbayes.gwas._climb import TIE, Active, climb
from jbayes.gwas._null import COLLINEAR, Basis, Null
from jbayes.gwas._packing import pieces
from jbayes.gwas._priors import SparsePrior
from jbayes.gwas._rates import Rates
from jbayes.gwas._terms import ROUNDING, Terms

# The most candidates decoded at a time.
_BATCH = 256
# The most numbers that those candidates may fill.
_BATCH_FLOATS = 1 << 24
# A bound on the rounds of each loop of the search.
_MOST_ROUNDS = 1000


class Candidates(NamedTuple):
    """Decoded terms that may enter. Those of one `group` are codings of one SNP."""

    term: np.ndarray
    group: np.ndarray
    rate: np.ndarray
    column: np.ndarray


class Problem(NamedTuple):
    """All that the runs share."""

    terms: Terms
    null: Null
    rates: Rates
    prior: SparsePrior
    scores: np.ndarray  # at the null


def _has_copy(columns: np.ndarray, column: np.ndarray) -> bool:
    """Whether any of some standardised columns is the given one, or its negative."""
    return bool((abs(columns @ column) > (1 - TIE) * (column @ column)).any())


class Search:
    """One run. `order` ranks the SNPs for entry; without it the strongest goes first.

    Terms from `codings × snps` on are interactions, each in a group of its own.
    """

    def __init__(
        self, problem: Problem, order: np.ndarray | None, tick: Callable[[], None]
    ) -> None:
        self._terms, self._null, self._rates, self._prior, self._scores = problem
        self._order, self._tick = order, tick
        self._scanned = self._null.residual
        self._batch = max(1, min(_BATCH, _BATCH_FLOATS // len(self._scanned)))
        self.point = self._null.point
        self.pairs = np.empty((0, 2), dtype=int)
        self.pair_moments = np.empty((0, 2))

    def run(self, pairs: Candidates | None = None) -> None:
        """Admit terms until a pass over all SNPs finds no more."""
        for _ in range(_MOST_ROUNDS):
            batches = itertools.chain(self._batches(), [] if pairs is None else [pairs])
            if not any(self._absorb(batch) for batch in batches):
                return
        self.point = self.point._replace(converged=False)

    def add_interactions(self) -> None:
        """Go on from a mode, with the products of its terms as further candidates."""
        active, likelihood = self.point.active, self._null.likelihood
        columns = active.sign[:, None] * active.column
        if len(columns) < 2:
            return
        # The null fits the main effects unshrunk, so their shrinkage cannot pass for interaction.
        basis = Basis.of(np.concatenate([likelihood.basis[1:], columns]).T).rows
        null = Null(likelihood._replace(basis=basis))
        pairs = np.array(list(itertools.combinations(np.argsort(active.term), 2)))
        found = []
        for run in pieces(len(pairs), columns.shape[1]):
            product = columns[pairs[run, 0]] * columns[pairs[run, 1]]
            moments = np.stack([product.mean(1), np.sqrt(product.var(1) + COLLINEAR**2)], axis=1)
            product = (product - moments[:, :1]) / moments[:, 1:]
            rate = self._rates.of_columns(null, product)
            kept = abs(product @ null.residual) > rate
            found.append((active.term[pairs[run][kept]], moments[kept], rate[kept], product[kept]))
        self.pairs, self.pair_moments, rate, product = map(np.concatenate, zip(*found, strict=True))
        terms = self._scores.size + np.arange(len(rate))
        self.run(Candidates(terms, terms, rate, product))

    @property
    def _residual(self) -> np.ndarray:
        return self._null.likelihood.y - self.point.mean

    @property
    def _taken(self) -> np.ndarray:
        """The groups that have a term in the model."""
        terms = self.point.active.term
        return np.where(terms < self._scores.size, terms % self._terms.snps, terms)

    def _suspects(self) -> tuple[np.ndarray, np.ndarray]:
        """The terms whose scores may be above the floor, and upper bounds on those scores."""
        residual, floor = self._residual, self._rates.floor
        # No score has moved further than this since the last pass (Cauchy–Schwarz).
        drift = len(residual) ** 0.5 * np.linalg.norm(residual - self._scanned)
        rounding = ROUNDING * len(residual) ** 0.5 * np.linalg.norm(self._null.residual)
        near = abs(self._scores) + (drift + rounding) > floor
        if 8 * near.sum() > near.size and drift > 0:
            self._scores, self._scanned, drift = self._terms.scores(residual), residual, 0
            near = abs(self._scores) + rounding > floor
        snps = np.setdiff1d(np.flatnonzero(near.any(axis=0)), self._taken)
        sizes = rounding + abs(
            self._terms.scores(residual, snps) if drift else self._scores[:, snps]
        )
        codings, places = np.nonzero(sizes > floor[:, snps])
        return codings * self._terms.snps + snps[places], sizes[codings, places]

    def _batches(self) -> Iterator[Candidates]:
        """The terms that may pass the entry rule, in their order, decoded a batch at a time."""
        terms, sizes = self._suspects()
        groups = terms % self._terms.snps
        first = self._ranking(groups, sizes / self._rates.floor.ravel()[terms])
        for start in range(0, len(terms), self._batch):
            batch = first[start : start + self._batch]
            rates = self._rates(terms[batch])
            batch, rates = (part[sizes[batch] > rates] for part in (batch, rates))
            yield Candidates(terms[batch], groups[batch], rates, self._terms.columns(terms[batch]))

    def _ranking(self, groups: np.ndarray, strength: np.ndarray) -> np.ndarray:
        # Rounding sends duplicate SNPs, and codings that coincide, to the earlier one.
        keys = [groups, -np.round(strength, 9)]
        if self._order is not None:
            keys.append(self._order[groups % len(self._order)])
        return np.lexsort(keys)

    def _absorb(self, candidates: Candidates) -> bool:
        """Sweep and climb in turn until no candidate passes. Returns whether any did."""
        for sweeps in range(_MOST_ROUNDS):
            start = self._sweep(candidates)
            if start is None:
                return sweeps > 0
            self.point = climb(self._null.likelihood, self._prior, *start)
        return True

    def _sweep(self, candidates: Candidates) -> tuple[np.ndarray, Active] | None:
        """Admit candidates one at a time, each by a coordinate step that refreshes the scores."""
        likelihood, predictor = self._null.likelihood, self.point.predictor
        waiting = ~np.isin(candidates.group, self._taken)
        entries: list[tuple[int, float, float]] = []
        while True:
            mean = likelihood.mean(predictor)
            score = candidates.column @ (likelihood.y - mean)
            strength = abs(score) / candidates.rate
            able = np.flatnonzero(waiting & (strength > 1 + TIE))
            if not able.size:
                break
            best = able[self._ranking(candidates.group[able], strength[able])[0]]
            waiting &= candidates.group != candidates.group[best]
            held = self.point.active.column, candidates.column[[entry[0] for entry in entries]]
            if any(_has_copy(columns, candidates.column[best]) for columns in held):
                continue  # an identical column is already in, and two would share one effect
            sign = np.sign(score[best])
            # The covariates move too, so that the step leaves their scores at zero.
            direction = sign * self._null.adjust(candidates.column[best])
            size = likelihood.step(mean, direction, abs(score[best]) - candidates.rate[best])
            predictor = predictor + size * direction
            entries.append((best, sign, size))
            self._tick()
        if not entries:
            return None
        chosen, signs, sizes = map(np.array, zip(*entries, strict=True))
        term, _, rate, column = (field[chosen] for field in candidates)
        active = self.point.active.join(Active(term, signs, rate, sizes, signs[:, None] * column))
        return likelihood.basis @ (predictor - active.size @ active.column) / len(predictor), active
