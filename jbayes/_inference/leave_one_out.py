"""Predicting each training row from all the others, with the hyperparameters held."""

from typing import cast

import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.protocols import Latent, WithWeights
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import require
from jbayes._runtime.trees import Array, namespace, to_numpy
from jbayes._solvers.process.latent import ProcessLatent
from jbayes.basis._sites import Sites

# A row with less than this share of its variance left to the others is fitted by itself alone.
_ALONE = 1e-12


def leave_one_out(fit: Latent, rows: Rows) -> tuple[Array, Array, Array | None]:
    """The mean, squared scale and degrees of freedom of each row, predicted without it."""
    if rows.error_variance is None and fit.has_errors:
        raise InputError("The model was fitted with std_error; give loo the same errors.")
    if isinstance(fit, ProcessLatent):
        return *fit.leave_one_out(rows), None
    return _from_leverages(cast(WithWeights, fit), rows.listed())


def _from_leverages(fit: WithWeights, rows: Rows) -> tuple[Array, Array, Array | None]:
    mean, own, noise = fit.at_rows(rows)
    df, xp = fit.df, namespace(mean, rows.counts, rows.y)
    if xp is np:
        noise, df = to_numpy((noise, df))
    # A new observation has the detail that the basis misses at its own place, not the average.
    exceeds = any(prior.exceeds_basis for prior in fit.model.priors)
    beside = fit.moments(Sites((rows.X,)), fit.model.noise)[1] - own if exceeds else noise
    errors = 0 if rows.error_variance is None else rows.error_variance
    counts = xp.where(xp.isnan(rows.y), 0, rows.counts.astype(float))
    residual = xp.where(xp.isnan(rows.y), 0, rows.y.astype(float) - mean)
    left = 1 - counts * own / (noise + errors)
    require(
        left > -1e-6, "These are not the rows that were fitted; loo needs those, or some of them."
    )
    alone, left = left < _ALONE, xp.maximum(left, _ALONE)
    mean = xp.where(alone, mean, mean - residual * (1 - left) / left)
    square = xp.where(alone, xp.inf, own / left) + beside + errors
    if df is None:
        return mean, square, None
    # The noise is estimated without the row too.
    fewer = xp.maximum(df - counts, 1e-300)
    rest = xp.maximum(df - counts * residual**2 / (left * noise), 0)
    unknown = xp.isinf(square) | (df <= counts)
    return mean, xp.where(unknown, xp.inf, square * xp.minimum(rest / fewer, 1e100)), fewer
