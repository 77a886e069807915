"""A lattice posterior's answers to every question."""

from typing import Self

import jax
import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.protocols import Moments, RowMoments, Tally
from jbayes._runtime import linalg
from jbayes._runtime.backend import xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.mesh import fetch
from jbayes._runtime.trees import Array
from jbayes._solvers.dense.predict import Field, field_moments
from jbayes._solvers.dense.routes import masked
from jbayes._solvers.dense.unresolved import Unresolved
from jbayes._solvers.dense.weights import written_term, written_weights
from jbayes._solvers.lattice import functionals, predict
from jbayes._solvers.lattice.evidence import condition, effective_size
from jbayes._solvers.lattice.local import Design
from jbayes._solvers.lattice.posterior import LatticePosterior
from jbayes._solvers.lattice.rows import gather
from jbayes._solvers.lattice.specify import observed, on_device, require_inside
from jbayes._solvers.lattice.stencils import coefficients_of
from jbayes._tables.columns import Columns
from jbayes.basis._sites import Sites

_ZERO = np.zeros(())


@kernel(mode="numpy")
def _dense_field(design: Design, mean: Array, inverse: Array) -> Field:
    """The sum of the dense terms."""
    pattern = design.pattern
    corner = inverse[-(pattern.dense**2) :].reshape(pattern.dense, -1)
    root, nothing = linalg.cholesky(corner).T @ design.mixing, Unresolved((), _ZERO, _ZERO)
    weights = design.anchor + mean[pattern.nodes :] @ design.mixing
    return Field(design.basis, weights, root, root.T @ root, nothing)


class LatticeLatent(LatticePosterior):
    """The `Latent` of a lattice, with any dense terms beside it."""

    __slots__ = ()

    @property
    def _dense(self) -> Field:
        return _dense_field(self.design, self.mean, self.solution.inverse)

    def tally(self) -> Tally:
        return Tally(float(self.rows), int(self.missing), float(self.r_squared))

    def mean_at(self, sites: Sites) -> Array:
        return predict.mean_at(self, sites)

    def moments(self, sites: Sites, noise: Array) -> Moments:
        return predict.moments_at(self, sites, noise)

    def predictive(self, sites: Sites) -> Moments:
        return self.moments(sites, self.model.noise)

    def noise_at(self, sites: Sites) -> Array:
        return self.model.noise * masked(np.ones(sites.shape), sites)

    def term_moments(self, index: int, sites: Sites) -> Moments:
        if index == (place := self.terms.place):
            return predict.moments_at(self, sites, _ZERO, lattice_alone=True)
        return field_moments(written_term(self._dense, index=index - (index > place)), sites, _ZERO)

    def slope_moments(self, sites: Sites, column: int) -> Moments:
        return predict.slope_moments(self, sites, column)

    def weighted_sum(self, sites: Sites, shares: Array) -> Moments:
        return functionals.weighted_sum(self, sites, shares)

    def joint_covariance(self, X: Array) -> Array:
        return functionals.covariance(self, X)

    def draw(self, key: Array, count: int) -> functionals.Drawn:
        return functionals.draw(self, key, count)

    def weights(self) -> tuple[Array, Array, None]:
        pattern, model = self.design.pattern, self.model
        start, count = model.parts[self.terms.place].place.start, model.basis.size - pattern.nodes
        own = xp.asarray(self.mean), xp.asarray(self.solution.inverse)[:: pattern.half]
        mean, variance = (
            xp.concatenate([dense[:start], nodes[: pattern.nodes], dense[start:count]])
            for dense, nodes in zip(written_weights(self._dense)[:2], own, strict=True)
        )
        return mean, variance, None

    def at_rows(self, rows: Rows) -> RowMoments:
        sites = Sites((fetch(rows.listed().X),))
        mean, variance, between = map(fetch, predict.parts_at(self, sites))
        return RowMoments(mean, variance, between + coefficients_of(self.model).noise[0])

    def update(self, rows: Rows, columns: Columns) -> Self:
        """It takes one factorisation, however few the rows are."""
        data, old = observed(rows), self._replace(missing=self.missing + rows.missing())
        if not len(data.y):
            return old
        design, given = self.design, coefficients_of(self.model)
        require_inside(design.lattice, data.X, columns)
        added = gather(design, given.noise, on_device(data))
        sums = jax.tree.map(lambda a, b: a + b, self.sums, added)
        new = old._replace(sums=sums, solution=condition(design.pattern, given.precision, sums)[0])
        # The penalised misfit grows by the product of the residuals before and after.
        before, after = self.at_rows(data), new.at_rows(data)
        products = (data.y - before.mean) * (data.y - after.mean)
        assert data.error_variance is not None
        misfit = data.counts @ (products / (before.noise + data.error_variance))
        growth = new.solution.log_determinant - self.solution.log_determinant
        return new._replace(
            log_evidence=self.log_evidence - (growth + added.log_noise + misfit) / 2,
            effective_size=effective_size(new.sums, new.solution),
            low=np.minimum(self.low, data.X.min(axis=0)),
            high=np.maximum(self.high, data.X.max(axis=0)),
            r_squared=np.array(np.nan),
            rows=self.rows + data.counts.sum(),
            errors_mark=self.errors_mark if rows.error_variance is None else (),
        )
