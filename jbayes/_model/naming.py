"""Names for the inputs, the features and the hyperparameters of a model."""

import re
from typing import Any

import numpy as np

from jbayes._display.places import Legend, Places, labelled
from jbayes._model.model import Model
from jbayes._tables.columns import Columns
from jbayes.basis import Basis
from jbayes.basis._names import names_read, own_names


def inputs(columns: Columns) -> str:
    """The columns in a few words."""
    if columns.names and columns.width <= 4:
        return ", ".join(columns.caption(index).name for index in range(columns.width))
    return f"{columns.width:,} column{'s' * (columns.width > 1)}"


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
