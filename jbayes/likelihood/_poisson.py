"""Counts."""

from jbayes._distributions.poisson import PoissonLogNormal
from jbayes._runtime.backend import special, xp
from jbayes._runtime.numbers import in_row, require
from jbayes._runtime.trees import Array
from jbayes.likelihood._base import Likelihood


class Poisson(Likelihood):
    """y is a count with mean exp(f).

    Example:
        >>> x, counts = [0, 0, 1, 1], [2, 4, 10, 14]
        >>> line = jb.basis.Constant() + jb.basis.Linear()
        >>> post = jb.fit(x, counts, line, likelihood=jb.likelihood.Poisson())
        >>> np.exp(post.weights.mean).round(6).tolist()
        [3.0, 4.0]
    """

    _shift_per_variance = 0.5

    def log_density(self, y: Array, f: Array) -> Array:
        return y * f - xp.exp(f) - special.gammaln(y + 1)

    def check(self, y: Array) -> None:
        bad = (y < 0) | (y.astype(float) % 1 > 0)
        require(
            ~bad,
            f"Under Poisson, y must be whole numbers, zero or more, and is not{in_row(bad)}. "
            "Correct it, or make it NaN to leave the row out.",
        )

    def start(self, y: Array) -> Array:
        return xp.log(y + 0.5)

    def predictive(self, mean: Array, variance: Array) -> PoissonLogNormal:
        return PoissonLogNormal(mean, variance)
