"""Markov random fields on the meshes of a lattice."""

import math
from typing import Any, ClassVar, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._parameters.learn import Learn, as_hyperparameter, as_location, is_learned
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import require
from jbayes._runtime.trees import Array, replace
from jbayes.basis._auto import Auto
from jbayes.basis._base import Basis
from jbayes.basis._lattice import Lattice
from jbayes.prior import _differences as differences
from jbayes.prior._base import Prior
from jbayes.prior._differences import Operator
from jbayes.prior._waves import Waves, quadrature

# The shortest length that is learned on the finest mesh, in cells.
_SHORTEST = 0.1
# The longest that is learned on any mesh, in its own cells. A longer one would cost digits.
_LONGEST = 300.0
# The greatest size of a learned tilt. At 1 the operator is singular.
_MOST_TILT = 0.995
# The logarithms of the times whose heat kernels add up to a correlation function.
_LOG_TIMES = np.linspace(-14, 4, 48)


class _ByScale(NamedTuple):
    """A distribution with an entry for each mesh, applied along every axis."""

    distribution: Any

    def log_prob(self, value: Array) -> Any:
        return self.distribution.log_prob(value.mT)


def _filled(value: Any, name: str, shape: tuple[int, ...]) -> Any:
    """A hyperparameter with one value for each mesh, or for each mesh and axis."""

    def full(array: Array) -> Array:
        array = array.reshape(array.shape + (1,) * (len(shape) - array.ndim))
        if array.ndim > len(shape) or not all(map(lambda a, b: a in (1, b), array.shape, shape)):
            raise InputError(
                f"{name} has shape {array.shape}, but the lattice has {shape[0]} scale(s); give "
                f"one value, one for each scale, or shape {shape}."
            )
        return np.broadcast_to(array, shape).copy()

    if not is_learned(value):
        return full(value)
    initial = None if value.initial is None else full(value.initial)
    if hasattr(value.hyperprior, "support") and value.low.ndim == 1 < len(shape):
        value = replace(value, hyperprior=_ByScale(value.hyperprior))
    return replace(value, initial=initial, low=full(value.low), high=full(value.high))


def _as_tilt(value: Any, name: str) -> Any:
    value = Learn() if value is None else value
    if is_learned(value) and value.initial is None:
        low = -1.0 if value.open_below else value.low
        value = replace(value, initial=np.array((low + np.minimum(value.high, 1)) / 2))
    value = as_location(value, name, rank=1)
    require(abs(value.initial if is_learned(value) else value) < 1, f"{name} must lie within ±1.")
    if not is_learned(value):
        return value
    low, high = (np.clip(end, -_MOST_TILT, _MOST_TILT) for end in (value.low, value.high))
    return replace(value, low=low, high=high, unit=np.array(0.5))


def _bounded(length: Any, least: Array, most: Array) -> Any:
    """A length with these bounds, where it is learned and has none of its own."""
    if not is_learned(length):
        return length
    high = np.where(np.isinf(length.high), most + length.low, length.high)
    return replace(
        length, low=np.where(length.low > 0, length.low, np.minimum(least, high / 2)), high=high
    )


class Markov(Prior):
    """An independent Markov random field on each mesh of a `Lattice`.

    Each has a spectrum of the form 1 / (1 + 2ωᵀHω + (ωᵀJω)²), so its precision is sparse. H holds
    the `lengthscale`, over which the field forgets its value, and J the `grain`, below which it is
    smooth; between the two it is rough at every scale. With J = H it is a Matérn process, of
    ν = 1 in a plane and 3/2 on a line (Lindgren, Rue and Lindström, 2011).

    Every argument is one value, or one for each mesh, finest first. Left out, each is learned.

    Args:
        lengthscale: As for `Matern`. With shape (scales, 2), one for each mesh and axis.
        variance: The variance of a mesh's field at a point.
        tilt: From -1 to 1, the correlation of H. With 0, features line up with the axes; as it
            grows, they stretch along the diagonal on which both columns rise. Unused on a line.
        grain: Like `lengthscale`, for J.
        grain_tilt: Like `tilt`, for J.
    """

    spans_terms: ClassVar[bool] = False

    lengthscale: Any
    variance: Any
    tilt: Any
    grain: Any
    grain_tilt: Any

    def __init__(
        self,
        lengthscale: Any = None,
        variance: Any = None,
        *,
        tilt: Any = None,
        grain: Any = None,
        grain_tilt: Any = None,
    ) -> None:
        self.lengthscale = as_hyperparameter(lengthscale, "lengthscale", rank=2)
        self.variance = as_hyperparameter(variance, "variance", rank=1)
        self.grain = as_hyperparameter(grain, "grain", rank=2)
        self.tilt, self.grain_tilt = _as_tilt(tilt, "tilt"), _as_tilt(grain_tilt, "grain_tilt")

    def objection(self, term: Basis) -> str | None:
        return None if isinstance(term, Lattice | Auto) else "Markov needs a Lattice or Auto"

    def log_variance(self, term: Basis) -> NoReturn:
        refuse_dense_use()

    def fitted_to(self, lattice: Lattice) -> "Markov":
        """The prior with every value spelt out for each mesh, and with bounds that suit them."""
        cells, found = lattice.cells, {}
        # Below one cell, a coarse field would only add a pattern in step with its mesh.
        least = np.concatenate([_SHORTEST * cells[:1], cells[1:]])
        for name in ("lengthscale", "grain"):
            length = _filled(getattr(self, name), name, cells.shape)
            found[name] = _bounded(length, least, _LONGEST * cells)
        for name in ("tilt", "grain_tilt"):
            tilt = getattr(self, name) if cells.shape[1] == 2 else np.zeros(())
            found[name] = _filled(tilt, name, cells.shape[:1])
        return replace(self, variance=_filled(self.variance, "variance", cells.shape[:1]), **found)

    @property
    def _order(self) -> int:
        """2ν for the Matérn process, which sets the unit of a length."""
        return 4 - self.lengthscale.shape[1]

    def _operators(self, cells: Array) -> tuple[Operator, Operator]:
        """H and J on each mesh, given the sides of its cells."""
        return (
            Operator((self.lengthscale / cells) ** 2 / self._order, self.tilt),
            Operator((self.grain / cells) ** 2 / self._order, self.grain_tilt),
        )

    def precisions(self, lattice: Lattice) -> Array:
        """The precision of each field, were its mesh the smallest that can be."""
        operators = self._operators(lattice.cells)
        scales = differences.variances(*operators)[0] / self.variance
        return differences.precision(*operators) * scales[:, None, None]

    def between_nodes(self, lattice: Lattice) -> Array:
        """The variance that interpolation on the finest mesh misses halfway along each axis."""
        finest = jax.tree.map(lambda part: part[:1], self._operators(lattice.cells))
        return self.variance[0] * differences.variances(*finest)[1][0]

    def _standardised(self, steps: Array) -> Array:
        """Steps (axes, n) in the frame of each mesh in which H is the identity."""
        scaled = math.sqrt(self._order) * steps[None] / self.lengthscale[:, :, None]
        if len(steps) == 1:
            return scaled
        tilt = self.tilt[:, None]
        across = (scaled[:, 1] - tilt * scaled[:, 0]) / jnp.sqrt(1 - tilt**2)
        return jnp.stack([scaled[:, 0], across], axis=1)

    def _poles(self) -> tuple[Array, Array]:
        """a and b such that each spectrum is near 1 / (1 + aω²)(1 + bω²) in that frame."""
        ratio = jnp.exp(2 * jnp.log(self.grain / self.lengthscale).mean(axis=1))
        larger = jnp.maximum(1 + jnp.sqrt(jnp.maximum(1 - ratio**2, 1e-4)), 1.01 * ratio)
        return larger, ratio**2 / larger

    def decorrelation(self, steps: Array) -> Array:
        """1 minus the correlation of each field over steps (axes, n): (scales, n)."""
        (larger, smaller), times = self._poles(), np.exp(_LOG_TIMES)[None, :]
        density = jnp.exp(-times) - jnp.exp(-times * (larger / smaller)[:, None])
        weights = density * times ** (1 - len(steps) / 2)
        squares = (self._standardised(steps) ** 2).sum(axis=1) / larger[:, None]
        lost = -jnp.expm1(-squares[:, :, None] / (4 * times[None]))
        return jnp.einsum("snt,st->sn", lost, weights / weights.sum(axis=1, keepdims=True))

    def beyond(self, columns: tuple[int, ...], origin: Array) -> list[Waves]:
        """For each mesh, a process of unit variance with its correlations."""
        axes, found = len(columns), []
        for frame, a, b in zip(self._standardised(jnp.eye(axes)), *self._poles(), strict=True):

            def log_density(square: Array, _: int, ratio: Array = b / a) -> Array:
                return -jnp.log1p(square) - jnp.log1p(ratio * square)

            scaled, weights = quadrature(log_density, axes, None, beyond=False)
            found.append(Waves(columns, origin, scaled @ frame / (np.pi * jnp.sqrt(a)), weights))
        return found


def refuse_dense_use() -> NoReturn:
    """Refuse a `Markov` prior where only a dense posterior will do."""
    raise InputError(
        "A Lattice under its Markov prior works only with jb.fit, on arrays, and outside jit, "
        "vmap and grad. For rows that come in batches, fit the first and update with the rest."
    )
