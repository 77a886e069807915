"""What `sample` returns."""

import functools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jbayes._foundation.components import Normals
from jbayes._foundation.mixture import Mixture, spaced
from jbayes._foundation.precision import in_float64
from jbayes._foundation.trees import Array, replace
from jbayes._gaussian.predict import moments_at
from jbayes._inference import draws
from jbayes._interchange.grid import read_where
from jbayes._models.posterior import Posterior
from jbayes._sampling.mixing import Output, mix
from jbayes._sampling.target import Regression
from jbayes.basis._sites import Sites

# Each block of cells factorises every component again, so blocks are as large as memory likes.
_CELLS_AT_ONCE = 4096

_belief = jax.jit(Regression.belief)


class Predictor:
    """The draws of each output, and a posterior with their mixed moments, made when first used."""

    def __init__(self, outputs: Sequence[Output], at_mode: Posterior) -> None:
        self.outputs, self.at_mode = outputs, at_mode

    @functools.cached_property
    def mixed(self) -> Posterior:
        with jax.enable_x64(True):
            return replace(self.at_mode, _beliefs=tuple(map(mix, self.outputs)))

    def components(self, sites: Sites, noisy: bool, cells: np.ndarray) -> Normals:
        """The distributions, under each of some draws, at flat positions in a prediction."""
        chosen = spaced(self.outputs[0].draws)
        place, which = np.divmod(cells, len(self.outputs))
        moments = np.empty((2, len(chosen), len(cells)))
        for number in np.unique(which):
            output, mine = self.outputs[number], which == number
            target, points = jax.device_put(output.target), Sites((_points(sites, place[mine]),))
            for row, draw in enumerate(chosen):
                belief = _belief(target, [x[draw] for x in output.values])
                noise = belief.model.noise if noisy else np.zeros(())
                moments[:, row, mine] = moments_at(belief, points, noise)
        return Normals(*moments)


def _points(sites: Sites, places: np.ndarray) -> np.ndarray:
    """The points at some flat positions, without listing a whole grid."""
    if sites.layout is None:
        return np.asarray(sites.axes[0])[places]
    index = np.unravel_index(places, sites.shape)
    return np.stack([np.asarray(sites.axes[k])[index[k]] for k in np.argsort(sites.layout)], axis=1)


class Draws(draws.Draws):
    """Draws of "weights", "noise_variance" and each learned hyperparameter of the prior.

    `where` is points or a `jb.Grid`, as for a posterior. Means and variances cost what those of a
    single fit do. Quantiles and probabilities are the mixture's, and cost a fit for each component.
    """

    _predictor: Predictor = eqx.field(static=True)

    def _mixture(self, where: Any, *, noisy: bool) -> Mixture:
        mixed = self._predictor.mixed
        moments = (mixed.predict if noisy else mixed.latent)(where)
        sites = read_where(where, mixed._columns, 0)
        components = functools.partial(self._predictor.components, sites, noisy)
        return Mixture(moments.mean, moments.variance, components, _CELLS_AT_ONCE)

    @in_float64
    def predict(self, where: Any) -> Mixture:
        """The distribution of a new observation at each place, over all draws."""
        return self._mixture(where, noisy=True)

    @in_float64
    def latent(self, where: Any) -> Mixture:
        """The distribution of the function at each place, over all draws."""
        return self._mixture(where, noisy=False)

    def predict_mean(self, where: Any) -> Array:
        """The mean at each place, with no work spent on variances."""
        return self._predictor.mixed.predict_mean(where)

    @property
    def basis(self) -> Any:
        """The basis, with `Auto` replaced by what it chose."""
        return self._predictor.at_mode.basis

    def __repr__(self) -> str:
        return draws.Draws.__repr__(self)
