"""The box and the number of sines that a learned lengthscale calls for."""

import bisect
import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jbayes._foundation.columns import Columns
from jbayes._foundation.kernel import kernel
from jbayes._foundation.trees import Array
from jbayes._models.residuals import Sample, crowding
from jbayes.basis import Basis, Sine
from jbayes.prior._spectral import Spectral

# Every new size is compiled afresh, so there are few.
_SIZES = np.array(
    [4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048]
)
_FIRST_SIZE = {1: 64, 2: 24, 3: 8}
MOST_FUNCTIONS = 4096
# Room between the data and the box's edge, in lengthscales: what is asked for, and what will do.
_MARGIN, _LEAST_MARGIN = 2.0, 1.5
# A lengthscale beyond this many times the data's range gains nothing from more room.
_LONGEST = 3.0
# Top frequencies to consider, times the lengthscale.
_CUTOFFS = np.geomspace(5, 5000, 50)
# The squared error in the mean that truncation may cause, as a share of the latent variance.
_TRUNCATION = 1e-3


class Region(NamedTuple):
    """The columns that one `Auto` term reads, and the range that it must cover in each."""

    indices: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray

    @property
    def extent(self) -> np.ndarray:
        return self.high - self.low

    def place(self, X: np.ndarray) -> np.ndarray:
        """Rows of X, measured from the region's low corner."""
        return X[:, self.indices] - self.low


class Plan(NamedTuple):
    """A product of sines: the room on each side of the region, and the size, by axis."""

    region: Region
    margin: np.ndarray
    sizes: tuple[int, ...]

    @classmethod
    def first(cls, region: Region) -> "Plan":
        axes = len(region.indices)
        return cls(region, region.extent * (1.0 if axes == 1 else 0.5), (_FIRST_SIZE[axes],) * axes)

    @property
    def top(self) -> np.ndarray:
        """The highest angular frequency on each axis."""
        return np.pi * np.array(self.sizes) / (self.region.extent + 2 * self.margin)

    def basis(self, columns: Columns) -> Basis:
        ends = self.region.low - self.margin, self.region.high + self.margin
        factors = (
            Sine(low, high, size, column=columns.key(index))
            for low, high, size, index in zip(*ends, self.sizes, self.region.indices, strict=True)
        )
        return functools.reduce(operator.mul, factors).bind(columns)


class Precision(NamedTuple):
    """How well a fit knows the function."""

    noise: float
    latent: float  # the latent variance at a typical row
    negligible: float  # a variance too small, beside y's, to be worth more functions


@kernel()
def _variance_above(prior: Spectral, cutoffs: Array) -> Array:
    return prior.variance * jax.vmap(prior.mass_above)(cutoffs)


def _truncation_errors(
    prior: Spectral, region: Region, sample: Sample, precision: Precision
) -> Callable[[int], float]:
    """A function from a place in the table of cutoffs to the relative squared error it leaves.

    The fit treats the variance τ above the cutoff as noise. The exact process would recover the
    share kτ / (σ² + kτ) of it, where k rows lie close enough to see the same detail.
    """
    points = region.place(sample.X) / (np.pi * np.asarray(prior.lengthscale))
    remainders = np.asarray(
        _variance_above.sized(small=True)(prior, np.repeat(_CUTOFFS[:, None], points.shape[1], 1))
    )

    @functools.cache
    def error(place: int) -> float:
        remainder = remainders[place]
        seen = remainder * (1 + 2 * crowding(sample, points * _CUTOFFS[place]))
        missed = remainder * seen / max(precision.noise + seen, 1e-300)
        return max(missed - precision.negligible, 0) / (precision.latent + remainder)

    return error


class Need(NamedTuple):
    """What a fit says that its basis should be."""

    lengthscale: np.ndarray
    top: np.ndarray
    error: float  # what the present basis leaves, as a share of the latent variance


def assess(plan: Plan, prior: Spectral, sample: Sample, precision: Precision) -> Need:
    """The lowest top frequency at which the basis matches the exact process."""
    lengthscale = np.broadcast_to(prior.lengthscale, plan.top.shape)
    error, last = _truncation_errors(prior, plan.region, sample, precision), len(_CUTOFFS) - 1
    enough = bisect.bisect(range(last), False, key=lambda place: error(place) <= _TRUNCATION)
    present = min(int(np.searchsorted(_CUTOFFS, (plan.top * lengthscale).min())), last)
    return Need(lengthscale, _CUTOFFS[enough] / lengthscale, error(present))


def _reach(plan: Plan, need: Need) -> np.ndarray:
    return np.minimum(need.lengthscale, _LONGEST * plan.region.extent)


def is_met(plan: Plan, need: Need) -> bool:
    """Whether a plan has enough frequencies and enough room."""
    roomy = plan.margin >= _LEAST_MARGIN * _reach(plan, need)
    return bool((plan.top >= need.top).all() and roomy.all())


def _round_sizes(wanted: np.ndarray, most: int) -> tuple[int, ...]:
    """Listed sizes that reach `wanted`, or fall short of it evenly if they would be too many."""
    places = np.minimum(np.searchsorted(_SIZES, wanted), len(_SIZES) - 1)
    while math.prod(_SIZES[places].tolist()) > most and places.any():
        places[np.argmax(np.where(places > 0, _SIZES[places - 1] / wanted, -1))] -= 1
    return tuple(_SIZES[places].tolist())


def revise(plan: Plan, need: Need, most: int) -> tuple[Plan, bool]:
    """The next plan, and whether the limit of `most` functions keeps it short of the need."""
    extent, reach = plan.region.extent, _reach(plan, need)
    wanted = need.top * (extent + 2 * _MARGIN * reach) / np.pi
    sizes = plan.sizes if (wanted <= plan.sizes).all() else _round_sizes(1.1 * wanted, most)
    # Short of functions, give up room before detail; but the edge of the box must stay clear.
    affordable = (np.pi * np.array(sizes) / need.top - extent) / 2
    revised = Plan(plan.region, np.clip(0.99 * affordable, reach, _MARGIN * reach), sizes)
    return revised, not is_met(revised, need)
