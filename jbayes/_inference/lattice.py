"""Fitting a lattice: from patches of its rows where that saves time, then from all of them.

The exact evidence is ruled by the finest detail, so where the model does not suit that, it
misjudges gaps. The composite likelihood of patches weights all scales equally, so it shows when a
step helps only the finest.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jbayes._data.rows import Rows
from jbayes._inference.dense import fit_dense
from jbayes._inference.laplace import Laplace, corrected, require_mode
from jbayes._inference.newton import first_step
from jbayes._inference.objective import Objective, Optimum
from jbayes._inference.search import maximise
from jbayes._inference.variational import variational
from jbayes._model.checks import require_enough, require_observations, require_scale
from jbayes._model.model import Model
from jbayes._model.protocols import Derivatives, Evidence, Latent
from jbayes._parameters.learn import needs_start
from jbayes._parameters.space import Space, unknowns
from jbayes._runtime.errors import SingularError
from jbayes._runtime.host import host
from jbayes._runtime.mesh import fetch
from jbayes._runtime.progress import progress_bar
from jbayes._runtime.threads import run_together
from jbayes._solvers.lattice.latent import LatticeLatent
from jbayes._solvers.lattice.local import Design, Terms
from jbayes._solvers.lattice.patch_choice import are_worthwhile
from jbayes._solvers.lattice.repeats import counted_once
from jbayes._solvers.lattice.solver import LatticeSolver, Patches
from jbayes._solvers.lattice.specify import observed, require_inside
from jbayes._solvers.lattice.start import first_guess, first_point, floored
from jbayes._tables.columns import Columns
from jbayes.basis import Constant
from jbayes.basis._sites import Sites
from jbayes.likelihood import Likelihood
from jbayes.prior import Flat

# The gain in log evidence, for each row, that is not worth a step.
_TOLERANCE_PER_ROW = 3e-5
# The least and the most that this comes to over all the rows.
_TOLERANCE_RANGE = 0.02, 3.0
# The gain that is not worth a step on patches.
_PATCH_TOLERANCE = 0.3
# Above this many nodes, starting from patches saves more time than it takes.
_LARGE = 20_000
# A change in log density that means little to predictions, for each row or degree of freedom.
_SLIGHT = 0.01


def _guess(spec: Model, rows: Rows, spread: float, columns: Columns) -> tuple[Model, Design]:
    """A guess at every value. Fitted alone, the dense terms are checked, centred and sized up."""
    dense, plain = Terms.of(spec).dense, Rows(*rows[:3])
    if not dense.basis.reads:  # One row says as much of a constant.
        total = rows.counts.sum(keepdims=True)
        plain = Rows(total, rows.X[:1], rows.counts @ rows.y / total)
    with host():
        alone = fit_dense(plain, dense._replace(noise=np.array(spread)), columns)
        residuals = rows.y - fetch(alone.mean_at(Sites((plain.X,))))
        return first_guess(spec, rows, alone.model, alone.mean, np.asarray(residuals))


def _climb(
    evidence: Evidence, space: Space, start: np.ndarray, restarts: int, tolerance: float
) -> Optimum:
    """The best of some searches, from the start and around it."""
    normals = np.random.default_rng(0).normal(size=(restarts, len(start)))
    points = start + (np.arange(restarts) > 0)[:, None] * normals
    return maximise(Objective(evidence, space), points, tolerance, traceable=False)


def _has_free_level(spec: Model) -> bool:
    return any(isinstance(p.term, Constant) and isinstance(p.prior, Flat) for p in spec.parts)


class _Search(NamedTuple):
    """A search for the unknowns of a Gaussian model."""

    solver: LatticeSolver
    space: Space
    tolerance: float

    def _fit(self, point: Any, at: Derivatives, converged: Any) -> LatticeLatent:
        assert at.condition is not None
        return at.condition(self.space.at(point))._replace(converged=np.asarray(converged))

    def by_evidence(self, start: np.ndarray, restarts: int = 1) -> LatticeLatent:
        self.solver.compile(information=True)
        return self._fit(*_climb(self.solver, self.space, start, restarts, self.tolerance))

    def _on_patches(self, start: np.ndarray, restarts: int) -> tuple[Optimum, Patches, Patches]:
        alike, weighted = self.solver.patches()
        return _climb(alike, self.space, start, restarts, _PATCH_TOLERANCE), alike, weighted

    def _unless_patches_object(
        self, end: Optimum, alike: Patches, weighted: Patches
    ) -> LatticeLatent:
        """Go on by the evidence. Where it has only a slight gain to make, one step will do."""
        start, space = np.asarray(end.point), self.space
        here = Objective(self.solver._replace(informant=weighted), space)(start)
        is_finite = all(np.isfinite(part).all() for part in here[:3])
        fit = self._fit(start, here, is_finite)
        if not is_finite:
            return fit
        step, expected = first_step(here)
        tolerated = end.at.value - _SLIGHT * alike.shares.sum() * alike.patches.columns.shape[1]
        if expected < self.tolerance or not Objective(alike, space)(start + step).value > tolerated:
            return fit
        if expected > _SLIGHT * fit.effective_size:
            del here, fit  # before the next is made
            return self.by_evidence(start)
        moved = self.solver.condition(space.at(start + step))
        return (
            moved if moved.log_evidence + space.log_hyperprior(start + step) > here.value else fit
        )

    def from_patches(self, start: np.ndarray, restarts: int, *, every_scale: bool) -> LatticeLatent:
        # The search on patches leaves a core free to compile what comes after it.
        jobs: list[Callable[[], Any]] = [
            functools.partial(self._on_patches, start, restarts),
            functools.partial(self.solver.compile, information=not every_scale),
        ]
        end, alike, weighted = run_together(jobs)[0]
        if not end.converged:
            return self.by_evidence(start, restarts)
        if every_scale:
            return self._unless_patches_object(end, alike, weighted)
        return self.by_evidence(end.point)


def _tolerance(rows: Rows) -> float:
    return float(np.clip(_TOLERANCE_PER_ROW * len(rows.y), *_TOLERANCE_RANGE))


def _gaussian(
    solver: LatticeSolver, once: Rows, spec: Model, guess: Model, restarts: int, every_scale: bool
) -> LatticeLatent:
    """The posterior of the solver's rows, with the unknowns learned from the rows `once`."""
    if not unknowns(spec):
        solver.compile(information=False)
        return solver.condition(spec)
    space, start = first_point(spec, guess)
    search = _Search(solver.gather(once), space, _tolerance(solver.rows))
    # A patch has a level of its own, so it cannot tell what a field must do without one.
    every_scale &= _has_free_level(spec)
    is_far = needs_start(Terms.of(spec).prior.variance) and solver.design.lattice.size > _LARGE
    if (every_scale or is_far) and are_worthwhile(once):
        fit = search.from_patches(start, restarts, every_scale=every_scale)
    else:
        fit = search.by_evidence(start, restarts)
    if once is solver.rows:
        return fit
    return solver.condition(fit.model)._replace(converged=fit.converged)


def _by_laplace(
    solver: LatticeSolver, laplace: Laplace, spec: Model, guess: Model, restarts: int
) -> LatticeLatent:
    model, converged = spec, np.True_
    solver.compile(information=bool(unknowns(spec)))
    if unknowns(spec):
        space, start = first_point(spec, guess)
        point, _, converged = _climb(laplace, space, start, restarts, _tolerance(solver.rows))
        model = space.at(point)
    require_mode(mode := laplace.mode(model))
    fit = solver.gather(mode.rows).condition(model)
    return corrected(fit._replace(converged=np.asarray(converged)), mode)


def lattice_predictor(fit: LatticeLatent, likelihood: Likelihood, rows: Rows) -> Latent:
    """The normal from which to predict a new y, given Laplace's fit to the rows."""
    rows = observed(rows)
    return variational(LatticeSolver(fit.design, rows, lambda _: None), fit, likelihood, rows)


def fit_lattice(
    rows: Rows,
    spec: Model,
    columns: Columns,
    restarts: int = 1,
    likelihood: Likelihood | None = None,
    *,
    every_scale: bool = False,
) -> LatticeLatent:
    """The posterior of one output. With no `likelihood`, the noise is Gaussian.

    With `every_scale`, the evidence is followed only as far as patches agree.
    """
    data = observed(rows)
    require_observations(count := data.counts.sum())
    require_scale(data.y)
    if unknowns(spec):
        require_enough(
            count, Terms.of(spec).dense.count_flat(), data.X.min(axis=0), data.X.max(axis=0)
        )
    require_inside(lattice := Terms.of(spec).lattice, data.X, columns)
    working, f = likelihood.first_rows(data) if likelihood else (data, data.y)
    once = (unknowns(spec) and not likelihood and counted_once(data, lattice)) or working
    spread = working.counts @ (working.y - working.counts @ working.y / count) ** 2 / count
    guess, design = _guess(spec, once, float(spread) or 1.0, columns)
    spec, task = floored(spec, guess), f"fitting {spec.basis.size:,} functions"
    with progress_bar(task, unit="step", mininterval=0, miniters=1) as bar:

        def report(stage: str) -> None:
            bar.set_postfix_str(stage, refresh=False)
            bar.update()

        solver = LatticeSolver(design, working, report)
        if likelihood:
            fit = _by_laplace(solver, Laplace(solver, likelihood, data, f), spec, guess, restarts)
        else:
            fit = _gaussian(solver, once, spec, guess, restarts, every_scale)
    if not np.isfinite(fit.log_evidence):
        raise SingularError(
            "The evidence is not finite; check the scale of the prior and the noise, and that no "
            "lengthscale is thousands of times its mesh's spacing."
        )
    mark = None if rows.error_variance is None else ()
    return fit._replace(missing=np.asarray(rows.missing()), errors_mark=mark)
