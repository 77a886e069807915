"""The box and the number of sines that a learned lengthscale calls for."""

import bisect
import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jbayes._auto.residuals import crowding, fills_box, pattern_scale, strongest_wave
from jbayes._auto.sizer import Findings, Region, Review
from jbayes._model import defaults
from jbayes._runtime.backend import map_each
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, replace
from jbayes._tables.columns import Columns
from jbayes.basis import Basis, Sine
from jbayes.basis._base import shape_of
from jbayes.prior._spectral import Spectral, sines

# Every new size is compiled afresh, so there are few.
_SIZES = np.r_[4:16:2, 16, 20, 24:64:8, 64, 80, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048]
_FIRST_SIZE = {1: 64, 2: 24, 3: 8}
MOST_FUNCTIONS = 4096
# Room between the data and the box's edge, in lengthscales: the most, the aim and the least.
_MARGIN, _AIMED_MARGIN, _LEAST_MARGIN = 2.0, 1.8, 1.6
# A lengthscale beyond this many times the data's range gains nothing from more room, so long as
# the search sees the box and can make up for it.
_LONGEST = 3.0
# Top frequencies to consider, times the lengthscale.
_CUTOFFS = np.geomspace(5, 5000, 200)
# The squared error in the mean that truncation may cause, as a share of the latent variance.
_TRUNCATION = 1e-3
# The share at which it is worth a warning.
_UNRESOLVED = 0.25
# Residuals of less than this many negligible variances show a basis that holds all of the data.
_VISIBLE = 100
# With less than this share of the noise cut off, and this much room, hyperparameters are sound.
_FAINT, _FAIR_MARGIN = 0.05, 0.75
# The share that a plan made only for the search aims at.
_SCOUTED = 0.03
# From this many operations a step, n²M, a search is worth making on a smaller basis.
_WORTH_SCOUTING = 1.5e9


@kernel(mode="numpy")
def _mass_above(prior: Spectral, cutoffs: Array) -> Array:
    return map_each(prior.mass_above, cutoffs)


@functools.cache
def _shares_above(kind: Spectral, axes: int) -> np.ndarray:
    """The share of a kernel's variance above each cutoff, which no hyperparameter changes."""
    return np.asarray(_mass_above(kind, np.repeat(_CUTOFFS[:, None], axes, 1)))


def _truncation_errors(
    prior: Spectral, remainders: np.ndarray, region: Region, findings: Findings
) -> Callable[[int], float]:
    """A function from a place in the table of cutoffs to the relative squared error it leaves.

    The fit treats the variance τ above the cutoff as noise. The exact process would recover the
    share kτ / (σ² + kτ) of it, where k rows lie close enough to see the same detail.
    """
    points = region.place(findings.sample.X) / (np.pi * np.asarray(prior.lengthscale))

    @functools.cache
    def error(place: int) -> float:
        remainder = remainders[place]
        seen = remainder * (1 + 2 * crowding(findings.sample, points * _CUTOFFS[place]))
        missed = remainder * (seen / max(findings.noise + seen, 1e-300))
        return max(missed - findings.negligible, 0) / (findings.latent + remainder)

    return error


def _round_sizes(wanted: np.ndarray, most: int) -> tuple[int, ...]:
    """Listed sizes that reach `wanted`, or fall short of it evenly if they would be too many."""
    places = np.minimum(np.searchsorted(_SIZES, wanted), len(_SIZES) - 1)
    while math.prod(_SIZES[places].tolist()) > most and places.any():
        places[np.argmax(np.where(places > 0, _SIZES[places - 1] / wanted, -1))] -= 1
    return tuple(_SIZES[places].tolist())


class _Need(NamedTuple):
    """What a fit says that its basis should have on each axis."""

    top: np.ndarray  # the highest angular frequency
    reach: np.ndarray  # the unit of room: the lengthscale, within reason


class SineBox(NamedTuple):
    """A product of sines: the room on each side of the region, and the size, by axis."""

    region: Region
    margin: np.ndarray
    sizes: tuple[int, ...]
    most: int  # the limit on the number of functions
    strained: int = 0  # how many plans that limit has kept short of their need
    scouted: bool = False  # whether a plan has been kept small, only to find the hyperparameters

    @classmethod
    def first(cls, region: Region, most: int) -> "SineBox":
        axes = len(region.indices)
        return cls(
            region, region.extent * (1.0 if axes == 1 else 0.5), (_FIRST_SIZE[axes],) * axes, most
        )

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

    def like(self, term: Basis) -> "SineBox":
        if tuple(sine.index for sine in sines(term)) != self.region.indices:
            return self
        lengths = np.array([float(sine.high) - float(sine.low) for sine in sines(term)])
        margin = np.maximum((lengths - self.region.extent) / 2, 0.02 * self.region.extent)
        return self._replace(margin=margin, sizes=shape_of(term))

    def hyperprior(self) -> Any:
        return defaults.for_lengthscales(self.region.extent, many=False)

    def _meets(self, need: _Need) -> bool:
        return bool(
            (self.top >= need.top).all() and (self.margin >= _LEAST_MARGIN * need.reach).all()
        )

    def _revised(self, need: _Need) -> "SineBox | None":
        extent = self.region.extent
        wanted = need.top * (extent + 2 * _AIMED_MARGIN * need.reach) / np.pi
        sizes = self.sizes if (wanted <= self.sizes).all() else _round_sizes(wanted, self.most)
        # Short of functions, give up room before detail; but the edge of the box must stay clear.
        affordable = (np.pi * np.array(sizes) / need.top - extent) / 2
        new = self._replace(
            margin=np.clip(0.96 * affordable, need.reach, _MARGIN * need.reach), sizes=sizes
        )
        if new._meets(need):
            return new
        alike = (new.top <= 1.2 * self.top).all() and (new.margin <= 2 * self.margin).all()
        return (
            None
            if self.strained > 1 or (self.strained and alike)
            else new._replace(strained=self.strained + 1)
        )

    def _scout(self, better: "SineBox", need: _Need, rows: int) -> "SineBox":
        """`better`; or, if searching it is costly, a far smaller plan whose search can be trusted.

        A long lengthscale needs a wide box, and so many more functions than there are rows.
        """
        size = math.prod(better.sizes)
        if self.scouted or size <= 2 * rows or rows**2 * size < _WORTH_SCOUTING:
            return better
        wanted = need.top * (self.region.extent + 2 * better.margin) / np.pi
        sizes = _round_sizes(wanted, self.most)
        is_small = 2 * math.prod(sizes) < size
        return (
            self._replace(margin=better.margin, sizes=sizes, scouted=True) if is_small else better
        )

    def _is_futile(self, better: "SineBox", findings: Findings) -> bool:
        """Whether even `better` falls short, while rows all over the region pin the fit down."""
        points = self.region.place(findings.sample.X) / self.region.extent
        return better.strained > self.strained and fills_box(points)

    def _pattern(self, findings: Findings) -> np.ndarray | None:
        """The size, by axis, of detail that the fit took for noise, if its residuals show any."""
        sample, extent = findings.sample, self.region.extent
        if findings.unexplained <= findings.negligible:
            return None
        points, residuals = self.region.place(sample.X) / extent, sample.weight * findings.residuals
        if (
            scale := pattern_scale(points, residuals, 2 * (np.pi / self.top / extent).max())
        ) is not None:
            return scale * extent
        cycles = strongest_wave(points, residuals)
        if cycles is None or (2 * np.pi * cycles / extent < 0.7 * self.top).all():
            return None
        return extent / np.maximum(2 * cycles, 2)

    def _complaint(self) -> str:
        finest = " × ".join(f"{size:.3g}" for size in np.pi / self.top)
        return (
            f"The data has finer detail than {' × '.join(map(str, self.sizes))} basis functions "
            f"can resolve. Features smaller than about {finest}, in the units of X, "
            "are smoothed away and counted in the variance. Fit a smaller region to keep them."
        )

    def review(self, prior: Spectral, term: Basis, findings: Findings) -> Review:
        lengthscale = np.broadcast_to(prior.lengthscale, self.top.shape)
        kind = replace(prior, lengthscale=None, variance=None)
        remainders = float(prior.variance) * _shares_above(kind, len(self.sizes))
        error = _truncation_errors(prior, remainders, self.region, findings)
        last = len(_CUTOFFS) - 1
        enough = bisect.bisect(range(last), False, key=lambda place: error(place) <= _TRUNCATION)
        present = min(int(np.searchsorted(_CUTOFFS, (self.top * lengthscale).min())), last)
        top, restart = _CUTOFFS[enough] / lengthscale, None
        if (detail := self._pattern(findings)) is not None:
            further = np.where(detail < self.region.extent / 2, 1.5, 0) * self.top
            top = np.maximum(top, np.maximum(2 * np.pi / detail, further))
            lengthscale = restart = np.minimum(lengthscale, 1.5 * detail)
        longest = np.inf if findings.is_exact else _LONGEST * self.region.extent
        need = _Need(top, np.minimum(lengthscale, longest))
        visible = findings.unexplained > _VISIBLE * findings.negligible
        reproduced = not visible and remainders[present] < _VISIBLE**2 * findings.negligible
        unresolved = (visible and detail is not None) or error(present) > _UNRESOLVED
        trusted = (
            detail is None
            and remainders[present] < _FAINT * findings.noise
            and (self.margin > _FAIR_MARGIN * need.reach).all()
        )
        better = None if self._meets(need) else self._revised(need)
        if better and reproduced and self._is_futile(better, findings):
            better = None
        if better and not (trusted or findings.is_exact) and detail is None:
            faint = np.count_nonzero(remainders[:-1] >= _SCOUTED * findings.noise)
            least = need._replace(top=_CUTOFFS[faint] / lengthscale)
            better = self._scout(better, least, len(findings.sample.y))
        complaint = self._complaint() if unresolved and not reproduced else None
        return Review(better, restart, complaint, bool(trusted))
