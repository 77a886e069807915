"""Least squares, for comparison with the Bayesian fit."""

from typing import Any

import numpy as np

from jbayes._api.outputs import outputs
from jbayes._api.posterior import Posterior
from jbayes._data.observations import read_for
from jbayes._data.where import read_where
from jbayes._display.describe import per_second
from jbayes._display.text import Text, left_out, numbers, table
from jbayes._distributions.symmetric import Normal
from jbayes._inference.dense import fit_dense
from jbayes._model import naming
from jbayes._model.specify import as_basis, specify
from jbayes._parameters.space import unknowns
from jbayes._runtime.errors import InputError
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import Array, Module, namespace
from jbayes.basis import Basis
from jbayes.prior import Flat

_MOST_ROWS = 20
_FLAT = Flat()


class MaximumLikelihood(Module):
    """Point estimates, with no uncertainty about the weights."""

    _posterior: Posterior

    @property
    @in_float64
    def weights(self) -> Array:
        """The weights that minimise the residual sum of squares."""
        return self._posterior._each(lambda latent: latent.weights()[0])

    @property
    def noise_variance(self) -> Array:
        """The residual sum of squares divided by n."""
        return self._posterior._read(lambda latent: latent.mean_square)

    @property
    def converged(self) -> Array:
        """Whether the weights are determined. Outside `jit` and `vmap`, failure raises."""
        return self._posterior.converged

    @in_float64
    def predict(self, where: Any) -> Normal:
        """The distribution of a new observation, whose variance is the same everywhere."""
        post = self._posterior
        sites = read_where(where, post._columns, post._count)
        mean = post._each(lambda latent: latent.mean_at(sites))
        noise = post._each(lambda latent: latent.mean_square)
        square = namespace(mean, noise).broadcast_to(noise, mean.shape)
        return Normal(mean, square, _places=post._places(where, sites))

    def summary(self) -> Text:
        """The first few weights and the noise, as text."""
        post = self._posterior
        names = naming.feature_names(post._latents[0].model.basis, post._columns)
        rows = list(zip(names, map(numbers, np.asarray(self.weights)[:_MOST_ROWS]), strict=False))
        rows += [("…", "")] * (len(names) > _MOST_ROWS)
        lines = table(["estimate"], [*rows, ("noise_variance", numbers(self.noise_variance))])
        missing = (latent.tally().missing for latent in post._latents)
        return Text(
            "\n".join([repr(self), *lines, *per_second(post._columns), *left_out(*missing)])
        )

    def __repr__(self) -> str:
        return repr(self._posterior).replace("Posterior", "MaximumLikelihood", 1)


@in_float64
def maximum_likelihood(
    X: Any, y: Any = None, basis: Basis | None = None, *, sample_weight: Any = None
) -> MaximumLikelihood:
    """The least-squares weights (ΦᵀΦ)⁻¹Φᵀy, and the noise variance RSS / n.

    Raises `SingularError`, naming the features, where the rows give no stable answer.

    Example:
        >>> line = jb.basis.Constant() + jb.basis.Linear()
        >>> jb.maximum_likelihood([0, 1, 2], [1, 3, 5], line).weights.round(6).tolist()
        [1.0, 2.0]
    """
    basis = as_basis(basis)
    data = read_for(basis, X, y, sample_weight)
    # Any noise gives these weights. The least one makes the accuracy guard protect the RSS.
    spec = specify(basis.bind(data.columns), _FLAT, np.float64(1e-100))
    if unknowns(spec):
        raise InputError("maximum_likelihood learns nothing inside a basis; fix it, or use jb.fit.")
    latents = tuple(fit_dense(rows, spec, data.columns) for rows in outputs(data))
    return MaximumLikelihood(Posterior(latents, data.columns, data.y.ndim == 2, False))
