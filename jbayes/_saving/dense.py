"""Sufficient statistics, and the posterior with a dense covariance that they lead to."""

import numpy as np

from jbayes._model.model import Model
from jbayes._model.specify import require_room
from jbayes._runtime.errors import InputError
from jbayes._runtime.kernel import kernel
from jbayes._runtime.padding import bucket
from jbayes._runtime.trees import Array
from jbayes._saving import parts
from jbayes._saving.archive import DamagedError, RefusedError
from jbayes._saving.context import Reader, Record, Writer
from jbayes._solvers.dense.deflation import Deflation
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.dense.summary import Summary, Totals
from jbayes.basis import Basis

# Each entry of a record that is one number, with the field that holds it.
_TOTALS = {
    "rows": "rows",
    "missing": "missing",
    "weight": "mass",
    "sum": "response",
    "log_share": "log_share",
}
_FIGURES = {
    "log_evidence": "log_evidence",
    "effective_degrees_of_freedom": "effective_size",
    "penalised_mean_square": "mean_square",
    "residual_sum_of_squares": "residual_squares",
    "gram_error": "error",
}
_DEFLATION = "diagonal", "border", "seen", "core"


@kernel(mode="numpy")
def _squared(root: Array) -> Array:
    return root.mT @ root


def _write_sums(summary: Summary, writer: Writer) -> Record:
    # The parts that y has no hand in stand alone, so that outputs can share them.
    arrays: Record
    if summary.root is not None:
        root = np.asarray(summary.root)
        root = root[..., root.any(axis=(*range(root.ndim - 2), -1)), :]  # without its padding
        arrays = {"root": root[..., :-1], "root_y": root[..., -1]}
    else:
        gram = np.asarray(summary.gram)
        arrays = {"gram": np.tril(gram[..., :-1, :-1]), "gram_y": gram[..., -1, :]}
    arrays |= {key: getattr(summary.totals, field) for key, field in _TOTALS.items()}
    arrays |= {"offset": summary.offset, "magnitude": summary.magnitude}
    arrays |= {"low": summary.low, "high": summary.high, "noise_variance": summary.noise}
    return {key: writer.numbers(array) for key, array in arrays.items()}


def _read_squares(
    record: Record, reader: Reader, size: int, *, few: bool
) -> tuple[Array | None, Array | None]:
    """The Gram matrix of [Φ, y], unless rows are `few`, and its root if that was kept."""
    if "root" in record:
        last = reader.numbers(record["root_y"])
        root = reader.numbers(record["root"], last.shape[-1], size)
        # Padding to a few heights lets fits of different numbers of rows share compiled code.
        rows = last.shape[-1]
        whole = np.zeros(
            (*reader.stack, max(rows, min(bucket(rows, size + 1), size + 1)), size + 1)
        )
        whole[..., :rows, :-1], whole[..., :rows, -1] = root, last
        return None if few else _squared(whole), whole
    lower, last = reader.numbers(record["gram"], size, size), record["gram_y"]
    gram = np.empty((*reader.stack, size + 1, size + 1))
    gram[..., :-1, :-1] = lower.mT
    np.copyto(gram[..., :-1, :-1], lower, where=np.tri(size, dtype=bool))
    gram[..., -1, :] = gram[..., -1] = reader.numbers(last, size + 1)
    return gram, None


def _read_sums(record: Record, basis: Basis, reader: Reader, *, few: bool = False) -> Summary:
    magnitude, noise = reader.numbers(record["magnitude"], basis.size + 1), record["noise_variance"]
    try:
        require_room(basis)
    except InputError as error:
        raise RefusedError(f"The saved model is too large for this machine. {error}") from None
    gram, root = _read_squares(record, reader, basis.size, few=few)
    return Summary(
        basis=basis,
        offset=reader.scalar(record["offset"]),
        gram=gram,
        root=root,
        magnitude=magnitude,
        totals=Totals(**{field: reader.scalar(record[key]) for key, field in _TOTALS.items()}),
        low=reader.numbers(record["low"], reader.columns.width),
        high=reader.numbers(record["high"], reader.columns.width),
        noise=None if noise is None else reader.scalar(noise),
    )


def read_basis(record: Record, reader: Reader) -> Basis:
    # Binding takes time for each column, so their number must be one that the file bears out.
    reader.numbers(np.asarray(record["statistics"]["low"]), reader.columns.width)
    return parts.read_basis(record["basis"], reader)


def write_summary(summary: Summary) -> Record:
    writer = Writer.around(summary.low, summary.high, stacked=False)
    basis = parts.write_basis(summary.basis, writer)
    return {"basis": basis, "statistics": _write_sums(summary, writer)}


def read_summary(record: Record, reader: Reader) -> Summary:
    return _read_sums(record["statistics"], read_basis(record, reader), reader)


def write_model(model: Model, writer: Writer) -> Record:
    return {
        "basis": parts.write_basis(model.basis, writer),
        "priors": [parts.write_prior(prior, term, writer) for prior, term, _ in model.parts],
        "noise_variance": writer.numbers(model.noise),
    }


def read_model(record: Record, basis: Basis, reader: Reader) -> Model:
    terms = basis.terms if len(record["priors"]) > 1 else (basis,)
    pairs = zip(record["priors"], terms, strict=True)
    priors = tuple(parts.read_prior(prior, term, reader) for prior, term in pairs)
    return Model(basis, priors, reader.scalar(record["noise_variance"]))


def _write_root(root: Array | Deflation) -> Array | Record:
    if not isinstance(root, Deflation):
        return np.asarray(root)  # for every output, so that loading never multiplies it
    return {"kind": "deflation"} | {key: np.asarray(getattr(root, key)) for key in _DEFLATION}


def _read_deflation(record: Record, model: Model, reader: Reader) -> Deflation:
    flat, rows = np.flatnonzero(model.directions()[0]).tolist(), len(record["core"])
    size = model.basis.size
    shapes = (size,), (size, len(flat)), (rows, size), (rows, rows)
    diagonal, border, seen, core = (
        reader.numbers(np.asarray(record[k]), *s) for k, s in zip(_DEFLATION, shapes, strict=True)
    )
    return Deflation(diagonal, border, seen, core, tuple(flat))


def write_fit(fit: DenseLatent, *, stacked: bool) -> Record:
    writer = Writer.around(fit.low, fit.high, stacked=stacked)
    return {
        **write_model(fit.model, writer),
        "statistics": _write_sums(fit.summary, writer),
        "mean": writer.numbers(fit.mean),
        "root": _write_root(fit.root),
        "df": writer.numbers(fit.df),
        "converged": writer.numbers(fit.converged),
        **{key: writer.numbers(getattr(fit, field)) for key, field in _FIGURES.items()},
    }


def read_fit(record: Record, reader: Reader) -> DenseLatent:
    basis, root = read_basis(record, reader), record["root"]
    few = isinstance(root, dict) and not reader.stack
    if not few and (root := np.asarray(root, float)).shape != (*reader.stack, *(basis.size,) * 2):
        raise DamagedError(f"it claims {basis.size:,} weights, but holds those of {root.shape}")
    summary = _read_sums(record["statistics"], basis, reader, few=few)
    model = read_model(record, basis, reader)
    if few:
        root = parts.find_kind({"deflation": _read_deflation}, root)(root, model, reader)
    figures = {field: reader.scalar(record[key]) for key, field in _FIGURES.items()}
    return DenseLatent(
        model=model,
        mean=reader.numbers(np.asarray(record["mean"]), basis.size),
        root=root,
        covariance=None if few else _squared(root),
        df=None if record["df"] is None else reader.scalar(record["df"]),
        evidence_error=figures["error"],  # which bounds it
        determined=np.isfinite(figures["log_evidence"]),
        converged=reader.scalar(record["converged"], bool),
        summary=summary,
        **figures,
    )
