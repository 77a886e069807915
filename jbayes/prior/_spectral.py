"""Stationary Gaussian processes, as priors over the weights of sines or of kernel functions."""

import abc
import functools
import math
from typing import Any, ClassVar

import equinox as eqx
import numpy as np

from jbayes._parameters.learn import as_hyperparameter, is_learned
from jbayes._runtime.backend import cond, special, stop_gradient, xp
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_positive
from jbayes._runtime.trees import Array, add_up, namespace, replace
from jbayes.basis._auto import Auto
from jbayes.basis._base import Basis, shape_of
from jbayes.basis._kernel import CLOSED_FORMS, Kernel
from jbayes.basis._sine import Sine
from jbayes.basis._sites import Form, Sites, column_sums
from jbayes.prior._base import Prior, along, per_axis, require_one_per_axis
from jbayes.prior._waves import Waves, quadrature

_NOTHING = 1e-9
# Every basis misses at least this share of the variance. Without it, rows with no noise would take
# a very smooth process to where even QR keeps no digits.
_ROUNDING = 1e-18


def sines(term: Basis) -> tuple[Sine, ...]:
    """The sine factors of a term."""
    return tuple(factor for factor in term.factors if isinstance(factor, Sine))


class Spectral(Prior):
    """A prior that gives each sine the spectral density of a kernel at its frequency.

    Two corrections keep the uncertainty honest. The kernel's variance above the top frequency is
    counted as noise in the fit and added to the latent variance. Beyond the data, the variance
    that the box's edge suppresses is restored, so that far away it is the prior's. A `Kernel`
    basis gets the same two, from what its points fail to explain.
    """

    spans_terms: ClassVar[bool] = False
    amplitude: ClassVar[tuple[str, int]] = ("variance", 1)
    has_shape: ClassVar[bool] = True

    lengthscale: Any
    variance: Any

    @abc.abstractmethod
    def log_density(self, square: Array, dimensions: int) -> Array:
        """The log spectral density at |ω|² = `square`, for unit variance and lengthscales."""

    @abc.abstractmethod
    def mixture(self, cutoff: Array) -> tuple[Array, Array]:
        """Nodes g and weights that write the spectrum as a mixture of normals of precision g.

        It need hold only at frequencies above `cutoff`.
        """

    @property
    def smoothness(self) -> float:
        """ν, which is infinite unless the kernel is Matérn's."""
        return math.inf

    def objection(self, term: Basis) -> str | None:
        if isinstance(term, Auto | Kernel):
            return None
        if all(isinstance(f, Sine) for f in term.factors) and len(term.reads) == len(term.factors):
            return None
        return f"{type(self).__name__} needs Auto, Kernel, or Sine factors over different columns"

    def check(self, term: Basis) -> None:
        require_one_per_axis(self.lengthscale, "lengthscale", len(term.reads))

    def lend_kernel(self, term: Basis) -> Basis:
        """The term, told which correlation function to use if it is a `Kernel`."""
        if not isinstance(term, Kernel):
            return term
        if self.smoothness not in (*CLOSED_FORMS, math.inf):
            raise InputError(
                f"A Kernel basis needs nu in {list(CLOSED_FORMS)}, not {self.smoothness:g}."
            )
        return replace(
            term, nu=self.smoothness, lengthscale=None, whitener=None, missed=np.zeros(())
        )

    def within_box(self, term: Basis) -> "Spectral":
        """The prior, with a lengthscale that nothing else restrains kept below the box's width.

        Longer ones all look alike inside the box, so the evidence can drift on for ever while the
        variance, which applies beyond the data, grows to make up for it.
        """
        node = self.lengthscale
        if not sines(term) or not is_learned(node) or node.hyperprior is not None:
            return self
        widths = [sine.high - sine.low for sine in sines(term)]
        library = namespace(node.low, node.high, *widths)
        most = per_axis(library.stack(widths))
        low, high = (
            library.broadcast_to(library.squeeze(end), most.shape) for end in (node.low, node.high)
        )
        most = library.where(high < np.inf, high, library.maximum(most, 2 * low))
        return replace(self, lengthscale=replace(node, high=most))

    def _lengthscales(self, term: Basis) -> Array:
        return xp.broadcast_to(self.lengthscale, (len(term.reads),))

    def shapes(self, term: Basis) -> Any:
        return self.lengthscale if isinstance(term, Kernel) else None

    def shape(self, term: Basis) -> Basis:
        return term.at(self.lengthscale) if isinstance(term, Kernel) else term

    def log_variance(self, term: Basis) -> Array:
        if isinstance(term, Kernel):
            return xp.full(term.size, xp.log(self.variance))
        lengths, rank = self._lengthscales(term), len(term.factors)
        square = add_up(
            along(np.arange(1.0, sine.size + 1) * (sine.spacing * lengths[k]), k, rank) ** 2
            for k, sine in enumerate(sines(term))
        )
        scale = xp.log(self.variance) + xp.log(lengths).sum()
        return scale + self.log_density(square, rank).ravel()

    def typical(self, term: Basis, extent: Array, roughness: Array) -> dict[str, Array]:
        if isinstance(term, Kernel):
            spread = xp.stack([extent[index] for index in term.reads]) * math.sqrt(len(term.reads))
            return {"lengthscale": per_axis(spread * 0.1**roughness), "variance": xp.ones(())}
        shortest = xp.stack([3 / (sine.size * sine.spacing) for sine in sines(term)])
        longest = xp.maximum(xp.stack([extent[sine.index] for sine in sines(term)]), shortest)
        lengths = longest * (shortest / longest) ** roughness
        return {"lengthscale": per_axis(lengths), "variance": xp.ones(())}

    def mass_above(self, cutoffs: Array) -> Array:
        """The share of the variance outside the box |ωₐℓₐ| < cutoffs[a]."""
        nodes, weights = self.mixture(stop_gradient(cutoffs.min()))
        beyond = special.erfc(cutoffs[:, None] * xp.sqrt(nodes / 2)[None, :])
        return weights @ functools.reduce(lambda a, b: a + b - a * b, beyond)

    def _cutoffs(self, term: Basis) -> Array:
        top = xp.stack([(sine.size + 0.5) * sine.spacing for sine in sines(term)])
        return top * self._lengthscales(term)

    def remainder(self, term: Basis) -> Array:
        if isinstance(term, Kernel):
            return self.variance * term.missed
        return self.variance * (self.mass_above(self._cutoffs(term)) + _ROUNDING)

    def waves(self, term: Basis) -> tuple[Waves | None, Waves | None]:
        if isinstance(term, Kernel):
            indices, origin = term.reads, term.points[0]
        else:
            indices = tuple(sine.index for sine in sines(term))
            origin = xp.stack([sine.low for sine in sines(term)])

        cutoffs = None if isinstance(term, Kernel) else self._cutoffs(term)

        def part(beyond: bool) -> Waves:
            scaled, weights = quadrature(self.log_density, len(indices), cutoffs, beyond=beyond)
            return Waves(
                indices, origin, scaled / (np.pi * self._lengthscales(term))[None, :], weights
            )

        return None if cutoffs is None else part(beyond=True), part(beyond=False)

    def restore(self, variance: Array, term: Basis, sites: Sites, low: Array, high: Array) -> Array:
        if isinstance(term, Kernel):
            explained = column_sums(sites.factor(term).band.values ** 2)
            explained = explained.reshape(sites.column(term.reads[0]).shape)
            lacking = self.variance * xp.maximum(1 - explained, 0) - self.remainder(term)
            return variance + lacking.astype(variance.dtype)
        depths = [_depth(sine, sites.column(sine.index), low, high) for sine in sines(term)]

        def restored() -> Array:
            squares = [
                factor._replace(band=factor.band._replace(values=factor.band.values**2))
                for factor in sites.afresh().features(term)
            ]
            variances = xp.exp(self.log_variance(term)).reshape(shape_of(term))
            whole = sites.constant(self.variance - self.remainder(term))
            lacking = xp.maximum(sites.total([whole, Form(-variances, squares)]), 0)
            shares = [(depth**4).astype(variance.dtype) for depth in depths]
            return variance + functools.reduce(xp.maximum, shares) * lacking

        # A grid often passes the last row by a hair, which adds nothing beside the remainder.
        most = self.variance * xp.stack([depth.max() for depth in depths]).max() ** 4
        return cond(most > _NOTHING * self.remainder(term), restored, lambda: variance)


def _depth(sine: Sine, x: Array, low: Array, high: Array) -> Array:
    """0 within the data's range, rising to 1 at the edge of the box and staying there."""
    first, last = low[sine.index], high[sine.index]
    distance = xp.maximum(xp.maximum(first - x, x - last), 0)
    margin = xp.where(x < first, first - sine.low, sine.high - last)
    return distance / xp.where(distance > 0, xp.maximum(margin, distance), 1)


class Matern(Spectral):
    """The Matérn process, whose functions have ⌈ν⌉ - 1 derivatives.

    Args:
        nu: The smoothness ν, always held fixed.
        lengthscale: One for all axes, or one for each. Left out, one for each is learned.
        variance: The variance of the function at a point. Left out, it is learned.
    """

    nu: float = eqx.field(static=True)

    def __init__(self, nu: Any = 2.5, lengthscale: Any = None, variance: Any = None) -> None:
        self.nu = float(as_positive(nu, "nu", rank=0))
        self.lengthscale = as_hyperparameter(lengthscale, "lengthscale", rank=1)
        self.variance = as_hyperparameter(variance, "variance")

    @property
    def smoothness(self) -> float:
        return self.nu

    def log_density(self, square: Array, dimensions: int) -> Array:
        # Rasmussen and Williams (2006), equation 4.15, in angular frequency.
        half = dimensions / 2
        gammas = math.lgamma(self.nu + half) - math.lgamma(self.nu)
        constant = gammas + half * math.log(2 * math.pi / self.nu)
        return constant - (self.nu + half) * xp.log1p(square / (2 * self.nu))

    def mixture(self, cutoff: Array) -> tuple[Array, Array]:
        # The spectrum is Student-t, so g is Gamma(ν, ν): the trapezoid rule in log g. The higher
        # the cutoff, the lower the precisions that reach it, and the nodes move down with them.
        centred = np.linspace(-50, 6, 128) / math.sqrt(max(self.nu, 1))
        log_nodes = centred - xp.log1p(xp.minimum(cutoff, 1e100) ** 2 / (2 * self.nu))
        total = np.exp(self.nu * (1 + centred - np.exp(centred))).sum()
        return xp.exp(log_nodes), xp.exp(self.nu * (1 + log_nodes - xp.exp(log_nodes))) / total


class SquaredExponential(Spectral):
    """The process with kernel variance · exp(-r²/2ℓ²), whose functions are infinitely smooth.

    Args:
        lengthscale: ℓ: one for all axes, or one for each. Left out, one for each is learned.
        variance: The variance of the function at a point. Left out, it is learned.
    """

    def __init__(self, lengthscale: Any = None, variance: Any = None) -> None:
        self.lengthscale = as_hyperparameter(lengthscale, "lengthscale", rank=1)
        self.variance = as_hyperparameter(variance, "variance")

    def log_density(self, square: Array, dimensions: int) -> Array:
        return 0.5 * (dimensions * math.log(2 * math.pi) - square)

    def mixture(self, cutoff: Array) -> tuple[Array, Array]:
        return np.ones(1), np.ones(1)
