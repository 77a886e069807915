"""The inducing points that a process over many columns calls for."""

import numpy as np

from jbayes._auto.need import Choice, Need
from jbayes._runtime.padding import power_above
from jbayes._tables.columns import Columns
from jbayes.basis import Basis, Kernel

# The numbers of points to choose from.
_COUNTS = (256, 512, 1024)
# They are chosen among this many rows.
_CANDIDATES = 8192
# What they miss is measured at this many.
_PROBES = 512
# They may leave unexplained a variance of this share of the noise.
_ENOUGH = 0.01
# For a search of the lengthscales, they may leave this share.
_ENOUGH_FOR_SEARCH = 0.2


def _spread_out(points: np.ndarray, count: int) -> np.ndarray:
    """Rows drawn in proportion to their squared distance from those already chosen (k-means++)."""
    rng, nearest, chosen = np.random.default_rng(0), np.full(len(points), np.inf), [0]
    axes = np.ascontiguousarray(points.T)
    while len(chosen) < count:
        nearest = np.minimum(nearest, ((axes - axes[:, chosen[-1], None]) ** 2).sum(axis=0))
        running = np.cumsum(nearest)
        drawn = np.searchsorted(running, rng.uniform() * running[-1], "right")
        chosen.append(min(int(drawn), len(points) - 1))
    return np.array(chosen)


def _remainder(need: Need, points: np.ndarray) -> float:
    """The mean variance at the rows that the process has left, given its values at the points."""
    term = need.prior.lend_kernel(Kernel(points).bind(Columns(points.shape[1])))
    features = need.prior.shape(term).features(need.points(_PROBES)[0])
    return float(need.prior.variance * (1 - (features**2).sum(axis=0).mean()))


def _choose(need: Need, columns: Columns, share: float) -> Choice:
    sites = np.unique(need.points(_CANDIDATES)[0], axis=0)
    for count in _COUNTS:
        # Past the number of sites points repeat, which is harmless and keeps the sizes few.
        points = sites[_spread_out(sites / need.lengthscale, min(count, power_above(len(sites))))]
        remainder = _remainder(need, points) if count < len(sites) else 0.0
        if remainder <= share * need.noise + need.negligible:
            break
    complaint = (
        f"The data has finer detail than {len(points)} inducing points can resolve. It is smoothed "
        "away and counted in the variance. Fewer columns, or a smaller region, would keep it."
    )
    term = Kernel(points, columns=map(columns.key, need.region.indices)).bind(columns)
    is_lost = remainder > need.noise and need.shows(remainder)
    return Choice(term, complaint if is_lost else None)


def for_posterior(need: Need, columns: Columns, terms: int) -> Choice:
    """The points that hold the process. Each term has a limit of its own."""
    return _choose(need, columns, _ENOUGH)


def for_search(need: Need, columns: Columns, terms: int) -> Choice:
    """The points from which to learn its lengthscales."""
    return _choose(need, columns, _ENOUGH_FOR_SEARCH)


def will_do_for_search(term: Basis, need: Need, terms: int) -> bool:
    """Whether a search on some points that ended at this process can be trusted."""
    assert isinstance(term, Kernel)
    allowed = 4 * _ENOUGH_FOR_SEARCH * need.noise + need.negligible
    return term.size == _COUNTS[-1] or _remainder(need, np.asarray(term.points)) <= allowed
