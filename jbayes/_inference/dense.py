"""Fitting a dense basis: in one pass over the rows if the unknowns allow, and otherwise in many."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jbayes._data.rows import Rows
from jbayes._inference.implicit import stationary
from jbayes._inference.laplace import Laplace, corrected, require_mode
from jbayes._inference.objective import Objective
from jbayes._inference.pruning import maximise_with_pruning
from jbayes._inference.scarcity import maximise_warily, may_interpolate, wary
from jbayes._inference.search import maximise
from jbayes._inference.variational import variational
from jbayes._model.centring import centred, middle
from jbayes._model.checks import are_too_few, check_noise, learns, require_scale
from jbayes._model.model import NO_NOISE, Model
from jbayes._model.protocols import Evidence, Latent
from jbayes._parameters.learn import Learn, current, needs_start
from jbayes._parameters.space import Space, clip, fill, unknowns, values_of
from jbayes._parameters.starts import starting_points
from jbayes._runtime.backend import stop_gradient, xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.precision import TOLERANCE
from jbayes._runtime.trees import Array, in_trace, is_traced, namespace, replace, to_numpy
from jbayes._solvers.dense import checks, few_rows, rereading, selection, start
from jbayes._solvers.dense.accuracy import SMALL_QR, fit_accurately
from jbayes._solvers.dense.gather import gather, root_is_cheap
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.dense.one_pass import OnePass
from jbayes._solvers.dense.posterior import DensePosterior
from jbayes._solvers.dense.rereading import Rereading
from jbayes._solvers.dense.summary import Summary
from jbayes._tables.columns import Columns
from jbayes.basis import Constant
from jbayes.likelihood import Likelihood

# The gain in log evidence that is not worth another step.
_TOLERANCE = 1e-7
# The same when each step rereads the rows. The curvature is then only guessed, so this is smaller.
_REREADING_TOLERANCE = 1e-12
# Up to this many weights, a search can afford to polish its optimum to rounding error.
_POLISHED_SIZE = 256
_POLISHED_TOLERANCE = 1e-13
# Up to this size of matrix, a search is so cheap that every start gets one.
_EVERY_START_SIZE = 100


class Effort(NamedTuple):
    """How good a fit must be."""

    accuracy: float = TOLERANCE  # the relative error allowed before QR takes over from Cholesky
    tolerance: float | None = None  # the gain in log evidence that is not worth another step
    restarts: int | None = None  # None leaves the number of starts to the size of the problem


USUAL = Effort()
_ROUGH = Effort(accuracy=1e-2, tolerance=1e-2)


def _rounding(rows: Array) -> Array:
    """The error that a log evidence may have."""
    return 0.1 * TOLERANCE * rows


def _implicitly(evidence: Evidence, spec: Model, space: Space, point: Array) -> Model:
    """The model at an optimum. Under a trace, it has derivatives by all that was held fixed."""
    space = Space(spec, space.shapes)
    return space.at(stationary(point, Objective(evidence, space)) if in_trace() else point)


def _starts(solver: OnePass, spec: Model, restarts: int | None) -> tuple[Space, Array]:
    profiles = start.count_profiles(spec, solver.size)
    extent = solver.summary.high - solver.summary.low
    keep = restarts or (profiles if solver.size <= _EVERY_START_SIZE else 1)
    values = start.starting_values(
        solver.problem, solver.reduced(), spec, extent, profiles=profiles, keep=keep
    )
    space = Space.around(spec, [value[0] for value in values])
    return space, starting_points(space, values, restarts or len(values[0]))


@kernel("tolerance", "restarts", mode="steered")
def _learn(
    solver: OnePass, spec: Model, *, tolerance: float, restarts: int | None
) -> DensePosterior:
    """The posterior at the best values of the unknowns."""
    frozen, plain = stop_gradient((solver, spec)) if in_trace() else (solver, to_numpy(spec))
    space, points = _starts(frozen, plain, restarts)
    rounding = _rounding(frozen.problem.freedom)
    if any(map(selection.prunes, spec.priors)):
        chosen = Space(plain, space.shapes)
        model, converged, is_scarce = maximise_with_pruning(
            frozen, chosen, points[: restarts or 1], tolerance
        )
        point = space.pack(values_of(selection.with_selection(plain, model), model))
        spec = selection.with_selection(spec, model)
        model = _implicitly(wary(solver, is_scarce), spec, space, point)
        fit = solver.condition(selection.without_selection(model))
    elif may_interpolate(frozen, spec):
        point, converged, is_scarce = maximise_warily(frozen, space, points, tolerance, rounding)
        fit = solver.condition(_implicitly(wary(solver, is_scarce), spec, space, point))
    else:
        point, at, converged = maximise(
            Objective(frozen, space), points, tolerance, rounding=rounding
        )
        fit = (at.condition or solver.condition)(_implicitly(solver, spec, space, point))
    return fit._replace(converged=fit.converged & converged)


def from_statistics(
    summary: Summary,
    spec: Model,
    columns: Columns,
    regather: Callable[[], Summary] | None,
    effort: Effort = USUAL,
) -> DenseLatent:
    """The posterior from statistics. `regather` reads the rows again for a root, if it can."""
    tolerance = effort.tolerance or (
        _POLISHED_TOLERANCE if spec.basis.size <= _POLISHED_SIZE else _TOLERANCE
    )
    learn = functools.partial(_learn, tolerance=tolerance, restarts=effort.restarts)
    fit = learn if unknowns(spec) else OnePass.condition
    found = fit_accurately(summary, spec, columns, fit, regather, effort.accuracy)
    if in_trace() and learns(spec):  # Outside a trace, too few rows have been refused.
        enough = ~are_too_few(summary.rows, spec.count_flat(), summary.low, summary.high)
        found = found._replace(
            determined=found.determined & enough, converged=found.converged & enough
        )
    return DenseLatent(*found)


def _in_one_pass(
    rows: Rows, offset: Array, spec: Model, columns: Columns, effort: Effort
) -> DenseLatent:
    """The posterior of a model whose statistics depend on no unknown."""
    spec = rereading.beside_errors(rows, spec.shaped(), offset)
    length, size = len(rows.y), spec.basis.size
    # A pass has no use for the unknowns, but cannot compute with them in place.
    known = spec._replace(priors=fill(spec.priors, [np.ones(())] * len(unknowns(spec.priors))))
    noise = rereading.noise_of(rows, known)
    read = functools.partial(gather, rows, spec.basis, offset, noise=noise)
    if few_rows.suits(spec, length):
        summary = few_rows.gather(rows, spec.basis, offset, noise)
    elif unknowns(spec) and (size > SMALL_QR or spec.basis.mode_for(length) != "numpy"):
        summary = read(root=2 * length <= size)  # A search tries the Gram matrix first.
    else:
        summary = read(root=root_is_cheap(length, size))
    checks.check_features(summary, rows)
    return from_statistics(summary, spec, columns, lambda: read(root=True), effort)


@kernel(mode="numpy")
def pilot_model(spec: Model, extent: Array) -> Model:
    """`spec` with whatever shapes the basis held at its start."""
    guess = start.typical(spec, extent, xp.array(0.4))
    return spec.with_kernels_of(guess)._replace(basis=current(spec.basis))


def _pilot(rows: Rows, offset: Array, spec: Model, columns: Columns) -> DenseLatent:
    """A rough fit, with the basis at its start and the errors as mere weights."""
    box = gather(rows, Constant(), offset, root=False)
    checks.check_data(box, spec, columns)
    held = pilot_model(spec, box.high - box.low)
    if (squares := rows.error_variance) is None:
        return _in_one_pass(rows, offset, held, columns, _ROUGH)
    library = namespace(squares)
    usual = library.median(squares)
    usual = library.where(usual > 0, usual, library.where(squares.any(), squares.mean(), NO_NOISE))
    held = held.shaped()._replace(noise=Learn() if unknowns(spec) else usual)
    read = functools.partial(gather, rows, held.basis, offset, noise=usual)
    return from_statistics(read(root=False), held, columns, lambda: read(root=True), _ROUGH)


@kernel("tolerance", "restarts", mode="steered")
def _learn_by_rereading(
    solver: Rereading | Laplace, spec: Model, pilot: DenseLatent, *, tolerance: float, restarts: int
) -> tuple[Model, Array]:
    """The best values of the unknowns, from those of a pilot fit; and whether that converged."""
    spec = selection.keeping_pruned(spec, pilot.model, pilot.summary.rows - spec.count_flat())
    frozen, plain, pilot = stop_gradient((solver, spec, pilot))
    plain = plain if in_trace() else to_numpy(plain)
    revived = selection.revived(pilot.model, pilot.summary.magnitude)
    first = selection.with_selection(revived, plain)._replace(
        basis=current(plain.basis),
        noise=pilot.model.noise if needs_start(plain.noise) else current(plain.noise),
    )
    values = [
        clip(n, xp.asarray(v))
        for n, v in zip(unknowns(plain), values_of(plain, first), strict=True)
    ]
    posed = OnePass.of(pilot.summary, pilot.model)
    values = start.off_plateaus(posed.problem, posed.reduced(), plain, values)
    space = Space.around(plain, values)
    points = starting_points(space, [value[None] for value in values], restarts)
    if rereading.needs_autodiff(spec):
        guess = rereading.guess_information(frozen.rows, space, points[0], pilot)
        if isinstance(frozen, Laplace):
            frozen = replace(frozen, solver=replace(frozen.solver, information=guess))
        else:
            frozen = replace(frozen, information=guess)
    rounding = _rounding(pilot.summary.rows)
    point, _, converged = maximise(Objective(frozen, space), points, tolerance, rounding=rounding)
    return _implicitly(solver, spec, space, point), converged


def _suits_qr(rows: int, size: int, like: DenseLatent | None) -> bool:
    """Whether QR is cheap, or Cholesky lost digits in a like fit."""
    is_cheap = size <= SMALL_QR and root_is_cheap(rows, size)
    return is_cheap or bool(like and not in_trace() and like.error > TOLERANCE)


def _with_enough_digits(
    attempt: Callable[[bool], DenseLatent], rows: int, size: int, pilot: DenseLatent | None = None
) -> DenseLatent:
    """`attempt(exact)`: by QR if that suits, or if Cholesky loses digits."""
    if _suits_qr(rows, size, pilot):
        return attempt(True)
    fit = attempt(False)
    lost_digits = not is_traced(fit.error) and not fit.converged and fit.error > TOLERANCE
    return attempt(True) if lost_digits else fit


def _reread(
    solver: Rereading | Laplace, spec: Model, pilot: DenseLatent, effort: Effort
) -> tuple[Model, Array]:
    if not unknowns(spec):
        return spec, np.array(True)
    tolerance, restarts = effort.tolerance or _REREADING_TOLERANCE, effort.restarts or 1
    return _learn_by_rereading(solver, spec, pilot, tolerance=tolerance, restarts=restarts)


def _in_many_passes(
    rows: Rows, offset: Array, spec: Model, columns: Columns, effort: Effort
) -> DenseLatent:
    pilot = _pilot(rows, offset, spec, columns)
    every = rereading.ready_for_autodiff(rows) if rereading.needs_autodiff(spec) else rows

    def attempt(exact: bool) -> DenseLatent:
        model, converged = _reread(Rereading(every, offset, exact), spec, pilot, effort)
        last = selection.reopened(spec, model)
        fit = _in_one_pass(rows, offset, last, columns, Effort(effort.accuracy))
        return fit._replace(converged=fit.converged & converged)

    return _with_enough_digits(attempt, len(rows.y), spec.basis.size)


def _by_laplace(
    rows: Rows, spec: Model, columns: Columns, effort: Effort, likelihood: Likelihood
) -> DenseLatent:
    rows = rereading.ready_for_autodiff(rows) if rereading.needs_autodiff(spec) else rows
    working, f = likelihood.first_rows(rows)
    origin, offset = middle(working, spec.basis)
    spec = centred(spec, origin)
    pilot = _pilot(working, offset, spec, columns)

    def attempt(exact: bool) -> DenseLatent:
        laplace = Laplace(Rereading(working, offset, exact), likelihood, rows, f)
        model, converged = _reread(laplace, spec, pilot, effort)
        require_mode(mode := laplace.mode(model))
        fit = corrected(_in_one_pass(mode.rows, offset, model, columns, effort), mode)
        return fit._replace(converged=fit.converged & converged)

    return _with_enough_digits(attempt, len(rows.y), spec.basis.size, pilot)


def dense_predictor(fit: DenseLatent, likelihood: Likelihood, rows: Rows) -> Latent:
    """The normal from which to predict a new y, given Laplace's fit to the rows."""
    solver = Rereading(rows, fit.summary.offset, _suits_qr(len(rows.y), len(fit.mean), fit))
    return variational(solver, fit, likelihood, rows)


def fit_dense(
    rows: Rows,
    spec: Model,
    columns: Columns,
    effort: Effort = USUAL,
    likelihood: Likelihood | None = None,
) -> DenseLatent:
    """The posterior of one output. With no `likelihood`, the noise is Gaussian."""
    if likelihood is not None:
        return _by_laplace(rows, spec, columns, effort, likelihood)
    check_noise(spec, rows.error_variance)
    require_scale(rows.y)
    origin, offset = middle(rows, spec.basis)
    passes = (
        _in_many_passes
        if rereading.needs_rows(spec, rows.error_variance is not None)
        else _in_one_pass
    )
    return passes(rows, offset, centred(spec, origin), columns, effort)
