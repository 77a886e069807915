"""Names for the inputs, the features and the hyperparameters of a model."""

import itertools
import re
from typing import Any

import numpy as np

from jbayes._display.places import Legend, Places, labelled
from jbayes._model.model import Model
from jbayes._tables.captions import Caption
from jbayes._tables.columns import Columns
from jbayes.basis import Basis, Categorical, Constant, Linear, Polynomial


def column_captions(term: Basis, columns: Columns) -> list[Caption]:
    """The columns that a term reads, in the order of its factors, which its lengthscales follow."""
    return [columns.caption(index) for factor in term.factors for index in factor.reads]


def names_read(term: Basis, columns: Columns) -> list[str]:
    return [caption.name for caption in column_captions(term, columns)]


def inputs(columns: Columns) -> str:
    """The columns in a few words."""
    if columns.names and columns.width <= 4:
        return ", ".join(columns.caption(index).name for index in range(columns.width))
    return f"{columns.width:,} column{'s' * (columns.width > 1)}"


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


def feature_names(basis: Basis, columns: Columns) -> list[str]:
    """A distinct name for each feature. Those with none of their own are numbered in their term."""
    names: dict[str, None] = {}
    for number, term in enumerate(basis.terms):
        own = own_names(term, columns)
        if len(set(own) - names.keys()) != term.size:
            own = [f"term {number}.{k}" for k in range(term.size)]
        names |= dict.fromkeys(own)
    return list(names)


def feature_places(basis: Basis, columns: Columns, has_outputs: bool = False) -> Places:
    """The places of a distribution of weights."""
    legend = Legend(columns, has_outputs=has_outputs, quantity="weight")
    return labelled(legend, feature=feature_names(basis, columns))


def dimensions(name: str, shape: tuple[int, ...], model: Model, columns: Columns) -> dict[str, Any]:
    """The labels of a sampled hyperparameter of a prior that has a value for each column."""
    if not (parsed := re.fullmatch(r"(lengthscale|precision)(?:_(\d+))?", name)):
        return {}
    for number, (prior, term, _) in enumerate(model.parts):
        own = parsed[2] in (None, str(number)) and np.shape(getattr(prior, parsed[1], 0)) == shape
        if own and shape == (len(names := names_read(term, columns)),):
            return {f"{name}_column": names}
    return {}
