"""Learning a lattice model's hyperparameters: from patches of its rows, then from all of them.

A step on patches takes a tenth of a second at any size, and an exact one two factorisations. The
exact evidence is ruled by the finest detail, so where the model does not suit that, it misjudges
gaps. Patches give every scale a like say, which is how they can tell.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jbayes._data.rows import Rows as Data
from jbayes._inference.newton import first_step
from jbayes._model.model import Model
from jbayes._models.rough.patches import are_worthwhile, choose_patches
from jbayes._models.rough.space import Found, Landscape, Objective
from jbayes._models.rough.specify import on_device
from jbayes._parameters.learn import is_learned
from jbayes._parameters.space import unknowns
from jbayes._runtime.host import host, on_host
from jbayes._runtime.threads import run_together
from jbayes._solvers.lattice import patches
from jbayes._solvers.lattice.evidence import (
    Evidence,
    compile_ahead,
    effective_size,
    evidence,
    with_gradient,
    with_information,
)
from jbayes._solvers.lattice.local import Design, Terms
from jbayes._solvers.lattice.stencils import Coefficients, coefficients_of
from jbayes.basis import Constant
from jbayes.prior import Flat

# The gain in log evidence that is not worth a step: for each row, and at least and at most.
_SETTLED, _LEAST_SETTLED, _MOST_SETTLED = 3e-5, 0.02, 3.0
_SETTLED_ON_PATCHES = 0.3
# Above this many nodes, starting from patches saves more time than it takes.
_DEAR = 20_000
# A change in log density that means little to predictions, for each row or degree of freedom.
_SLIGHT = 0.01
# A scale's patches overlap, so together they count for at most this many coverings of the region.
_COVERINGS = 2


class Outcome(NamedTuple):
    """A model with all its values, its evidence, and whether the search for them converged."""

    model: Model
    at: Evidence
    converged: bool


class _Scouted(NamedTuple):
    """The end of a search on patches."""

    landscape: Landscape  # starting from their best
    objective: Objective
    scaled_up: Objective  # with the weights that the exact evidence gives each scale
    tolerated: float  # the least value of theirs that is only slightly worse


def _has_free_level(spec: Model) -> bool:
    return any(isinstance(p.term, Constant) and isinstance(p.prior, Flat) for p in spec.parts)


class Search(NamedTuple):
    """The rows of one output, and a first guess at every value."""

    guess: Model
    design: Design
    rows: Data
    learned_from: Data
    report: Callable[[str], None]  # told of each step

    @property
    def _settled(self) -> float:
        return float(np.clip(_SETTLED * len(self.rows.y), _LEAST_SETTLED, _MOST_SETTLED))

    def _compile(self, *, information: bool) -> None:
        compile_ahead(self.design, on_device(self.rows), information=information)

    def _solve(self, rows: Data, given: Coefficients) -> Evidence:
        self.report("solving")
        return evidence(self.design, on_device(rows), given)

    def _exact(self, given: Coefficients, changes: Coefficients) -> tuple[Any, ...]:
        self.report("refining")
        at, *slopes = with_information(self.design, on_device(self.learned_from), given, changes)
        return at.value, *slopes, at

    def _half_exact(
        self, other: Objective, given: Coefficients, changes: Coefficients
    ) -> tuple[Any, ...]:
        """The same, but with the information of another objective, which saves two solves."""
        information = other(given, changes)[2]
        self.report("refining")
        at, gradient = with_gradient(self.design, on_device(self.learned_from), given, changes)
        return at.value, gradient, information, at

    def _outcome(self, found: Found, converged: bool) -> Outcome:
        at = found.rest if self.learned_from is self.rows else self._solve(self.rows, found.given)
        return Outcome(found.model, at, converged)

    def _scout(self, landscape: Landscape, restarts: int) -> _Scouted | None:
        chosen, many = choose_patches(self.learned_from, self.design.lattice)
        rows = (part[chosen] for part in self.learned_from[1:])
        found = on_host(patches.patches_of, self.design, *rows)

        def weighted(
            share: np.ndarray, given: Coefficients, changes: Coefficients
        ) -> tuple[Any, ...]:
            self.report("learning")
            with host():
                return patches.evidence(found, share, given, changes)

        share = np.minimum(_COVERINGS * many, 1)
        objective, scaled_up = (functools.partial(weighted, one) for one in (share, many))
        best, converged = landscape.climb(objective, restarts, _SETTLED_ON_PATCHES)
        tolerated = best.value - _SLIGHT * share.sum() * chosen.shape[1]
        moved = landscape._replace(start=best.found.point)
        return _Scouted(moved, objective, scaled_up, tolerated) if converged else None

    def _by_evidence(self, landscape: Landscape, restarts: int = 1) -> Outcome:
        self._compile(information=True)
        best, converged = landscape.climb(self._exact, restarts, self._settled)
        return self._outcome(best.found, converged)

    def _unless_patches_object(self, scouted: _Scouted) -> Outcome:
        """Go on by the evidence. Where it has only a slight gain to make, one step will do."""
        landscape = scouted.landscape
        objective = functools.partial(self._half_exact, scouted.scaled_up)
        here = landscape.trial(objective, landscape.start)
        if not here.is_finite:
            return self._outcome(here.found, False)
        step, promised = first_step(here)
        if promised < self._settled:
            return self._outcome(here.found, True)
        there = landscape.trial(scouted.objective, landscape.start + step)
        if not there.value > scouted.tolerated:
            return self._outcome(here.found, True)
        if promised > _SLIGHT * effective_size(here.found.rest.sums, here.found.rest.solution):
            del here  # before the next is made
            return self._by_evidence(landscape)
        at = self._solve(self.learned_from, there.found.given)
        gained = at.value + there.found.log_hyperprior > here.value
        return self._outcome(there.found._replace(rest=at) if gained else here.found, True)

    def run(self, spec: Model, restarts: int, *, every_scale: bool) -> Outcome:
        """The best model by the evidence: with `every_scale`, only as far as patches agree."""
        if not unknowns(spec):
            self._compile(information=False)
            return Outcome(spec, self._solve(self.rows, coefficients_of(spec)), True)
        landscape, variance = Landscape.of(spec, self.guess), Terms.of(spec).prior.variance
        # A patch has a level of its own, so it cannot tell what a field must do without one.
        every_scale &= _has_free_level(spec)
        is_far = is_learned(variance) and variance.initial is None
        wanted = every_scale or (is_far and self.design.lattice.size > _DEAR)
        if not (wanted and are_worthwhile(self.learned_from)):
            return self._by_evidence(landscape, restarts)
        # The search on patches leaves a core free to compile what comes after it.
        jobs: list[Callable[[], _Scouted | None]] = [
            functools.partial(self._scout, landscape, restarts),
            functools.partial(self._compile, information=not every_scale),
        ]
        if (scouted := run_together(jobs)[0]) is None:
            return self._by_evidence(landscape, restarts)
        if every_scale:
            return self._unless_patches_object(scouted)
        return self._by_evidence(scouted.landscape)
