"""What `fit` returns."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jbayes._foundation.columns import Columns
from jbayes._foundation.distributions import Distribution, Normal
from jbayes._foundation.errors import InputError
from jbayes._foundation.precision import for_caller, in_float64
from jbayes._foundation.student import StudentT
from jbayes._foundation.trees import Array, namespace
from jbayes._gaussian.belief import Belief
from jbayes._gaussian.predict import mean_at, moments_at
from jbayes._interchange.grid import read_where
from jbayes._models.diagnose import require_finite_features
from jbayes._models.estimate import centre
from jbayes._models.specify import as_given
from jbayes._models.weights import NormalWeights, StudentWeights, uncentred


class Posterior(eqx.Module):
    """A fitted model: an immutable pytree.

    `where` is an array or frame of points shaped like X, or a `jb.Grid`. If y was (n, k), every
    array has a last axis of length k, and `basis` and `prior` are tuples with an entry for each.
    """

    _beliefs: tuple[Belief, ...]
    _columns: Columns = eqx.field(static=True)
    _has_outputs: bool = eqx.field(static=True)
    _listed_priors: bool = eqx.field(static=True)

    def _each(self, function: Callable[[Belief], Any]) -> Any:
        """`function` of each output, stacked along a last axis if y had one."""
        results = [function(belief) for belief in self._beliefs]
        if not self._has_outputs:
            return results[0]
        return jax.tree.map(
            lambda *parts: namespace(*parts).stack(parts, axis=-1), *for_caller(results)
        )

    def _distribution(self, where: Any, *, noisy: bool) -> Distribution:
        sites = read_where(where, self._columns, 2 * len(self._beliefs))
        mean, square = self._each(
            lambda b: moments_at(b, sites, b.model.noise if noisy else np.zeros(()))
        )
        require_finite_features(mean, "where")
        df = self._each(lambda belief: belief.df)
        return Normal(mean, square) if df is None else StudentT(mean, square, df)

    @in_float64
    def predict(self, where: Any) -> Distribution:
        """The distribution of a new observation at each place: the function plus noise."""
        return self._distribution(where, noisy=True)

    @in_float64
    def latent(self, where: Any) -> Distribution:
        """The distribution of the function at each place, without noise."""
        return self._distribution(where, noisy=False)

    @in_float64
    def predict_mean(self, where: Any) -> Array:
        """The mean at each place, with no work spent on variances."""
        sites = read_where(where, self._columns, len(self._beliefs))
        mean = self._each(lambda belief: mean_at(belief.model.basis, belief.mean, sites))
        require_finite_features(mean, "where")
        return mean

    @property
    @in_float64
    def weights(self) -> NormalWeights | StudentWeights:
        """The distribution of the weights, with their joint `.covariance`."""
        if len({belief.mean.shape for belief in self._beliefs}) > 1:
            raise InputError("Auto chose bases of different sizes for the outputs; fit each alone.")
        (mean, square, joint), df = self._each(uncentred), self._each(lambda belief: belief.df)
        return (
            NormalWeights(mean, square, joint)
            if df is None
            else StudentWeights(mean, square, df, joint)
        )

    @property
    def log_evidence(self) -> Array:
        """log p(y | hyperparameters), with flat weights integrated out and no hyperprior."""
        return for_caller(self._each(lambda belief: belief.log_evidence))

    @property
    def noise_variance(self) -> Array:
        """The variance of the noise. Where it was integrated out, this is RSS / (n - M)."""
        return for_caller(self._each(lambda belief: belief.model.noise))

    @property
    def converged(self) -> Array:
        """Whether the fit is sound. Check it under `jit` and `vmap`, where nothing can raise."""
        return for_caller(self._each(lambda belief: belief.converged))

    @property
    def basis(self) -> Any:
        """The basis, with `Auto` replaced by what it chose."""
        found = tuple(centre(belief.model.basis, None) for belief in self._beliefs)
        return found if self._has_outputs else found[0]

    @property
    def prior(self) -> Any:
        """The prior with learned values filled in: a list by term, unless one prior says it all."""
        found = tuple(as_given(belief.model, self._listed_priors) for belief in self._beliefs)
        return found if self._has_outputs else found[0]

    def __repr__(self) -> str:
        sizes = ", ".join(dict.fromkeys(f"{belief.mean.shape[-1]:,}" for belief in self._beliefs))
        outputs = f", {len(self._beliefs)} outputs" if self._has_outputs else ""
        return f"Posterior({self._columns.width} column(s), {sizes} weights{outputs})"
