"""Matérn processes on the meshes of a lattice, through their sparse precisions."""

import math
from typing import Any, ClassVar, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._foundation.errors import InputError
from jbayes._foundation.learn import Learn, as_hyperparameter, as_location, is_learned
from jbayes._foundation.numbers import require
from jbayes._foundation.trees import Array, replace
from jbayes.basis._auto import Auto
from jbayes.basis._base import Basis
from jbayes.basis._lattice import FEWEST_NODES, Lattice
from jbayes.prior._base import Prior
from jbayes.prior._spectral import Matern
from jbayes.prior._waves import Waves, quadrature

# Lengthscales are learned between these, in cells of their mesh. Longer ones would cost digits.
_SHORTEST, _LONGEST = 0.1, 300.0
_MOST_TILT = 0.995
# By the number of axes: the Robin coefficient that gives an edge the variance of the interior.
_EDGE = {1: math.sqrt(2) - 1, 2: 0.55}

# Finite differences on one axis of the smallest mesh.
_STEP = np.diff(np.eye(FEWEST_NODES), axis=0)
_BEND, _SKEW = _STEP.T @ _STEP, np.abs(_STEP).T @ _STEP / 2
_ENDS = np.diag([1.0, 0, 0, 0, 1])
_MASS = np.eye(FEWEST_NODES) - _ENDS / 2


def node_areas(axes: int) -> np.ndarray:
    """The share of a cell's area that each node of the smallest mesh stands for."""
    return np.diag(_MASS if axes == 1 else np.kron(_MASS, _MASS))


def _unit_line(h: Array) -> Array:
    """1 - h d²/dx² on the smallest mesh, scaled so that its square is a unit field's precision."""
    variance = (1 + 2 * h[0]) / (1 + 4 * h[0]) ** 1.5
    return jnp.sqrt(variance) * (_MASS + h[0] * _BEND + _EDGE[1] * jnp.sqrt(h[0]) * _ENDS)


def _unit_plane(h: Array, tilt: Array) -> Array:
    """The same for 1 - ∇·H∇, where H has diagonal `h` and correlation `tilt`."""
    cross = tilt * jnp.sqrt(h[0] * h[1])
    # At full tilt this leaves differences along one diagonal alone, and it keeps K definite.
    twist = -(cross**2) / h.sum()
    terms = [
        (1.0, np.kron(_MASS, _MASS)),
        (h[0], np.kron(_BEND, _MASS)),
        (h[1], np.kron(_MASS, _BEND)),
        (cross, np.kron(_SKEW.T, _SKEW) + np.kron(_SKEW, _SKEW.T)),
        (twist, np.kron(_BEND, _BEND)),
        (_EDGE[2] * jnp.sqrt(h[0]), np.kron(_ENDS, _MASS)),
        (_EDGE[2] * jnp.sqrt(h[1]), np.kron(_MASS, _ENDS)),
    ]
    # The variance on an endless mesh integrates the spectrum: in closed form over the second
    # frequency, and by the midpoint rule over the first, crowded towards zero where the peak is.
    crowding = (1 + 4 * h[0] * (1 - tilt**2)) ** -0.5
    tangent = np.tan(np.pi / 2 * np.arange(0.5, 128) / 128) ** 2
    spread = 1 + crowding * tangent
    bend = 4 * crowding * tangent / spread
    level, ripple = 1 + h[0] * bend, h[1] + twist * bend
    gap = level * (level + 4 * ripple) - cross**2 * bend * (4 - bend)
    density = (level + 2 * ripple) / gap**1.5
    variance = (density * jnp.sqrt(crowding) * (1 + tangent) / spread).mean()
    weights, matrices = zip(*terms, strict=True)
    return jnp.sqrt(variance) * jnp.tensordot(jnp.array(weights), np.stack(matrices), 1)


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
    return replace(value, initial=initial, low=full(value.low), high=full(value.high))


class Markov(Prior):
    """An independent Matérn process on each mesh of a `Lattice`: ν is 1 in a plane, 3/2 on a line.

    Each solves (1 - ∇·H∇) f = white noise by finite differences, so its precision is sparse
    (Lindgren, Rue and Lindström, 2011). Together they follow a spectrum that no one of them could.
    Every argument is one value, or one for each mesh, finest first. Left out, each is learned.

    Args:
        lengthscale: As for `Matern`. With shape (scales, 2), one for each mesh and axis.
        variance: The variance of a mesh's process at a point.
        tilt: From -1 to 1, the correlation of H. With 0, features line up with the axes; as it
            grows, they stretch along the diagonal on which both columns rise. Unused on a line.
    """

    spans_terms: ClassVar[bool] = False

    lengthscale: Any
    variance: Any
    tilt: Any

    def __init__(self, lengthscale: Any = None, variance: Any = None, tilt: Any = None) -> None:
        self.lengthscale = as_hyperparameter(lengthscale, "lengthscale", rank=2)
        self.variance = as_hyperparameter(variance, "variance", rank=1)
        tilt = Learn() if tilt is None else tilt
        if is_learned(tilt) and tilt.initial is None:
            low = -1.0 if tilt.open_below else tilt.low
            tilt = replace(tilt, initial=np.array((low + np.minimum(tilt.high, 1)) / 2))
        tilt = as_location(tilt, "tilt", rank=1)
        require(abs(tilt.initial if is_learned(tilt) else tilt) < 1, "tilt must lie within ±1.")
        if is_learned(tilt):
            low, high = (np.clip(end, -_MOST_TILT, _MOST_TILT) for end in (tilt.low, tilt.high))
            tilt = replace(tilt, low=low, high=high, unit=np.array(0.5))
        self.tilt = tilt

    def objection(self, term: Basis) -> str | None:
        return None if isinstance(term, Lattice | Auto) else "Markov needs a Lattice or Auto"

    def log_variance(self, term: Basis) -> NoReturn:
        refuse_dense_use()

    def fitted_to(self, lattice: Lattice) -> "Markov":
        """The prior with every value spelt out for each mesh, and with bounds that suit them."""
        cells = lattice.cells
        length = _filled(self.lengthscale, "lengthscale", cells.shape)
        if is_learned(length):
            high = np.where(np.isinf(length.high), _LONGEST * cells + length.low, length.high)
            low = np.where(length.low > 0, length.low, np.minimum(_SHORTEST * cells, high / 2))
            length = replace(length, low=low, high=high)
        tilt = self.tilt if cells.shape[1] == 2 else np.zeros(())
        return replace(
            self,
            lengthscale=length,
            variance=_filled(self.variance, "variance", cells.shape[:1]),
            tilt=_filled(tilt, "tilt", cells.shape[:1]),
        )

    @property
    def _process(self) -> Matern:
        return Matern(2 - self.lengthscale.shape[1] / 2)

    def _diffusion(self, lattice: Lattice) -> Array:
        """The diagonal of H on each mesh, in its own cells."""
        return (self.lengthscale / lattice.cells) ** 2 / (2 * self._process.nu)

    def roots(self, lattice: Lattice) -> Array:
        """K for each scale on the smallest mesh. The precision is K diag(1 / areas) K."""
        h = self._diffusion(lattice)
        unit = jax.vmap(_unit_line)(h) if h.shape[1] == 1 else jax.vmap(_unit_plane)(h, self.tilt)
        return unit / jnp.sqrt(self.variance)[:, None, None]

    def between_nodes(self, lattice: Lattice) -> Array:
        """The variance that interpolation on the finest mesh misses halfway along each axis."""
        square = 1 / (self._diffusion(lattice)[0] * (1 - self.tilt[0] ** 2))
        # The leading terms of 3/2 - 2ρ(h/2) + ρ(h)/2, held below 1 where the mesh is too coarse.
        share = square**1.5 / 12 if len(square) == 1 else square * math.log(2) / 4
        return self.variance[0] * share / (1 + share)

    def _standardised(self, steps: Array) -> Array:
        """Steps (axes, n) in the frame of each mesh that makes its process isotropic."""
        scaled = steps[None] / self.lengthscale[:, :, None]
        if len(steps) == 1:
            return scaled
        tilt = self.tilt[:, None]
        across = (scaled[:, 1] - tilt * scaled[:, 0]) / jnp.sqrt(1 - tilt**2)
        return jnp.stack([scaled[:, 0], across], axis=1)

    def decorrelation(self, steps: Array) -> Array:
        """1 minus the correlation of each mesh's process over steps (axes, n): (scales, n)."""
        nodes, weights = self._process.mixture()
        kept, squares = weights > 1e-9, (self._standardised(steps) ** 2).sum(axis=1)
        shares = -jnp.expm1(-squares[:, :, None] / (2 * nodes[kept])[None, None])
        return jnp.minimum(shares @ (weights[kept] / weights[kept].sum()), 1)

    def beyond(self, lattice: Lattice) -> list[Waves]:
        """For each mesh, a process of unit variance with its correlations."""
        axes = len(lattice.reads)
        scaled, weights = quadrature(self._process.log_density, axes, None, beyond=False)
        frames = self._standardised(jnp.eye(axes))
        return [Waves(lattice.reads, lattice.low, scaled @ f / np.pi, weights) for f in frames]


def refuse_dense_use() -> NoReturn:
    """Refuse a `Markov` prior where only a dense posterior will do."""
    raise InputError(
        "A Lattice under its Markov prior can only be fitted by jb.fit, from arrays and outside "
        "jit, vmap and grad. For rows that come in batches, fit the first and update with the rest."
    )
