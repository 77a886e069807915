"""From rows and a model to a target for the sampler, centred on the posterior mode."""

import jax
import numpy as np

from jbayes._data.rows import Rows
from jbayes._inference.dense import Effort, fit_dense, pilot_model
from jbayes._model import defaults
from jbayes._model.centring import centred, middle
from jbayes._model.model import Model
from jbayes._parameters.hyperpriors import or_default
from jbayes._parameters.learn import Learn
from jbayes._parameters.space import unknowns
from jbayes._runtime.backend import put, xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.precision import TOLERANCE
from jbayes._runtime.trees import Array, namespace
from jbayes._sampling.target import Regression, from_rows, from_statistics
from jbayes._solvers.dense import evidence
from jbayes._solvers.dense.checks import check_data, check_features
from jbayes._solvers.dense.gather import gather
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.dense.profile import energies
from jbayes._solvers.dense.rereading import needs_rows
from jbayes._solvers.dense.summary import Summary, with_gram
from jbayes._tables.columns import Columns
from jbayes.basis import Constant

# The units of the default hyperpriors are judged from about this many rows.
_ENOUGH_ROWS = 4096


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


def prepare(
    rows: Rows, spec: Model, columns: Columns
) -> tuple[Regression, np.ndarray, DenseLatent]:
    """The target, a guess at the spread of each of its coordinates, and the fit at its mode."""
    origin, offset = middle(rows, spec.basis)
    spec = _with_hyperpriors(rows, centred(spec, origin), offset, columns)
    mode = fit_dense(rows, spec, columns, Effort(tolerance=1e-3))
    if spec.noise is None:
        # With no hyperprior it is flat in the logarithm: the reference prior, as in `fit`.
        spec = spec._replace(noise=Learn())
    # Draws stray from the mode, so the faster route needs digits to spare.
    exact, summary = bool(mode.error > TOLERANCE / 100), mode.summary
    summary = with_gram(summary)
    target: Regression
    if needs_rows(spec, rows.error_variance is not None):
        target, spread = from_rows(rows, offset, spec, mode, exact=exact)
    else:
        if exact and summary.root is None:
            summary = gather(rows, summary.basis, offset, root=True, noise=summary.noise)
        target, spread = from_statistics(summary, spec, mode.model, exact=exact)
    return target, np.asarray(spread), jax.device_get(mode)
