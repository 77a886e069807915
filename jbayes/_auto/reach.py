"""Whether new rows lie where the basis that `Auto` chose can model them."""

from typing import cast

import numpy as np

from jbayes._model.protocols import Latent
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import Array, in_trace
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._tables.columns import Columns
from jbayes.basis import Kernel
from jbayes.prior._spectral import Spectral, sines

# New rows may come this many lengthscales from the edge of a box that `Auto` chose.
_LEAST_ROOM = 0.75


def _missed(fit: Latent, number: int) -> Array:
    """The share of its process that a `Kernel` term misses at the rows, as they are weighted."""
    summary = cast(DenseLatent, fit).summary
    return cast(
        Kernel, fit.model.observing(summary.gram, summary.totals.mass).basis.terms[number]
    ).missed


def require_in_reach(old: Latent, new: Latent, columns: Columns) -> None:
    """Refuse new rows that lie beyond what the basis that `Auto` chose can model."""
    for number, (prior, term, _) in enumerate(() if in_trace() else old.model.parts):
        if isinstance(term, Kernel):
            shares = [_missed(fit, number) for fit in (old, new)]
            missed = np.asarray(cast(Spectral, prior).variance) * np.array(shares)
            if missed[1] > 2 * missed[0] + 0.25 * np.asarray(old.model.noise):
                raise InputError(
                    "The new rows lie too far from the old for the basis that Auto chose; fit "
                    "again on all the rows."
                )
        for k, sine in enumerate(sines(term) if isinstance(prior, Spectral) else ()):
            edges, index = np.array([sine.low, sine.high]), sine.index
            before, after = (
                abs(edges - [np.asarray(b.low)[index], np.asarray(b.high)[index]])
                for b in (old, new)
            )
            length = np.broadcast_to(cast(Spectral, prior).lengthscale, len(term.reads))[k]
            if (after < _LEAST_ROOM * np.minimum(length, before)).any():
                raise InputError(
                    f"The new rows reach too far beyond the old in column {columns.key(index)!r} "
                    "for the basis that Auto chose. Fit again, with Auto(bounds=...) covering all "
                    "the rows to come."
                )
