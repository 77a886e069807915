"""Holding the default model's process on sines, where it is smooth and stationary."""

from typing import Any, cast

import numpy as np

from jbayes._auto import sines
from jbayes._auto.candidates import EXACT_ROWS
from jbayes._auto.default import Learned, form_for
from jbayes._auto.draft import draft_of
from jbayes._auto.on_basis import fit_from, fit_roughly
from jbayes._auto.pilot import Pilot, as_matern, with_term
from jbayes._data.rows import Rows
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.nearby.latent import NearbyLatent
from jbayes._solvers.process.posterior import place_of
from jbayes._tables.columns import Columns
from jbayes.basis import Basis
from jbayes.prior import Matern
from jbayes.prior._directions import is_turned

# Sines are faithful if the squared error that they cause is this share of the latent variance.
_FAITHFUL = 0.01
# Over three columns, neighbours cause about this much, so sines may too.
_BESIDE_NEIGHBOURS = 0.06


def _is_plain(learned: Learned) -> bool:
    """Whether the process is one smooth component along a few axes, with independent noise."""
    process = learned.found.process
    parts, axes = {name for name in process.parts if "term" not in name}, process.frame.axes
    if parts != {"smooth", "noise"} or learned.outlying.any() or axes > sines.MOST_COLUMNS:
        return False
    if not process.frame.coordinates.are_columns or np.isnan(learned.rows.X).any():
        return False
    if learned.found.is_uneven and form_for(learned.model, len(learned.rows.y)) is NearbyLatent:
        return False  # whose local scale follows the noise
    return axes != 2 or not is_turned(process, "smooth", np.linalg.inv(learned.found.precision))


def on_sines(
    learned: Learned, rows: Rows, basis: Basis, prior: Any, columns: Columns
) -> DenseLatent | None:
    """The posterior under a learned process; or None if sines cannot hold it faithfully."""
    if not _is_plain(learned):
        return None
    draft, model = draft_of(rows, basis, prior, None, columns), as_matern(learned)
    matern = cast(Matern, model.priors[place := place_of(model)])
    # The process at its rows loses no detail, so none counts as negligible here.
    need = draft.need(place, matern, model.noise)._replace(spread=0.0)
    is_cube = (
        len(need.region.indices) > 2
        and form_for(learned.model, len(learned.rows.y)) is NearbyLatent
    )
    if sines.truncation_error(need) > (_BESIDE_NEIGHBOURS if is_cube else _FAITHFUL):
        return None
    if len(learned.rows.y) > EXACT_ROWS:
        # A few noisy neighbours say little of a long lengthscale. On sines, every row has a say.
        return fit_from({place: Pilot(matern, float(model.noise), 0.0)}, draft, rows, columns)
    fit = fit_roughly(
        rows, with_term(model, place, sines.for_posterior(need, columns, 1).term), columns
    )
    return fit._replace(converged=fit.converged & learned.found.converged)
