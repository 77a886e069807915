"""Normal noise."""

import math

from jbayes._distributions.symmetric import Normal
from jbayes._runtime.backend import xp
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import Array
from jbayes.likelihood._base import Likelihood


class Gaussian(Likelihood):
    """y is f plus normal noise: the default, under which f is integrated out exactly.

    Give the variance of the noise, or a start for it, as `jb.fit(..., noise_variance=)`.

    Attributes:
        noise_variance: In `post.likelihood`, the variance of the noise.
    """

    noise_variance: Array | None

    def __init__(self) -> None:
        self.noise_variance = None

    def _variance(self) -> Array:
        if self.noise_variance is None:
            raise InputError("Gaussian() has no variance until it is fitted; use post.likelihood.")
        return self.noise_variance

    def log_density(self, y: Array, f: Array) -> Array:
        variance = self._variance()
        return -0.5 * (xp.log(2 * math.pi * variance) + (y - f) ** 2 / variance)

    def predictive(self, mean: Array, variance: Array) -> Normal:
        return Normal(mean, variance + self._variance())
