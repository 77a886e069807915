"""Learning a lattice model's hyperparameters: from patches of its rows, from all of them, or both.

A step on patches takes a tenth of a second at any size. An exact one takes two factorisations.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from jbayes._foundation.host import host, on_host
from jbayes._foundation.learn import is_learned
from jbayes._foundation.threads import run_together
from jbayes._gaussian.model import Model
from jbayes._inference.parameters import fill, starting_from, unknowns
from jbayes._lattice import patches
from jbayes._lattice.evidence import (
    Evidence,
    compile_ahead,
    effective_size,
    evidence,
    evidence_and_slopes,
)
from jbayes._lattice.local import Design, Terms
from jbayes._lattice.rows import Data
from jbayes._lattice.stencils import Coefficients, coefficients_of
from jbayes._models.rough.patches import are_worthwhile, choose_patches
from jbayes._models.rough.space import Found, Objective, climb
from jbayes._models.rough.specify import on_device
from jbayes.basis import Constant
from jbayes.prior import Flat

# The gain in log evidence that is not worth a step: for each row, and at least and at most.
_SETTLED, _LEAST_SETTLED, _MOST_SETTLED = 3e-5, 0.02, 3.0
_SETTLED_ON_PATCHES = 0.3
# Above this many nodes, starting from patches saves more time than it takes.
_DEAR = 20_000
# With fewer degrees of freedom than this for each row, noise hides too much from a patch.
_FAINT = 0.1


class Outcome(NamedTuple):
    """A model with all its values, its evidence, and whether the search for them converged."""

    model: Model
    at: Evidence
    converged: bool


def _has_free_level(spec: Model) -> bool:
    return any(isinstance(p.term, Constant) and isinstance(p.prior, Flat) for p in spec.parts)


class Search(NamedTuple):
    """The rows of one output, and a first guess at every value."""

    guess: Model
    design: Design
    rows: Data  # on the device
    learned_from: Data
    report: Callable[[str], None]  # told what is being done

    def _reported(self, task: str, objective: Objective) -> Objective:
        def step(given: Coefficients, changes: Coefficients) -> Any:
            self.report(task)
            return objective(given, changes)

        return step

    def _on_patches(self, spec: Model, restarts: int) -> Found:
        chosen, share = choose_patches(self.learned_from, self.design.lattice)
        rows = (part[chosen] for part in self.learned_from[1:])
        found = on_host(patches.patches_of, self.design, *rows)
        objective = self._reported("learning", functools.partial(patches.evidence, found, share))
        with host():
            return climb(objective, spec, self.guess, restarts, _SETTLED_ON_PATCHES)

    def _while_compiling(self, job: Callable[[], Found]) -> Found:
        """Small jobs leave cores free to compile what comes after them."""
        ahead = functools.partial(compile_ahead, self.design, self.rows, slopes=False)
        jobs: list[Callable[[], Any]] = [job, ahead]
        return cast(Found, run_together(jobs)[0])

    def _on_all_rows(self, spec: Model, restarts: int) -> Found:
        rows = on_device(self.learned_from)
        compile_ahead(self.design, rows, slopes=True)
        objective = functools.partial(evidence_and_slopes, self.design, rows)
        settled = float(np.clip(_SETTLED * len(rows.y), _LEAST_SETTLED, _MOST_SETTLED))
        return climb(self._reported("refining", objective), spec, self.guess, restarts, settled)

    def _outcome(self, spec: Model, found: Found) -> Outcome:
        self.report("solving")
        model = fill(spec, found.values)
        at = evidence(self.design, self.rows, coefficients_of(model))
        return Outcome(model, at, found.converged)

    def run(self, spec: Model, restarts: int, *, every_scale: bool) -> Outcome:
        """The evidence is ruled by the finest detail. Patches give `every_scale` a like say."""
        if not unknowns(spec):
            return self._outcome(spec, self._while_compiling(lambda: Found([], True)))
        count, variance = self.learned_from.weight.sum(), Terms.of(spec).prior.variance
        # A patch has a level of its own, so it cannot tell what a field must do without one.
        may_stand = every_scale and _has_free_level(spec)
        is_far = is_learned(variance) and variance.initial is None
        saves_time = is_far and self.design.lattice.size > _DEAR
        if (may_stand or saves_time) and are_worthwhile(self.learned_from):
            found = self._while_compiling(functools.partial(self._on_patches, spec, restarts))
            if may_stand and found.converged:
                first = self._outcome(spec, found)
                if effective_size(first.at.sums, first.at.solution) > _FAINT * count:
                    return first
                del first  # before the next is made
            if found.converged:
                spec, restarts = starting_from(spec, found.values), 1
        return self._outcome(spec, self._on_all_rows(spec, restarts))
