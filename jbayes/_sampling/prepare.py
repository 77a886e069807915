"""From rows and a model to a target for the sampler, centred on the posterior mode."""

import jax
import numpy as np

from jbayes._data.rows import Rows
from jbayes._inference.dense import Effort, fit_dense, pilot_model
from jbayes._inference.objective import Objective
from jbayes._model import defaults
from jbayes._model.centring import centred, middle
from jbayes._model.model import Model
from jbayes._parameters.hyperpriors import or_default
from jbayes._parameters.learn import Learn
from jbayes._parameters.space import Space, clip, unknowns, values_of
from jbayes._runtime.backend import put, xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.placement import fetch_small
from jbayes._runtime.precision import TOLERANCE
from jbayes._runtime.trees import Array, namespace, to_numpy
from jbayes._sampling.target import Regression
from jbayes._solvers.dense import evidence, few_rows, rereading
from jbayes._solvers.dense.checks import check_data, check_features
from jbayes._solvers.dense.gather import gather
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.dense.one_pass import OnePass
from jbayes._solvers.dense.profile import energies
from jbayes._solvers.dense.rereading import Rereading
from jbayes._solvers.dense.summary import Summary, with_gram
from jbayes._tables.columns import Columns
from jbayes.basis import Constant
from jbayes.basis._base import side_by_side

# The units of the default hyperpriors are judged from about this many rows.
_ENOUGH_ROWS = 4096
# Added to the information, so that a level direction starts with a moderate spread.
_LEAST_INFORMATION = 0.25


@kernel(mode="numpy")
def _with_defaults(summary: Summary, spec: Model, extent: Array) -> Model:
    held, proper = spec._replace(basis=summary.basis), spec.directions()[1]
    problem = evidence.pose(summary, held)
    energy = (energies(evidence.reduce(problem, by_root=True)) + problem.floor) / summary.rows
    each = put(xp.zeros(len(proper)), proper.nonzero(), energy[:-1])
    return Model(
        defaults.basis(spec.basis),
        defaults.priors(held, each, extent, energy[-1]),
        or_default(spec.noise, defaults.for_noise(energy[-1])),
    )


def _with_hyperpriors(rows: Rows, spec: Model, offset: Array, columns: Columns) -> Model:
    """`spec`, with a default hyperprior wherever it has none."""
    if all(node.hyperprior is not None for node in unknowns(spec)):
        return spec
    box = gather(rows, Constant(), offset, root=False)
    check_data(box, spec, columns)
    library, extent = namespace(rows.y, rows.counts), box.high - box.low
    used = library.flatnonzero(~library.isnan(rows.y) & (rows.counts > 0))
    some = np.asarray(used[:: 1 + len(used) // max(_ENOUGH_ROWS, 4 * spec.basis.size)])
    rows = jax.device_get(rows.take(some))
    summary = gather(rows, pilot_model(spec, extent).shaped().basis, offset, root=True)
    check_features(summary, rows)
    return jax.device_get(_with_defaults(summary, spec, extent))


def _from_statistics(
    rows: Rows, offset: Array, spec: Model, mode: DenseLatent, *, exact: bool
) -> Regression:
    """The target of a model whose statistics depend on no unknown, so that no step sees a row."""
    summary, spec = mode.summary, spec._replace(basis=mode.model.basis)
    if is_few := summary.gram is None and not exact:
        summary = few_rows.trimmed(summary)
    elif exact and summary.root is None:
        summary = gather(rows, summary.basis, offset, root=True, noise=summary.noise)
    solver = to_numpy(OnePass.of(summary if is_few else with_gram(summary), spec, exact=exact))
    projected = few_rows.project(solver.problem) if is_few else None
    return Regression(solver, *_at_mode(spec, mode.model), projected)


def _from_rows(
    rows: Rows, offset: Array, spec: Model, mode: DenseLatent, *, exact: bool
) -> Regression:
    """The target of a model with unknowns in its basis, or beside known errors."""
    rows = fetch_small(rows.listed()).padded(rereading.padded_length(len(rows.y)))
    # Less what a prior lent it, the basis at the mode has the structure of that in `spec`.
    terms = zip(spec.basis.terms, mode.model.basis.terms, strict=True)
    basis = side_by_side([found if unknowns(given) else given for given, found in terms])
    space, point = _at_mode(spec, mode.model._replace(basis=basis))
    guess = None
    if rereading.needs_autodiff(spec):
        guess = rereading.guess_information(rows, space, point, mode)
    return Regression(Rereading(rows, np.asarray(offset), exact, guess), space, point)


def _at_mode(spec: Model, mode: Model) -> tuple[Space, Array]:
    values = list(map(clip, unknowns(spec), values_of(spec, mode)))
    space = Space.around(to_numpy(spec), values)
    return space, space.pack(values)


def _information(target: Regression) -> np.ndarray:
    """Roughly minus the Hessian of the log density at the mode."""
    solver, size = target.solver, len(target.mode)
    if not size:
        return np.zeros((0, 0))
    if isinstance(solver, Rereading) and solver.information is not None:
        return np.diag(solver.information)
    found = Objective(solver, target.space)(target.mode).information
    return np.nan_to_num(found) + _LEAST_INFORMATION * np.eye(size)


def prepare(
    rows: Rows, spec: Model, columns: Columns
) -> tuple[Regression, np.ndarray, DenseLatent]:
    """The target; and the information and the fit at its mode."""
    origin, offset = middle(rows, spec.basis)
    spec = _with_hyperpriors(rows, centred(spec, origin), offset, columns)
    mode = to_numpy(fit_dense(rows, spec, columns, Effort(tolerance=1e-3)))
    if spec.noise is None:
        # With no hyperprior it is flat in the logarithm: the reference prior, as in `fit`.
        spec = spec._replace(noise=Learn())
    rereads = rereading.needs_rows(spec, rows.error_variance is not None)
    # Draws stray from the mode, so the faster route needs digits to spare.
    exact = bool(mode.error > TOLERANCE / 100)
    target = (_from_rows if rereads else _from_statistics)(rows, offset, spec, mode, exact=exact)
    return target, _information(target), mode
