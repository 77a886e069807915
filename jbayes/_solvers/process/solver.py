"""The exact process as a solver: it has an evidence, but leaves predictions to a basis."""

from typing import NamedTuple

import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.model import as_unit
from jbayes._model.protocols import Derivatives
from jbayes._parameters.space import Space
from jbayes._runtime.backend import xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, to_numpy
from jbayes._solvers.process.exact import Component, Curvature, curvature
from jbayes.prior import Isotropic, Prior
from jbayes.prior._spectral import Spectral

# Up to this many rows, a step takes NumPy little longer than it takes compiled code.
_FEW_ROWS = 512
# A relative error above this would hide the gains that a search looks for.
_NOISY = 1e-5

# The priors and the noise. The exact process has no basis.
Hyperparameters = tuple[tuple[Prior, ...], Array]


class NoDigitsError(Exception):
    """The noise has fallen so far that the covariance of y is singular to working precision."""


def _logarithms(values: Hyperparameters) -> list[Array]:
    """The hyperparameters in the order of `Curvature`. Columns may share one lengthscale."""
    found = []
    for prior in values[0]:
        if isinstance(prior, Spectral):
            found += [prior.lengthscale, prior.variance]
        elif isinstance(prior, Isotropic):
            found.append(1 / prior.precision)
    return [xp.log(xp.atleast_1d(value)) for value in (*found, as_unit(values[1]))]


def _components(priors: tuple[Prior, ...], inputs: list[Array]) -> tuple[list[Component], Array]:
    """The parts of y's covariance, and the flat features."""
    components, flat = [], [xp.zeros((len(inputs[0]), 0))]
    for prior, points in zip(priors, inputs, strict=True):
        if isinstance(prior, Spectral):
            scaled = points / xp.reshape(prior.lengthscale, (1, -1))
            components.append(Component(prior.variance, scaled, prior.smoothness))
        elif isinstance(prior, Isotropic):
            components.append(Component(1 / prior.precision, points, None))
        else:
            flat.append(points)
    return components, xp.concatenate(flat, axis=1)


@kernel()
def _curvature(values: Hyperparameters, inputs: list[Array], rows: Rows) -> Curvature:
    (priors, noise), errors = values, rows.error_variance
    own = xp.zeros_like(rows.y) if errors is None else errors
    parts = _components(priors, inputs)
    return curvature(*parts, rows.y, rows.counts, noise, own)


class ExactProcess(NamedTuple):
    """Rows under `Flat`, `Isotropic` and `Spectral` priors. Its `Space` holds `Hyperparameters`."""

    inputs: list[Array]  # for each term: its features, or the centred columns of its process
    rows: Rows

    def differentiate(self, space: Space, point: Array) -> Derivatives:
        """Its `condition` gives the `Curvature`, which has the residuals."""
        step = _curvature.using("numpy" if len(self.rows.y) <= _FEW_ROWS else "optimised")
        at = to_numpy(step(values := space.at(point), *self))
        if not at.error < _NOISY:
            raise NoDigitsError
        widths: list[int] = []
        for prior, points in zip(values[0], self.inputs, strict=True):
            widths += (
                [points.shape[1], 1]
                if isinstance(prior, Spectral)
                else [1] * isinstance(prior, Isotropic)
            )
        pairs = zip(space.linearise(_logarithms, point)[1], [*widths, 1], strict=True)
        chain = np.hstack([np.broadcast_to(change, (len(point), n)) for change, n in pairs])
        return Derivatives(
            at.value, chain @ at.gradient, chain @ at.information @ chain.T, lambda _: at
        )
