"""A process that is held at its rows. A file has the rows, and loading conditions on them again."""

import functools

import jax
import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import Array, replace
from jbayes._saving import parts
from jbayes._saving.archive import DamagedError, RefusedError
from jbayes._saving.context import Reader, Record, Writer
from jbayes._solvers.nearby.latent import NearbyLatent
from jbayes._solvers.process.few_rows import ExactLatent, require_room_for
from jbayes._solvers.process.latent import ProcessLatent
from jbayes._solvers.process.posterior import Outliers
from jbayes.basis import Auto, Basis
from jbayes.basis._base import side_by_side
from jbayes.prior import Flat, Isotropic, Prior
from jbayes.prior._bumps import Bumps
from jbayes.prior._components import SCALED, SEASONS, SMOOTHNESS, shape_count
from jbayes.prior._coordinates import Coordinates
from jbayes.prior._frame import Frame
from jbayes.prior._process import Process

_FORMS: dict[str, type[ProcessLatent]] = {"exact": ExactLatent, "nearby": NearbyLatent}
_NUMBERS = "scale", "inflation", "relief", "df"
_OF_FRAME = "centre", "matrix", "spread", "correlation", "rates"


def _write_coordinates(own: Coordinates, writer: Writer) -> Record:
    marks = {"flagged": list(own.flagged), "levels": list(map(list, own.levels))}
    return marks | {"warped": list(own.warped), "warps": writer.numbers(own.warps)}


def _write_term(term: Basis, prior: Prior, writer: Writer) -> tuple[Record, Record]:
    if not isinstance(prior, Process):
        return parts.write_basis(term, writer), parts.write_prior(prior, term, writer)
    names = ("uncertainty", *_NUMBERS)
    return parts.write_basis(term, writer), {
        "kind": "Process",
        "frame": {name: writer.numbers(getattr(prior.frame, name)) for name in _OF_FRAME},
        "coordinates": _write_coordinates(prior.frame.coordinates, writer),
        "clock": prior.clock,
        **{name: writer.numbers(getattr(prior, name)) for name in names},
        "parts": {name: writer.numbers(prior.parts[name]) for name in prior.names},
        "bumps": None if prior.bumps is None else jax.tree.map(np.asarray, vars(prior.bumps)),
    }


def write_fit(fit: ProcessLatent, *, stacked: bool) -> Record:
    writer = Writer.around(fit.low, fit.high, stacked=stacked)
    terms = (_write_term(term, prior, writer) for prior, term, _ in fit.model.parts)
    rows = fit.rows._asdict() | {"outlying": fit.outlying}
    return {
        "terms": [{"basis": basis, "prior": prior} for basis, prior in terms],
        "form": next(name for name, form in _FORMS.items() if isinstance(fit, form)),
        "noise_variance": writer.numbers(fit.model.noise),
        "rows": {key: writer.numbers(array) for key, array in rows.items()},
        "outliers": fit.outliers._asdict(),
        **{key: writer.numbers(getattr(fit, key)) for key in ("offset", "missing", "converged")},
    }


def _read_bumps(record: Record, width: int, reader: Reader) -> Bumps:
    centres = tuple(reader.numbers(layer, len(layer), width) for layer in record["centres"])
    return Bumps(centres, reader.numbers(record["widths"], len(centres)))


def _read_coordinates(record: Record, term: Auto, reader: Reader) -> Coordinates:
    position = range(len(term.reads)).index
    return Coordinates(
        width=len(term.reads),
        sphere=tuple(map(term.reads.index, term.on_sphere)),
        flagged=tuple(map(position, record["flagged"])),
        levels=tuple((position(k), float(code)) for k, code in record["levels"]),
        warped=tuple(map(position, record["warped"])),
        warps=reader.numbers(record["warps"], len(record["warped"]), 2),
    )


def _read_frame(record: Record, term: Auto, reader: Reader) -> Frame:
    own = _read_coordinates(record["coordinates"], term, reader)
    shapes = (axes := own.axes,), (axes, axes), (axes,), (axes, axes), (own.width, axes)
    pairs = zip(_OF_FRAME, shapes, strict=True)
    return Frame(own, *(reader.numbers(record["frame"][name], *shape) for name, shape in pairs))


def _read_process(record: Record, term: Auto, reader: Reader) -> Process:
    frame = _read_frame(record, term, reader)
    bumps = None if record["bumps"] is None else _read_bumps(record["bumps"], frame.axes, reader)
    shape = functools.partial(shape_count, frame.axes, sphere=bool(frame.sphere))
    sizes = {"trend": 1, "noise": 1, "site": 1} | dict.fromkeys(SEASONS, 4 + shape())
    sizes |= {
        k: 2 + shape(sheared=len(record["parts"].get(k, ())) > 2 + shape()) for k in SMOOTHNESS
    }
    sizes |= dict.fromkeys(("amplitude", "noise_field"), bumps.size if bumps else 0)
    found = {
        name: reader.numbers(array, parts.find_kind(sizes, {"kind": name}))
        for name, array in record["parts"].items()
    }
    if "noise" not in found or found.keys().isdisjoint(SCALED):
        raise DamagedError("its process has lost a part")
    uncertainty = record["uncertainty"]
    return Process(
        frame=frame,
        clock=range(len(frame.coordinates.plain) or 1).index(record["clock"]),
        parts=found,
        bumps=bumps,
        uncertainty=reader.numbers(
            uncertainty, sum(map(len, found.values())), uncertainty.shape[1]
        ),
        earlier=None,
        **{name: reader.scalar(record[name]) for name in _NUMBERS},
    )


def _read_term(record: Record, reader: Reader) -> tuple[Basis, Prior]:
    term = parts.read_basis(record["basis"], reader)
    if isinstance(term, Auto):
        return replace(term, at_rows=True), _read_process(record["prior"], term, reader)
    return term, parts.read_prior(record["prior"], term, reader)


def _read_rows(record: Record, reader: Reader) -> tuple[Rows, Array]:
    if not (count := len(record["y"])):
        raise DamagedError("its process has no rows")
    y, counts, outlying = (reader.numbers(record[k], count) for k in ("y", "counts", "outlying"))
    X = reader.numbers(record["X"], count, reader.columns.width)
    return Rows(counts, X, y, reader.optional(record["error_variance"], count)), outlying


def read_fit(record: Record, reader: Reader) -> ProcessLatent:
    rows, outlying = _read_rows(record["rows"], reader)
    terms, priors = zip(*(_read_term(term, reader) for term in record["terms"]), strict=True)
    others = [type(prior) for prior in priors if type(prior) not in (Flat, Isotropic)]
    if reader.stack or others != [Process]:
        raise DamagedError("a process fit must have one output and one Process prior")
    model = Model(side_by_side(terms), priors, reader.scalar(record["noise_variance"]))
    form = parts.find_kind(_FORMS, {"kind": record["form"]})
    try:
        require_room_for(
            len(rows.y) * (form is ExactLatent), model.basis.size, "load it on a larger one"
        )
    except InputError as error:
        raise RefusedError(f"The saved model is too large for this machine. {error}") from None
    offset, missing = reader.scalar(record["offset"]), int(reader.scalar(record["missing"], int))
    fit = form.given(
        model, rows, outlying, offset, missing, reader.scalar(record["converged"], bool)
    )
    if not np.isfinite(fit.log_evidence):
        raise DamagedError("its rows have no density under its process")
    numbers, names = (record["outliers"][key] for key in Outliers._fields)
    return fit._replace(outliers=Outliers(tuple(map(int, numbers)), tuple(map(str, names))))
