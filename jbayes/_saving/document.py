"""Whole files."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jbayes._model.protocols import Latent
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import is_traced
from jbayes._saving import archive, dense, lattice, process
from jbayes._saving.archive import DamagedError, FilePath, RefusedError
from jbayes._saving.context import Reader, Record
from jbayes._saving.labels import read_columns, write_columns
from jbayes._saving.parts import find_kind
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.dense.summary import Summary
from jbayes._solvers.lattice.latent import LatticeLatent
from jbayes._solvers.process.latent import ProcessLatent
from jbayes._tables.columns import Columns
from jbayes.basis import Basis
from jbayes.likelihood import Likelihood, Poisson
from jbayes.prior import Prior

# Raise this when an older release would misread a new file. A new kind of record needs no new
# version, since a release refuses the kinds that it does not know.
VERSION = 1
# What a document raises when it has entries of the wrong names, types or sizes.
_NONSENSE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class SavedPosterior(NamedTuple):
    """The fields of a `Posterior`."""

    latents: tuple[Latent, ...]
    columns: Columns
    has_outputs: bool
    listed_priors: bool
    batched: bool
    sized: bool
    likelihood: Likelihood | None
    predictors: tuple[Latent, ...]


class SavedStatistics(NamedTuple):
    """The fields of a `Statistics`."""

    summaries: tuple[Summary, ...]
    columns: Columns
    has_outputs: bool


class FitKind(NamedTuple):
    """One way of holding the posterior of the weights."""

    latent: type
    write: Callable[..., Record]  # (fit, *, stacked)
    read: Callable[[Record, Reader], Any]


_FITS = {
    "dense": FitKind(DenseLatent, dense.write_fit, dense.read_fit),
    "lattice": FitKind(LatticeLatent, lattice.write_fit, lattice.read_fit),
    "process": FitKind(ProcessLatent, process.write_fit, process.read_fit),
}


_LIKELIHOODS = {"poisson": Poisson}


def _write_fit(fit: Any, *, stacked: bool) -> Record:
    name = next(name for name, kind in _FITS.items() if isinstance(fit, kind.latent))
    return {"kind": name, **_FITS[name].write(fit, stacked=stacked)}


def _write_kind(likelihood: Likelihood | None, predictors: tuple[Latent, ...]) -> Record:
    """A likelihood makes another kind of document, lest an older release take it for Gaussian."""
    if likelihood is None:
        return {"kind": "posterior"}
    for name, kind in _LIKELIHOODS.items():
        if type(likelihood) is kind:
            fits = [_write_fit(fit, stacked=False) for fit in predictors]
            return {"kind": "laplace_posterior", "likelihood": {"kind": name}, "predictors": fits}
    raise InputError("A posterior under a likelihood of your own cannot be saved; pickle it.")


def _write_posterior(post: SavedPosterior) -> Record:
    if post.latents[0].log_evidence.ndim > post.batched:
        raise InputError(
            "This posterior is a batch that vmap returned. Save each member alone, as in "
            "jax.tree.map(lambda a: a[0], posts).save(path)."
        )
    return {
        **_write_kind(post.likelihood, post.predictors),
        "auto": post.sized,
        "prior_is_list": post.listed_priors,
        "stacked": len(post.latents[0].log_evidence) if post.batched else None,
        "fits": [_write_fit(fit, stacked=post.batched) for fit in post.latents],
    }


def _read_posterior(document: Record, reader: Reader) -> SavedPosterior:
    stacked, fits = document["stacked"] is not None, document["fits"]
    if not fits or (len(fits) > 1 and (stacked or not document["output_axis"])):
        raise DamagedError(f"it has {len(fits)} fits, which does not suit its outputs")
    reader = reader._replace(stack=(document["stacked"],) if stacked else ())
    is_gaussian = document["kind"] == "posterior"
    predictors = [] if is_gaussian else document["predictors"]
    if not is_gaussian and len(predictors) != len(fits):
        raise DamagedError(f"it has {len(fits)} fits, but {len(predictors)} predictors")
    return SavedPosterior(
        latents=tuple(find_kind(_FITS, fit).read(fit, reader) for fit in fits),
        columns=reader.columns,
        has_outputs=bool(document["output_axis"]),
        listed_priors=bool(document["prior_is_list"]),
        batched=stacked,
        sized=bool(document["auto"]),
        likelihood=None if is_gaussian else find_kind(_LIKELIHOODS, document["likelihood"])(),
        predictors=tuple(find_kind(_FITS, fit).read(fit, reader) for fit in predictors),
    )


def _write_statistics(statistics: SavedStatistics) -> Record:
    return {"kind": "statistics", "outputs": list(map(dense.write_summary, statistics.summaries))}


def _read_statistics(document: Record, reader: Reader) -> SavedStatistics:
    first, *rest = (dense.read_summary(record, reader) for record in document["outputs"])
    return SavedStatistics((first, *rest), reader.columns, bool(document["output_axis"]))


_DOCUMENTS: dict[str, Callable[[Record, Reader], SavedPosterior | SavedStatistics]] = {
    "posterior": _read_posterior,
    "laplace_posterior": _read_posterior,
    "statistics": _read_statistics,
}


def _require_path(path: Any) -> None:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the name of a file, not {type(path).__name__}.")


def save(result: SavedPosterior | SavedStatistics, path: FilePath) -> None:
    """Write a result to one file, replacing any that is there in one step."""
    _require_path(path)
    if is_traced(result):
        raise InputError("Under jit, vmap or grad there are no values to save; save outside it.")
    with jax.enable_x64(True):
        content = (
            _write_posterior(result)
            if isinstance(result, SavedPosterior)
            else _write_statistics(result)
        )
    shape = {"columns": write_columns(result.columns), "output_axis": result.has_outputs}
    archive.write(path, VERSION, shape | content)


def _as_code(custom: Any) -> tuple[Any, ...]:
    """Functions, priors and bases, with sums and products taken apart."""
    if isinstance(custom, Basis) and len(parts := max(custom.terms, custom.factors, key=len)) > 1:
        return _as_code(parts)
    if isinstance(custom, list | tuple):
        return tuple(code for item in custom for code in _as_code(item))
    if isinstance(custom, type) or not (
        custom is None or isinstance(custom, Prior) or callable(custom)
    ):
        raise InputError(
            f"custom takes functions, and instances of bases and priors, but it has {custom!r}."
        )
    return () if custom is None else (custom,)


def read(path: FilePath, custom: Any) -> SavedPosterior | SavedStatistics:
    """The contents of a file, given the code that they need."""
    _require_path(path)
    code, name = _as_code(custom), os.fspath(path)
    try:
        document = archive.read(path, VERSION)
        reader = Reader((), read_columns(document["columns"]), code)
        return find_kind(_DOCUMENTS, document)(document, reader)
    except RefusedError as error:
        raise InputError(*error.args) from error.__cause__
    except (DamagedError, *_NONSENSE) as error:
        reason = error if isinstance(error, DamagedError) else f"its contents are wrong ({error!r})"
        raise InputError(
            f"{name!r} is damaged: {reason}. Copy the file again, or save the model again."
        ) from error
