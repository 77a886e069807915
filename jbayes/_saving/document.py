"""Whole files: `save` and `jb.load`."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from jbayes._api.posterior import Posterior
from jbayes._api.statistics import Statistics
from jbayes._runtime.errors import InputError
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import assemble, is_traced
from jbayes._saving import archive, dense, lattice
from jbayes._saving.archive import DamagedError, FilePath, RefusedError
from jbayes._saving.context import Reader, Record
from jbayes._saving.labels import read_columns, write_columns
from jbayes._saving.parts import find_kind
from jbayes._solvers.dense.belief import Belief
from jbayes._solvers.lattice.belief import LatticeBelief
from jbayes.basis import Basis
from jbayes.prior import Prior

# Raise this when an older release would misread a new file. A new kind of record needs no new
# version, since a release refuses the kinds that it does not know.
VERSION = 1
# What a document raises when it has entries of the wrong names, types or sizes.
_NONSENSE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class FitKind(NamedTuple):
    """One way of holding the posterior of the weights."""

    belief: type
    write: Callable[..., Record]  # (belief, *, stacked)
    read: Callable[[Record, Reader], Any]


_FITS = {
    "dense": FitKind(Belief, dense.write_belief, dense.read_belief),
    "lattice": FitKind(LatticeBelief, lattice.write_belief, lattice.read_belief),
}


def _write_fit(belief: Any, *, stacked: bool) -> Record:
    for name, kind in _FITS.items():
        if type(belief) is kind.belief:
            return {"kind": name, **kind.write(belief, stacked=stacked)}
    raise InputError("This kind of posterior cannot be saved; pickle it.")


def _write_posterior(post: Posterior) -> Record:
    if post._beliefs[0].log_evidence.ndim > post._batched:
        raise InputError(
            "This posterior is a batch that vmap returned. Save each member alone, as in "
            "jax.tree.map(lambda a: a[0], posts).save(path)."
        )
    return {
        "kind": "posterior",
        "auto": post._sized,
        "prior_is_list": post._listed_priors,
        "stacked": post._count if post._batched else None,
        "fits": [_write_fit(belief, stacked=post._batched) for belief in post._beliefs],
    }


def _read_posterior(document: Record, reader: Reader) -> Posterior:
    stacked, fits = document["stacked"] is not None, document["fits"]
    if not fits or (len(fits) > 1 and (stacked or not document["output_axis"])):
        raise DamagedError(f"it has {len(fits)} fits, which does not suit its outputs")
    reader = reader._replace(stack=(document["stacked"],) if stacked else ())
    return assemble(
        Posterior,
        _beliefs=tuple(find_kind(_FITS, fit).read(fit, reader) for fit in fits),
        _columns=reader.columns,
        _has_outputs=bool(document["output_axis"]),
        _listed_priors=bool(document["prior_is_list"]),
        _batched=stacked,
        _sized=bool(document["auto"]),
    )


def _write_statistics(statistics: Statistics) -> Record:
    return {"kind": "statistics", "outputs": list(map(dense.write_summary, statistics._summaries))}


def _read_statistics(document: Record, reader: Reader) -> Statistics:
    first, *rest = (dense.read_summary(record, reader) for record in document["outputs"])
    return Statistics((first, *rest), reader.columns, bool(document["output_axis"]))


_DOCUMENTS = {"posterior": _read_posterior, "statistics": _read_statistics}


def _require_path(path: Any) -> None:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the name of a file, not {type(path).__name__}.")


def save(result: Posterior | Statistics, path: FilePath) -> None:
    """Write a result to one file, replacing any that is there in one step."""
    _require_path(path)
    if is_traced(result):
        raise InputError("Under jit, vmap or grad there are no values to save; save outside it.")
    with jax.enable_x64(True):
        content = (
            _write_posterior(result) if isinstance(result, Posterior) else _write_statistics(result)
        )
    shape = {"columns": write_columns(result._columns), "output_axis": result._has_outputs}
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


@in_float64
def load(path: FilePath, custom: Any = None) -> Any:
    """The `Posterior` or `Statistics` that `save` wrote, in this release or any earlier one.

    No code in the file is run, since it holds none. A file that is truncated, foreign, too new or
    inconsistent raises `jb.InputError`.

    Args:
        path: The file.
        custom: The code that a model needs: the function of a `Custom` basis, an instance of your
            own basis or prior, or a list of those in any order. Their arrays, learned or not, come
            from the file. Code that gives other values than it did at saving is refused.
    """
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
