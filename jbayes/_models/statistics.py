"""Summarising rows once, to fit later or to merge."""

from typing import Any

import equinox as eqx
import jax
import numpy as np

from jbayes._foundation.columns import Columns
from jbayes._foundation.errors import InputError
from jbayes._foundation.precision import in_float64
from jbayes._foundation.trees import is_traced
from jbayes._gaussian.belief import Belief
from jbayes._gaussian.gather import Rows, gather, root_is_cheap
from jbayes._gaussian.summary import Summary, merge, recentre
from jbayes._interchange.observations import read_observations
from jbayes._models import diagnose
from jbayes._models.estimate import allowed_centring, centre, estimate, middle
from jbayes._models.fit import outputs
from jbayes._models.posterior import Posterior
from jbayes._models.specify import bind, require_room, specify
from jbayes.basis import Basis


class Statistics(eqx.Module):
    """All that some rows say about the weights of one basis. `a + b` merges two, in any order."""

    _summaries: tuple[Summary, ...]
    _columns: Columns = eqx.field(static=True)
    _has_outputs: bool = eqx.field(static=True)

    @property
    def basis(self) -> Basis:
        """The basis that the rows were summarised under."""
        return centre(self._summaries[0].basis, None)

    @in_float64
    def __add__(self, other: "Statistics") -> "Statistics":
        if not isinstance(other, Statistics):
            return NotImplemented
        shapes = [(s._columns, s._has_outputs, len(s._summaries)) for s in (self, other)]
        if shapes[0] != shapes[1]:
            raise InputError("Statistics merge only if X and y had the same columns, in one order.")
        if not _same(self.basis, other.basis):
            raise InputError("Statistics merge only under one basis; pass the same to summarize.")
        merged = tuple(map(merge, self._summaries, other._summaries))
        return Statistics(merged, self._columns, self._has_outputs)

    def __radd__(self, other: Any) -> "Statistics":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    @in_float64
    def fit(self, *, prior: Any = None, noise_variance: Any = None) -> Posterior:
        """The posterior that `jb.fit` would give on all the rows, without reading them again."""
        beliefs = tuple(_fit(s, prior, noise_variance, self._columns) for s in self._summaries)
        return Posterior(beliefs, self._columns, self._has_outputs, isinstance(prior, list | tuple))

    def __repr__(self) -> str:
        return f"Statistics({self._columns.width} column(s), {self.basis.size:,} features)"


def _same(first: Basis, second: Basis) -> bool:
    (a, structure), (b, other) = jax.tree.flatten(first), jax.tree.flatten(second)
    return structure == other and (is_traced(a, b) or all(map(np.array_equal, a, b)))  # type: ignore[operator]


def _fit(summary: Summary, prior: Any, noise_variance: Any, columns: Columns) -> Belief:
    spec = specify(summary.basis, prior, noise_variance)
    spec = spec._replace(basis=allowed_centring(spec))
    if jax.tree.structure(spec.basis) != jax.tree.structure(summary.basis):  # type: ignore[operator]
        summary = recentre(summary, spec.basis)
    belief = estimate(summary, spec, columns, None)
    diagnose.check_converged(belief)
    return belief


def _summarise(rows: Rows, basis: Basis, exact: bool) -> Summary:
    origin, offset = middle(rows, basis)
    root = exact or root_is_cheap(len(rows.y), basis.size)
    summary = gather(rows, centre(basis, origin), offset, root=root)
    diagnose.check_features(summary, rows)
    return summary


@in_float64
def summarize(
    X: Any, y: Any, basis: Basis, *, sample_weight: Any = None, exact: bool = False
) -> Statistics:
    """Read the rows once, for their sufficient statistics under a basis.

    Args:
        X: The inputs, as for `jb.fit`.
        y: The responses, as for `jb.fit`.
        basis: An explicit basis.
        sample_weight: (n,): how many times each row counts.
        exact: Keep a triangular factor of the design even where that is slow (2nM² operations).
            Ill-conditioned models need it, and `Statistics.fit` says when.

    Example:
        >>> line = jb.basis.Constant() + jb.basis.Linear()
        >>> total = jb.summarize([0, 1], [1, 3], line) + jb.summarize([2, 3], [5, 7], line)
        >>> total.fit(noise_variance=1.0).weights.mean.round(6).tolist()
        [1.0, 2.0]
    """
    data = read_observations(X, y, sample_weight)
    basis = bind(basis, data.columns)
    require_room(basis)
    summaries = tuple(_summarise(rows, basis, exact) for rows in outputs(data))
    return Statistics(summaries, data.columns, data.y.ndim == 2)
