"""The marginal likelihood of a decomposable graph over categorical variables."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import special

from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_count, as_finite, as_positive
from jbayes._tables.alignment import aligned, is_pandas


def log_rising(weight: Any, count: Any) -> Any:
    """log Γ(weight + count) − log Γ(weight), which is what a cell adds to a Dirichlet integral."""
    return special.gammaln(weight + count) - special.gammaln(weight)


def _neighbours(cliques: Iterable[Iterable[int]], variables: int) -> list[set[int]]:
    neighbours: list[set[int]] = [set() for _ in range(variables)]
    for clique in cliques:
        members = {as_count(member, "each member of a clique", least=0) for member in clique}
        if max(members, default=0) >= variables:
            raise InputError(
                f"cliques names column {max(members)}, but data has {variables}; count from 0."
            )
        for a, b in itertools.permutations(members, 2):
            neighbours[a].add(b)
    return neighbours


def junction_sequence(neighbours: list[set[int]]) -> list[tuple[set[int], set[int]]]:
    """Each maximal clique and its overlap with those before it, by maximum cardinality search."""
    sequence: list[tuple[set[int], set[int]]] = []
    earlier: dict[int, set[int]] = {vertex: set() for vertex in range(len(neighbours))}
    while earlier:
        vertex = max(earlier, key=lambda other: len(earlier[other]))
        parents = earlier.pop(vertex)
        if any(b not in neighbours[a] for a, b in itertools.combinations(parents, 2)):
            raise InputError(
                "The graph is not decomposable: it has a cycle of four or more with no chord. "
                "Add an edge across the cycle."
            )
        if sequence and parents == sequence[-1][0]:
            sequence[-1][0].add(vertex)
        else:
            sequence.append((parents | {vertex}, parents))
        for other in neighbours[vertex] & earlier.keys():
            earlier[other].add(vertex)
    return sequence


def _read_levels(levels: Any, data: np.ndarray) -> list[np.ndarray]:
    """For each variable, the share of the prior weight at each of its levels."""
    entries = list(levels) if np.iterable(levels) else [levels] * data.shape[1]
    if len(entries) != data.shape[1]:
        raise InputError(
            f"levels has {len(entries)} entries, but data has {data.shape[1]} columns; give one "
            "for each, or one number for all."
        )
    shares = [
        np.asarray(as_positive(entry, "levels", rank=1))
        if np.iterable(entry)
        else np.ones(as_count(entry, "levels", least=1))
        for entry in entries
    ]
    for column, (values, share) in enumerate(zip(data.T, shares, strict=True)):
        if ((values < 0) | (values >= len(share)) | (values != np.floor(values))).any():
            raise InputError(
                f"Column {column} of data must hold only 0 to {len(share) - 1}; recode it, or "
                "raise levels."
            )
    return [share / share.sum() for share in shares]


def _occupied(columns: list[np.ndarray], shares: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The count and the share of the prior in each cell of a table that has any rows."""
    cell, share = np.zeros(len(columns[0]), int), np.ones(1)
    for values, own in zip(columns, shares, strict=True):
        cell, share = cell * len(own) + values, np.outer(share, own).ravel()
        if len(share) > len(cell):  # so that the table never grows much past the data
            used, cell = np.unique(cell, return_inverse=True)
            share = share[used]
    counts = np.bincount(cell, minlength=len(share))
    return counts[counts > 0], share[counts > 0]


def log_marginal_likelihood(
    data: Any, cliques: Iterable[Iterable[int]], *, levels: Any = 3, prior_weight: float = 1.0
) -> float:
    """log p(data | graph) = Σ log m(clique) − Σ log m(separator), which is exact.

    m is the multinomial likelihood of a table, integrated over a Dirichlet prior. Every table
    spreads the same `prior_weight` over its cells, so a separator's pseudo-counts are the margins
    of its cliques'. That makes the prior hyper-Dirichlet (Dawid and Lauritzen 1993).

    Args:
        data: (n, variables) levels, counted from 0.
        cliques: sets of columns that are all joined, such as edges. Other columns stand alone.
        levels: the number of levels, for all columns or for each. A list in place of a column's
            number gives the shares of the weight at its levels, which are otherwise equal.
        prior_weight: the total of the pseudo-counts.
    """
    if is_pandas(data) and data.ndim == 2:
        levels = aligned(data=data.dtypes, levels=levels)[1]  # a series goes by column name
    values, weight = as_finite(data, "data"), as_positive(prior_weight, "prior_weight", rank=0)
    if values.ndim != 2:
        raise InputError(f"data has shape {values.shape}, but must be (n, variables).")
    values = np.asfortranarray(values)
    shares, columns = _read_levels(levels, values), values.T.astype(int)

    def log_table(members: set[int]) -> float:
        if not members:
            return 0.0
        counts, share = _occupied([columns[c] for c in members], [shares[c] for c in members])
        return float(log_rising(weight * share, counts).sum() - log_rising(weight, len(values)))

    sequence = junction_sequence(_neighbours(cliques, values.shape[1]))
    return sum(log_table(clique) - log_table(separator) for clique, separator in sequence)
