"""The box and the number of sines that a process calls for.

A fit counts the variance τ above the top frequency as noise. The exact process would recover the
share kτ / (σ² + kτ) of it, where k rows lie close enough to see the same detail. The top frequency
makes that loss small beside the latent variance.
"""

import functools
import math
import operator
from typing import NamedTuple

import numpy as np

from jbayes._auto.need import Choice, Need
from jbayes._runtime.backend import map_each
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, replace
from jbayes._tables.columns import Columns
from jbayes.basis import Basis, Sine
from jbayes.prior._spectral import Spectral, sines

# Sines cover at most this many columns.
MOST_COLUMNS = 3
# The `Auto` terms of one model have at most this many sines in all.
MOST_FUNCTIONS = 4096
# The numbers of sines on an axis. Every new size is compiled afresh, so there are few.
_SIZES = np.r_[4:16:2, 16, 20, 24:64:8, 64, 80, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048]
# By the number of axes: so few sines that fewer would save no time.
_FEWEST = {1: 64, 2: 256, 3: 256}
# The room between the data and the box's edge, in lengthscales.
_ROOM = 1.8
# Many rows pin the function down at the edge, and then this much room does as well.
_ROOM_FOR_MANY = 1.3
# The room that is left when functions are short.
_LEAST_ROOM = 1.0
# Top frequencies to consider, times the lengthscale.
_CUTOFFS = np.geomspace(1, 5000, 128)
# The top frequency is at least this.
_LEAST_CUTOFF = 5.0
# The squared error in the mean that truncation may cause, as a share of the latent variance.
_TRUNCATION = 1e-3
# From this share, the error is worth a warning.
_UNRESOLVED = 0.25
# Hyperparameters are learned well if the sines leave out less than this share of the noise.
_FAINT = 0.03
# A box that has this share of the room and of the top frequency that a search wants will do for it.
_NEARLY = 0.7
# A search makes up for a box with room for only this many times the data's range.
_LONGEST = 2.0
# Many rows with no noise would need too many sines in such a box, so it has room for this share.
_NARROW = 0.5
# Up to this many operations a step, a search is made on all the sines that the posterior needs.
_CHEAP_STEP = 1.5e9
# A search on fewer may still have this many, which cost little.
_QUICK_SEARCH = 700
# The density of the rows is measured around this many of them.
_CENTRES = 128
# It is measured by this many.
_COUNTED = 2048


class _Box(NamedTuple):
    """A product of sines: the room on each side of the region, and the size, by axis."""

    margin: np.ndarray
    sizes: np.ndarray

    def top(self, need: Need) -> np.ndarray:
        """The highest angular frequency on each axis."""
        return np.pi * self.sizes / (need.region.extent + 2 * self.margin)

    def basis(self, need: Need, columns: Columns) -> Basis:
        indices, low, high = need.region
        axes = zip(low - self.margin, high + self.margin, self.sizes.tolist(), indices, strict=True)
        factors = (Sine(*axis, column=columns.key(index)) for *axis, index in axes)
        return functools.reduce(operator.mul, factors).bind(columns)


@kernel(mode="numpy")
def _mass_above(prior: Spectral, cutoffs: Array) -> Array:
    return map_each(prior.mass_above, cutoffs)


@functools.cache
def _shares_above(kind: Spectral, axes: int) -> np.ndarray:
    """The share of a kernel's variance above each cutoff, which no hyperparameter changes."""
    return np.asarray(_mass_above(kind, np.repeat(_CUTOFFS[:, None], axes, 1)))


def _remainders(need: Need) -> np.ndarray:
    """τ, at each cutoff."""
    kind = replace(need.prior, lengthscale=None, variance=None)
    return float(need.prior.variance) * _shares_above(kind, len(need.region.indices))


def _crowding(need: Need) -> np.ndarray:
    """k, at each cutoff: the rows in a box around a typical one, half a wavelength wide."""
    points, counts = need.points(_COUNTED)
    axes = (points / need.lengthscale).T
    gaps = functools.reduce(np.maximum, (abs(x[:_CENTRES, None] - x[None, :]) for x in axes))
    np.fill_diagonal(gaps, np.inf)
    # Each pair shares a box at every cutoff before this place.
    places = np.searchsorted(_CUTOFFS, np.pi / 2 / gaps.clip(1e-300))
    own = counts[:_CENTRES]
    pairs = np.bincount(places.ravel(), np.outer(own, counts).ravel(), len(_CUTOFFS) + 1)
    others = np.cumsum(pairs[::-1])[::-1][1:] * need.survey.total / counts.sum()
    return np.asarray((others + own @ np.maximum(own, 1)) / own.sum())


def _errors(need: Need) -> np.ndarray:
    """The squared error that each cutoff causes in the mean, over the latent variance."""
    remainder, rows = _remainders(need), _crowding(need)
    seen = remainder * (2 * rows - 1)
    missed = remainder * (seen / np.maximum(need.noise + seen, 1e-300))
    # The latent variance is about the least error of any mean over a box.
    latent = (remainder + need.noise / rows).min()
    return np.maximum(missed - need.negligible, 0) / np.maximum(latent + remainder, 1e-300)


def _top(need: Need, is_enough: np.ndarray) -> np.ndarray:
    """The top frequency on each axis, from the first cutoff that is enough."""
    place = np.count_nonzero(~is_enough[:-1])
    return np.asarray(max(_CUTOFFS[place], _LEAST_CUTOFF) / need.lengthscale)


def _listed_sizes(wanted: np.ndarray, favour: np.ndarray, most: int) -> np.ndarray:
    """Listed sizes that reach `wanted`, or if too many, fall evenly short of `favour` times it."""
    wanted = wanted * max(_FEWEST[len(wanted)] / wanted.prod(), 1) ** (1 / len(wanted))
    places = np.minimum(np.searchsorted(_SIZES, wanted - 1e-6), len(_SIZES) - 1)
    while math.prod(_SIZES[places].tolist()) > most and places.any():
        places[np.argmax(np.where(places > 0, _SIZES[places - 1] / wanted / favour, -1))] -= 1
    return _SIZES[places]


def _box(need: Need, top: np.ndarray, room: float, most: int) -> _Box:
    """The box that reaches `top`. Spare functions add room, and room is given up before detail."""
    extent = need.region.extent
    length = np.minimum(need.lengthscale, need.longest * extent)
    # Along an axis whose room is cut short, it takes more sines to make up for the edge.
    favour = np.sqrt(need.lengthscale / length)
    sizes = _listed_sizes(top * (extent + 2 * room * length) / np.pi, favour, most)
    affordable = (np.pi * sizes / top - extent) / 2
    return _Box(affordable.clip(_LEAST_ROOM * length, np.maximum(2 * length, extent / 2)), sizes)


def _search_top(need: Need, errors: np.ndarray) -> np.ndarray:
    return _top(need, (_remainders(need) < _FAINT * need.noise) | (errors <= _TRUNCATION))


def _judged(need: Need, box: _Box, errors: np.ndarray, columns: Columns) -> Choice:
    cutoff = (box.top(need) * need.lengthscale).min()
    error, remainder = (np.interp(cutoff, _CUTOFFS, each) for each in (errors, _remainders(need)))
    finest = " × ".join(f"{size:.3g}" for size in np.pi / box.top(need))
    complaint = (
        f"The data has finer detail than {' × '.join(map(str, box.sizes))} basis functions "
        f"can resolve. Features smaller than about {finest}, in the units of X, "
        "are smoothed away and counted in the variance. Fit a smaller region to keep them."
    )
    is_lost = error > _UNRESOLVED and need.shows(float(remainder))
    return Choice(box.basis(need, columns), complaint if is_lost else None)


def _is_cheap(need: Need, box: _Box, terms: int) -> bool:
    size = terms * int(box.sizes.prod())
    return min(len(need.survey.rows.y), size) ** 2 * size <= _CHEAP_STEP


def _whole_box(need: Need, errors: np.ndarray, terms: int) -> _Box:
    top, most = _top(need, errors <= _TRUNCATION), MOST_FUNCTIONS // terms
    box = _box(need, top, _ROOM, most)
    return box if _is_cheap(need, box, terms) else _box(need, top, _ROOM_FOR_MANY, most)


def for_posterior(need: Need, columns: Columns, terms: int) -> Choice:
    """The sines that hold the process, as one of several `terms` that share the limit."""
    return _judged(need, _whole_box(need, errors := _errors(need), terms), errors, columns)


def truncation_error(need: Need) -> float:
    """The squared error that `for_posterior` causes in the mean, over the latent variance."""
    box = _whole_box(need, errors := _errors(need), 1)
    return float(np.interp((box.top(need) * need.lengthscale).min(), _CUTOFFS, errors))


def longest_for_search(need: Need, terms: int) -> float:
    """The `longest` of a process whose lengthscale is still free to adapt to a box."""
    box = _whole_box(need._replace(longest=_LONGEST), _errors(need), terms)
    return _NARROW if need.negligible and not _is_cheap(need, box, terms) else _LONGEST


def for_search(need: Need, columns: Columns, terms: int) -> Choice:
    """The sines from which to learn its hyperparameters: the same if that is cheap, or fewer."""
    box = _whole_box(need, errors := _errors(need), terms)
    if not _is_cheap(need, box, terms):
        box = _box(need, _search_top(need, errors), _LEAST_ROOM, MOST_FUNCTIONS // terms)
        if box.sizes.prod() < (most := _QUICK_SEARCH // terms):
            box = _box(need, _top(need, errors <= _TRUNCATION), _LEAST_ROOM, most)
    return _judged(need, box, errors, columns)


def will_do_for_search(term: Basis, need: Need, terms: int) -> bool:
    """Whether a search on some sines that ended at this process can be trusted."""
    top, extent = _search_top(need, _errors(need)), need.region.extent
    widths, sizes = np.array([(float(s.high - s.low), s.size) for s in sines(term)]).T
    box = _Box((widths - extent) / 2, sizes)
    wanted = _box(need, top, _LEAST_ROOM, MOST_FUNCTIONS // terms)
    room = _LEAST_ROOM * np.minimum(need.lengthscale, need.longest * extent)
    is_fine = box.top(need) >= _NEARLY * np.minimum(top, wanted.top(need))
    return bool((is_fine & (box.margin >= _NEARLY * room)).all())
