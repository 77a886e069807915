"""The posterior under a `Lattice`: its precision and covariance at the entries of one pattern."""

import numpy as np

from jbayes._runtime.trees import Array
from jbayes._saving import dense
from jbayes._saving.archive import DamagedError
from jbayes._saving.context import Reader, Record, Writer
from jbayes._solvers.lattice.evidence import Solution
from jbayes._solvers.lattice.latent import LatticeLatent
from jbayes._solvers.lattice.local import Terms
from jbayes._solvers.lattice.pattern import Pattern
from jbayes._solvers.lattice.rows import Sums
from jbayes.prior import Markov

# Each entry of a record that is one number, with the field that holds it.
_FIGURES = {
    "log_evidence": "log_evidence",
    "effective_degrees_of_freedom": "effective_size",
    "r_squared": "r_squared",
    "rows": "rows",
}


def write_fit(fit: LatticeLatent, *, stacked: bool) -> Record:
    writer = Writer.around(fit.low, fit.high, stacked=stacked)
    names = ("mixing", "anchor", "missing", "has_errors", "converged")
    arrays = {name: getattr(fit, name) for name in names}
    arrays |= {key: getattr(fit, field) for key, field in _FIGURES.items()}
    arrays |= fit.solution._asdict()
    sums = fit.sums._asdict() | {"low": fit.low, "high": fit.high}
    return {
        **dense.write_model(fit.model, writer),
        "statistics": {key: writer.numbers(array) for key, array in sums.items()},
        **{key: writer.numbers(array) for key, array in arrays.items()},
    }


def read_fit(record: Record, reader: Reader) -> LatticeLatent:
    model = dense.read_model(record, dense.read_basis(record, reader), reader)
    sums = record["statistics"]
    if reader.stack or sum(isinstance(prior, Markov) for prior in model.priors) != 1:
        raise DamagedError("a lattice fit must have one output and one Markov prior")
    _, lattice, prior, others = Terms.of(model)
    pattern = Pattern(lattice.meshes, others.basis.size)
    for name, value in vars(prior).items():
        reader.numbers(value, *lattice.cells.shape[: 1 + (name in ("lengthscale", "grain"))])

    def read(holder: Record, key: str, *shape: int) -> Array:
        return (
            reader.numbers(np.asarray(holder[key]), *shape) if shape else reader.scalar(holder[key])
        )

    return LatticeLatent(
        model=model,
        mixing=read(record, "mixing", pattern.dense, pattern.dense),
        anchor=read(record, "anchor", pattern.dense),
        sums=Sums(
            read(sums, "gram", pattern.entries),
            read(sums, "moment", pattern.size),
            read(sums, "log_noise"),
        ),
        solution=Solution(
            read(record, "mean", pattern.size),
            read(record, "inverse", pattern.entries),
            read(record, "log_determinant"),
        ),
        low=read(sums, "low", reader.columns.width),
        high=read(sums, "high", reader.columns.width),
        missing=reader.scalar(record["missing"], int),
        converged=reader.scalar(record["converged"], bool),
        errors_mark=() if reader.scalar(record["has_errors"], bool).any() else None,
        **{field: read(record, key) for key, field in _FIGURES.items()},
    )
