"""The answers to every question of a process that is held through its rows' neighbours."""

import functools

import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._model.protocols import Drawn, Moments
from jbayes._runtime.backend import xp
from jbayes._runtime.blas import blas_on_one_thread
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import Array, in_trace, to_numpy
from jbayes._solvers.nearby import draws, posterior
from jbayes._solvers.nearby.functionals import of_sums
from jbayes._solvers.nearby.predict import Answers, Question, over_places
from jbayes._solvers.process import predict
from jbayes._solvers.process.latent import ProcessLatent
from jbayes._solvers.process.posterior import AtRows, columns_of, design_of, place_of, process_of
from jbayes.basis._sites import Sites


def _require_no_trace(question: str) -> None:
    if in_trace():
        raise InputError(
            f"This fit holds its rows through their neighbours, so {question} cannot run under "
            "jit, vmap or grad. Call it outside, or fit with prior=jb.prior.Matern()."
        )


class NearbyLatent(ProcessLatent):
    """Each answer draws on the nearest rows, and on clusters of the rest."""

    __slots__ = ()

    @staticmethod
    def solve(model: Model, rows: Rows, outlying: Array, offset: Array) -> posterior.Nearby:
        with blas_on_one_thread(), np.errstate(all="ignore"):
            return posterior.solve(*to_numpy((model, rows, outlying, offset)))

    def at_rows(self) -> AtRows:
        return self.solution.at_rows

    @property
    def _square_unit(self) -> Array:
        process = process_of(self.model)
        return process.inflation * process.scale**2

    def _in_units(self, found: Answers, *, noisy: bool = False, offset: bool = True) -> Array:
        variance = found.scale * found.variance + found.doubt + (found.added**2).sum(axis=1)
        variance = variance + found.noise if noisy else variance
        mean = (self.offset if offset else 0) + process_of(self.model).scale * found.mean
        return xp.stack([mean, self._square_unit * variance])

    def _moments(self, sites: Sites, question: Question, **options: bool) -> Moments:
        return tuple(
            over_places(self, sites, lambda found: self._in_units(found, **options), question)
        )

    def mean_at(self, sites: Sites) -> Array:
        return self._moments(sites, Question())[0]

    def noise_at(self, sites: Sites) -> Array:
        def noises(found: Answers) -> Array:
            return (self._square_unit * found.noise)[None]

        return over_places(self, sites, noises, Question())[0]

    def moments(self, sites: Sites, noise: Array) -> Moments:
        mean, variance = self._moments(sites, Question())
        return mean, variance + noise.astype(variance.dtype)

    def predictive(self, sites: Sites) -> Moments:
        return self._moments(sites, Question(), noisy=True)

    def term_moments(self, index: int, sites: Sites) -> Moments:
        if index == place_of(self.model):
            return self._moments(sites, Question(alone=True), offset=False)
        function = functools.partial(predict.term_moments, index=index)
        return predict.over_sites(function, self, sites, 2)

    def slope_moments(self, sites: Sites, column: int) -> Moments:
        length = predict.slope_step(self, column)

        def slopes(found: Answers) -> Array:
            return self._in_units(found, offset=False) / xp.stack([length, length**2])[:, None]

        return tuple(
            over_places(self, sites, slopes, Question(length * np.eye(sites.width)[column]))
        )

    def _of_sums(self, X: Array, shares: Array, sums: Array) -> Moments:
        model, found = to_numpy((self.model, self.solution))
        process, design = process_of(model), np.asarray(design_of(model, X))
        place = process.frame.placed(columns := columns_of(model, X))
        with blas_on_one_thread():
            mean, joint = of_sums(process, found, place, design, shares, sums)
        joint = joint + np.diag(np.bincount(sums, shares**2 * process.doubt(columns)))
        return process.scale * mean, np.asarray(self._square_unit) * joint

    def weighted_sum(self, sites: Sites, shares: Array) -> Moments:
        _require_no_trace("average")
        X, shares = np.asarray(sites.points(), float), np.asarray(shares, float).ravel()
        X, shares = X[shares > 0], shares[shares > 0]
        mean, joint = self._of_sums(X, shares, np.zeros(len(X), int))
        return np.asarray(self.offset * shares.sum() + mean[0]), np.asarray(joint[0, 0].clip(0))

    def joint_covariance(self, X: Array) -> Array:
        """Its diagonal is that of `moments`."""
        _require_no_trace("covariance")
        if not len(X := np.asarray(X, float)):
            return np.zeros((0, 0))
        joint = self._of_sums(X, np.ones(len(X)), np.arange(len(X)))[1]
        ratio = np.sqrt(self._moments(Sites((X,)), Question())[1] / np.diag(joint))
        return np.outer(ratio, ratio) * (joint + joint.T) / 2

    def draw(self, key: Array, count: int) -> Drawn:
        _require_no_trace("draw")
        return draws.draw(self, key, count)
