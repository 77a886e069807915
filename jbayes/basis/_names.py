"""Names for the columns that a term reads, and for its features."""

import itertools

from jbayes._tables.captions import Caption
from jbayes._tables.columns import Columns
from jbayes.basis._base import Basis
from jbayes.basis._categorical import Categorical
from jbayes.basis._polynomial import Constant, Linear, Polynomial


def column_captions(term: Basis, columns: Columns) -> list[Caption]:
    """The columns that a term reads, in the order of its factors, which its lengthscales follow."""
    return [columns.caption(index) for factor in term.factors for index in factor.reads]


def names_read(term: Basis, columns: Columns) -> list[str]:
    return [caption.name for caption in column_captions(term, columns)]


def own_names(term: Basis, columns: Columns) -> list[str]:
    """The names of a term's features, if they mean something alone."""
    if isinstance(term, Constant):
        return ["intercept"]
    if len(term.factors) > 1 and term.categories():
        each = (own_names(factor, columns) for factor in term.factors)
        return [" * ".join(names) for names in itertools.product(*each)]
    labels = names_read(term, columns)
    if isinstance(term, Polynomial):
        return [f"{labels[0]}^{power}" for power in range(1, term.size + 1)]
    if isinstance(term, Categorical):
        return [f"{labels[0]} = {level}" for level in term.levels or ()]
    return labels if isinstance(term, Linear) and term.scale is None else []
