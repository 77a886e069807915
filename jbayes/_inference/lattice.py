"""Fitting a lattice: from patches of its rows where that saves time, then from all of them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jbayes._data.rows import Rows
from jbayes._inference.dense import fit_dense
from jbayes._inference.laplace import Laplace, corrected, require_mode
from jbayes._inference.objective import Objective, Optimum
from jbayes._inference.search import maximise
from jbayes._inference.variational import variational
from jbayes._model.checks import require_enough, require_observations, require_scale
from jbayes._model.model import Model
from jbayes._model.protocols import Evidence, Latent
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
from jbayes._solvers.lattice.solver import LatticeSolver
from jbayes._solvers.lattice.specify import observed, require_inside
from jbayes._solvers.lattice.start import first_guess, first_point, floored
from jbayes._tables.columns import Columns
from jbayes.basis._sites import Sites
from jbayes.likelihood import Likelihood

# The gain in log evidence, for each row, that is not worth a step.
_TOLERANCE_PER_ROW = 3e-5
# The least and the most that this comes to over all the rows.
_TOLERANCE_RANGE = 0.02, 3.0
# The gain that is not worth a step on patches.
_PATCH_TOLERANCE = 0.3
# Above this many nodes, starting from patches saves more time than it takes.
_LARGE = 20_000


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


def _from_patches(solver: LatticeSolver, space: Space, start: np.ndarray, restarts: int) -> Optimum:
    """The best point for patches of the rows. It leaves a core free to compile what comes next."""
    jobs: list[Callable[[], Any]] = [
        lambda: _climb(solver.patches(), space, start, restarts, _PATCH_TOLERANCE),
        functools.partial(solver.compile, information=True),
    ]
    end: Optimum = run_together(jobs)[0]
    return end


def _tolerance(rows: Rows) -> float:
    return float(np.clip(_TOLERANCE_PER_ROW * len(rows.y), *_TOLERANCE_RANGE))


def _gaussian(
    solver: LatticeSolver, once: Rows, spec: Model, guess: Model, restarts: int
) -> LatticeLatent:
    """The posterior of the solver's rows, with the unknowns learned from the rows `once`."""
    if not unknowns(spec):
        solver.compile(information=False)
        return solver.condition(spec)
    space, start = first_point(spec, guess)
    searched = solver.gather(once)
    is_far = needs_start(Terms.of(spec).prior.variance) and solver.design.lattice.size > _LARGE
    if is_far and are_worthwhile(once):
        end = _from_patches(searched, space, start, restarts)
        start, restarts = (np.asarray(end.point), 1) if end.converged else (start, restarts)
    searched.compile(information=True)
    point, at, converged = _climb(searched, space, start, restarts, _tolerance(solver.rows))
    assert at.condition is not None
    condition = at.condition if once is solver.rows else solver.condition
    fit: LatticeLatent = condition(space.at(point))
    return fit._replace(converged=np.asarray(converged))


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
) -> LatticeLatent:
    """The posterior of one output. With no `likelihood`, the noise is Gaussian."""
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
            fit = _gaussian(solver, once, spec, guess, restarts)
    if not np.isfinite(fit.log_evidence):
        raise SingularError(
            "The evidence is not finite; check the scale of the prior and the noise, and that no "
            "lengthscale is thousands of times its mesh's spacing."
        )
    mark = None if rows.error_variance is None else ()
    return fit._replace(missing=np.asarray(rows.missing()), errors_mark=mark)
