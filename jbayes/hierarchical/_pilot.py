"""A fit with no groups, which settles the population's basis and gives its prior a start."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jbayes._auto.draft import as_sized
from jbayes._auto.on_basis import fit_auto
from jbayes._data.rows import Rows
from jbayes._inference.dense import Effort, fit_dense
from jbayes._model.centring import centre
from jbayes._model.model import Model
from jbayes._model.specify import specify
from jbayes._parameters.space import unknowns, values_of
from jbayes._runtime.errors import SingularError
from jbayes._runtime.mesh import local
from jbayes._runtime.precision import TOLERANCE
from jbayes._runtime.trees import Array, namespace
from jbayes._solvers.dense import selection
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.dense.predict import mean_at
from jbayes._tables.columns import Columns
from jbayes.basis import Basis
from jbayes.basis._auto import has_auto
from jbayes.basis._sites import Sites


class Pooled(NamedTuple):
    """The population's model, with unknowns left only in its priors."""

    spec: Model
    starts: list[Array]
    exact: bool  # whether the Gram matrix would lose too many digits


def plan(
    rows: Rows,
    basis: Basis,
    prior: Any,
    columns: Columns,
    deviations: Callable[[Array], Array],
) -> Pooled:
    """Fit all the rows as one, take the groups' `deviations` from y, and fit them again."""
    spec = None if has_auto(basis) else specify(basis, prior, None)
    if spec and not unknowns(basis) and not spec.directions()[1].any():
        return Pooled(spec, [], exact=False)

    def pooled(rows: Rows) -> DenseLatent:
        if spec:
            return fit_dense(rows, spec, columns, Effort(tolerance=1e-6))
        return fit_auto(rows, basis, prior, None, columns)

    pilot = pooled(rows)
    if not spec or unknowns((spec.basis, spec.priors)):
        fitted = local(mean_at(pilot.model.basis, pilot.mean, Sites((rows.X,))))
        residuals = rows.y - namespace(rows.y).asarray(fitted)
        # Data too thin for this is judged later, by the model itself.
        with contextlib.suppress(SingularError):
            pilot = pooled(rows._replace(y=rows.y - deviations(residuals)))
    return _holding_basis(specify(*as_sized(basis, prior, pilot.model), None), pilot)


def _holding_basis(spec: Model, pilot: DenseLatent) -> Pooled:
    found = jax.device_get(selection.revived(pilot.model, pilot.summary.magnitude))
    priors = spec.with_kernels_of(found).priors
    spec = Model(centre(found.basis, None), priors, None)
    return Pooled(spec, values_of(priors, found.priors), bool(pilot.error > TOLERANCE))
