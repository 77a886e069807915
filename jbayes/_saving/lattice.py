"""The posterior under a `Lattice`: its precision and covariance at the entries of one pattern."""

import numpy as np

from jbayes._saving import dense
from jbayes._saving.archive import DamagedError
from jbayes._saving.context import Reader, Record, Writer
from jbayes._solvers.lattice.belief import LatticeBelief
from jbayes._solvers.lattice.evidence import Solution
from jbayes._solvers.lattice.local import Terms
from jbayes._solvers.lattice.pattern import Pattern
from jbayes._solvers.lattice.rows import Sums
from jbayes.prior import Markov

# Each entry of a record that is one number or one flag, with the field that holds it.
_FIGURES = {
    "log_evidence": "log_evidence",
    "effective_degrees_of_freedom": "effective_size",
    "r_squared": "r_squared",
    "rows": "rows",
}
_FLAGS = ("has_errors", "converged")


def write_belief(belief: LatticeBelief, *, stacked: bool) -> Record:
    writer = Writer.around(belief.low, belief.high, stacked=stacked)
    names = ("mixing", "anchor", "missing", *_FLAGS)
    arrays = {name: getattr(belief, name) for name in names}
    arrays |= {key: getattr(belief, field) for key, field in _FIGURES.items()}
    arrays |= belief.solution._asdict()
    sums = belief.sums._asdict() | {"low": belief.low, "high": belief.high}
    return {
        **dense.write_model(belief.model, writer),
        "statistics": {key: writer.numbers(array) for key, array in sums.items()},
        **{key: writer.numbers(array) for key, array in arrays.items()},
    }


def read_belief(record: Record, reader: Reader) -> LatticeBelief:
    model, sums = (
        dense.read_model(record, dense.read_basis(record, reader), reader),
        record["statistics"],
    )
    if reader.stack or sum(isinstance(prior, Markov) for prior in model.priors) != 1:
        raise DamagedError("a lattice fit must have one output and one Markov prior")
    _, lattice, prior, others = Terms.of(model)
    pattern = Pattern(lattice.meshes, others.basis.size)
    for name, value in vars(prior).items():
        reader.numbers(value, *lattice.cells.shape[: 1 + (name in ("lengthscale", "grain"))])

    def read(holder: Record, key: str, *shape: int) -> np.ndarray:
        return (
            reader.numbers(np.asarray(holder[key]), *shape) if shape else reader.scalar(holder[key])
        )

    return LatticeBelief(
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
        **{name: reader.scalar(record[name], bool) for name in _FLAGS},
        **{field: read(record, key) for key, field in _FIGURES.items()},
    )
