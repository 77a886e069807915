"""A dense posterior's answers to every question."""

from typing import Self

import numpy as np

from jbayes._data.rows import Cells, Rows
from jbayes._model.checks import check_noise
from jbayes._model.model import Model
from jbayes._model.protocols import Moments, RowMoments, Tally
from jbayes._runtime.kernel import kernel
from jbayes._runtime.precision import TOLERANCE
from jbayes._runtime.trees import Array, in_trace
from jbayes._solvers.dense import checks, few_rows, functionals, predict
from jbayes._solvers.dense.accuracy import fit_accurately
from jbayes._solvers.dense.gather import gather, root_is_cheap
from jbayes._solvers.dense.one_pass import OnePass
from jbayes._solvers.dense.posterior import DensePosterior
from jbayes._solvers.dense.predict import Field
from jbayes._solvers.dense.routes import masked
from jbayes._solvers.dense.summary import Summary, added, with_root
from jbayes._solvers.dense.unresolved import Unresolved
from jbayes._solvers.dense.weights import written_term, written_weights
from jbayes._tables.columns import Columns
from jbayes.basis._sites import Sites

_ZERO = np.zeros(())


@kernel(mode="numpy")
def total_noise(model: Model) -> Array:
    return model.total_noise()


@kernel(mode="numpy")
def _row_noise(model: Model) -> Array:
    return model.noise + model.remainder()


class DenseLatent(DensePosterior):
    """The `Latent` of a dense basis."""

    __slots__ = ()

    @property
    def field(self) -> Field:
        unresolved = Unresolved.of(self.model, self.low, self.high)
        return Field(self.model.basis, self.mean, self.root, self.covariance, unresolved)

    @property
    def has_errors(self) -> bool:
        return self.summary.noise is not None

    def tally(self) -> Tally:
        summary, totals = self.summary, self.summary.totals
        squares = summary.magnitude[-1] if summary.gram is None else summary.gram[-1, -1]
        spread = float(squares) - float(totals.response) ** 2 / float(totals.mass)
        r_squared = 1 - float(self.residual_squares) / spread if spread > 0 else float("nan")
        return Tally(float(summary.rows), int(totals.missing), r_squared)

    def mean_at(self, sites: Sites) -> Array:
        return predict.mean_at(self.model.basis, self.mean, sites)

    def moments(self, sites: Sites, noise: Array) -> Moments:
        return predict.field_moments(self.field, sites, noise, triangular=not self.model.is_rotated)

    def predictive(self, sites: Sites) -> Moments:
        return self.moments(sites, self.model.noise)

    def noise_at(self, sites: Sites) -> Array:
        return self.model.noise * masked(np.ones(sites.shape), sites)

    def term_moments(self, index: int, sites: Sites) -> Moments:
        field = written_term(self.field, index=index)
        own = self.model.priors[index % len(self.model.priors)]
        unresolved = field.unresolved._replace(parts=((own, field.basis),) * own.exceeds_basis)
        return predict.field_moments(field._replace(unresolved=unresolved), sites, _ZERO)

    def slope_moments(self, sites: Sites, column: int) -> Moments:
        return functionals.slope_moments(self.field, sites, column)

    def weighted_sum(self, sites: Sites, shares: Array) -> Moments:
        return functionals.weighted_sum(self.field, sites, shares)

    def joint_covariance(self, X: Array) -> Array:
        return functionals.covariance(self.field, X)

    def draw(self, key: Array, count: int) -> functionals.Drawn:
        return functionals.draw(self.field, self.df, key, count)

    def weights(self) -> tuple[Array, Array, Array]:
        return written_weights(self.field)

    def at_rows(self, rows: Rows, *, exact: bool = True) -> RowMoments:
        """Unless `exact`, the variances may take the folded route, and have six digits."""
        field = self.field._replace(unresolved=self.field.unresolved._replace(parts=()))
        sites = rows.X.sites() if isinstance(rows.X, Cells) else Sites((rows.X,))
        mean, variance = predict.field_moments(
            field, sites, _ZERO, triangular=not self.model.is_rotated, exact=exact
        )
        return RowMoments(mean.ravel(), variance.ravel(), _row_noise(self.model))

    def update(self, rows: Rows, columns: Columns) -> Self:
        old = self.summary
        spec = self.model if self.df is None else self.model._replace(noise=None)
        check_noise(spec, rows.error_variance)
        noise = None if rows.error_variance is None else total_noise(spec)

        def merged(root: bool) -> Summary:
            new = gather(rows, old.basis, old.offset, root=root, noise=noise)
            checks.check_features(new, rows)
            # The old Gram matrix was accurate enough for the old posterior, which was wider.
            return added(with_root(old) if root and old.root is None else old, new)

        if old.gram is None and (few := few_rows.extended(old, rows, noise, spec)):
            checks.check_features(few, rows)
            found = fit_accurately(few, spec, columns, OnePass.condition, None)
        else:
            needed = not in_trace() and bool(self.error > TOLERANCE)
            root = old.root is not None and (needed or root_is_cheap(len(rows.y), spec.basis.size))
            found = fit_accurately(
                merged(root), spec, columns, OnePass.condition, lambda: merged(True)
            )
        return type(self)(*found._replace(converged=found.converged & self.converged))
