"""Scoring a model by fitting it again without each fold of the rows."""

from typing import Any

import jax
import numpy as np

from jbayes._api.check import Check, Scores, responses, score
from jbayes._api.fit import DEFAULT_BASIS, fit, read_model
from jbayes._api.folds import assign_folds
from jbayes._data.where import places_of, read_where
from jbayes._display.places import Legend
from jbayes._model.specify import as_basis
from jbayes._runtime.errors import InputError, SingularError
from jbayes._runtime.mesh import fetch
from jbayes._runtime.numbers import as_count
from jbayes._runtime.precision import in_float64
from jbayes._runtime.progress import progress_bar
from jbayes._tables.alignment import aligned
from jbayes.basis import Basis


@in_float64
def cross_validate(
    X: Any,
    y: Any = None,
    basis: Basis | None = None,
    *,
    folds: int = 5,
    blocks: Any = None,
    groups: Any = None,
    std_error: Any = None,
    sample_weight: Any = None,
    **options: Any,
) -> Check:
    """Fit the model without each fold of the rows, and score its predictions of that fold.

    Each fit learns its own hyperparameters, so this costs `folds` fits. Folds are drawn at random,
    and are the same for every model of the same rows.

    Args:
        X: The inputs, as for `jb.fit`.
        y: The responses.
        basis: The features. Left out, the default model.
        folds: The number of folds.
        blocks: Holds out whole blocks, to score the filling of gaps. It is how many equal parts
            to cut each column into: one number for all, one for each, or a mapping by name.
        groups: Holds out whole groups, such as stations. It is a label for each row.
        std_error: Each row's known measurement error.
        sample_weight: How many times each row counts. A row is held out with all of its weight.
        options: Further arguments of `jb.fit`, such as `prior` and `likelihood`.

    Example:
        >>> x = np.linspace(0, 1, 40)
        >>> line = jb.basis.Constant() + jb.basis.Linear()
        >>> check = jb.cross_validate(x, 2 * x + 0.1 * np.sin(99 * x), line, blocks=5)
        >>> round(float(check.rmse), 2)
        0.07
    """
    folds = as_count(folds, "folds", least=2)
    basis = as_basis(DEFAULT_BASIS if basis is None else basis)
    prior, noise = options.get("prior"), options.get("noise_variance")
    _, data = read_model(basis, X, y, sample_weight, std_error, prior, noise)
    where, (observed, weight) = data.grid or X, responses(data)
    if data.grid and groups is not None:
        groups = data.grid.with_columns(groups=groups).rasters[-1]
    elif groups is not None:
        groups = aligned(X=X, y=y, groups=groups)[2]
    fold = assign_folds(data, data.used(), folds, blocks, groups).reshape(data.shape)
    errors = None if data.std_error is None else fetch(data.std_error).reshape(observed.shape)
    options |= {"std_error": errors, "sample_weight": fetch(data.weight).reshape(data.shape)}
    scores = Scores(observed, *np.full((len(Scores._fields) - 1, *observed.shape), np.nan))
    for number in progress_bar("cross-validating", iterable=range(folds), unit="fold"):
        held, rest = np.nonzero(fold == number), observed.copy()
        rest[held] = np.nan
        with jax.enable_x64(False):  # which keeps results on the host
            try:
                post = fit(where, rest, basis, **options)
            except (InputError, SingularError) as error:
                raise type(error)(f"Without fold {number}: {error}") from None
            predicted = post.predict(where, std_error=errors)
        for whole, part in zip(scores, score(predicted._part(held), observed[held]), strict=True):
            whole[held] = part
    legend = Legend(data.columns, has_outputs=data.y.ndim == 2)
    at = places_of(where, read_where(where, data.columns, 0), legend)
    by = " by block" if blocks is not None else " by group" if groups is not None else ""
    return Check(scores, weight, at, f"{folds}-fold cross-validation{by}")
