"""The user's own code: `Custom` functions, and subclasses of `Basis` and `Prior`.

Code is never stored. The file has its arrays, and what it computed from them at a few probes. On
loading, each part takes whichever of the objects passed again gives those values back.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jbayes._parameters.learn import is_learned
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import Array, replace
from jbayes._saving.archive import DamagedError, RefusedError
from jbayes._saving.context import Reader, Record, Writer
from jbayes._saving.labels import read_label, write_label
from jbayes.basis import Basis, Custom
from jbayes.basis._base import design_matrix
from jbayes.prior import Prior

_PROBES = 16
# Another processor may round differently, by far less than this share of a feature's size.
_ALIKE = 1e-6


def _is_stored(leaf: Any) -> bool:
    if eqx.is_array(leaf):
        return not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return isinstance(leaf, int | float) or is_learned(leaf)


def _arrays(tree: Any, writer: Writer) -> list[Any]:
    return [writer.numbers(leaf) for leaf in jax.tree.leaves(tree) if _is_stored(leaf)]


def _filled(template: Any, arrays: list[Array]) -> Any:
    """`template` with the stored arrays in place of its own, and of all that it left to learn."""
    leaves, structure = jax.tree.flatten(template, is_leaf=is_learned)
    places = [k for k, leaf in enumerate(leaves) if _is_stored(leaf)]
    for place, array in zip(places, arrays, strict=True):
        leaves[place] = array
    return jax.tree.unflatten(structure, leaves)


def _write_layout(tree: Any) -> Record:
    """How a function's parameters are nested. Raises `InputError` for the user's own types."""
    if type(tree) is dict:
        return {"dict": [[write_label(key), _write_layout(item)] for key, item in tree.items()]}
    if type(tree) in (list, tuple):
        return {type(tree).__name__: [_write_layout(item) for item in tree]}
    if isinstance(tree, tuple) or (eqx.is_array(tree) and not _is_stored(tree)):
        raise InputError("A named tuple or a random key has no layout.")
    return {"stored": True} if eqx.is_array(tree) else {"label": write_label(tree)}


def _read_layout(record: Record) -> Any:
    ((kind, content),) = record.items()
    if kind == "dict":
        return {read_label(key): _read_layout(item) for key, item in content}
    if kind in ("list", "tuple"):
        return (list if kind == "list" else tuple)(map(_read_layout, content))
    return np.zeros(()) if kind == "stored" else read_label(content)


def _probe_rows(low: np.ndarray, high: np.ndarray, indices: tuple[int, ...]) -> np.ndarray:
    """Rows within the data's box. The first two are its corners, which hold real levels."""
    low, high = (np.where(np.isfinite(end), end, 0) for end in (low, high))
    shares = np.random.default_rng(0).uniform(size=(_PROBES, len(low)))
    rows = np.concatenate([[low, high], low + shares[2:] * (high - low)])
    return rows[:, list(indices)]


def _features(basis: Basis, rows: np.ndarray, width: int) -> np.ndarray:
    X = np.zeros((len(rows), width))
    X[:, list(basis.reads)] = rows
    return np.asarray(design_matrix(basis, X))


def _name(code: Any) -> str:
    return str(getattr(code, "__name__", type(code).__name__))


def write_basis(basis: Basis, writer: Writer) -> Record:
    one, rows = writer.first(basis), _probe_rows(writer.low, writer.high, basis.reads)
    record: Record = {"kind": "own basis", "name": _name(basis)}
    if type(one) is Custom:
        record = {
            "kind": "Custom",
            "name": _name(one.function),
            "columns": write_label(one.columns),
        }
        with contextlib.suppress(InputError):
            record["parameters"] = _write_layout(one.parameters)
    probed = _features(one, rows, len(writer.low))
    return record | {"arrays": _arrays(basis, writer), "probes": rows, "probed": probed}


def write_prior(prior: Prior, term: Basis, writer: Writer) -> Record:
    probed = _described(writer.first(prior), writer.first(term))
    arrays = _arrays(prior, writer)
    return {"kind": "own prior", "name": _name(prior), "arrays": arrays, "probed": probed}


def _described(prior: Prior, term: Basis) -> np.ndarray:
    """The variance of each rotated weight, and the mean of each weight."""
    mean, variance = prior.weight_mean(term), np.exp(prior.log_variance(term))
    rows = [np.where(prior.flat(term), np.inf, variance), 0 * variance if mean is None else mean]
    return np.concatenate(rows, dtype=float)[None, :]


def _agree(found: np.ndarray, stored: np.ndarray) -> bool:
    size = np.abs(np.where(np.isfinite(stored), stored, 0)).max(axis=0)
    return found.shape == stored.shape and np.allclose(found, stored, 0, _ALIKE * size, True)


def _first_match(
    record: Record, reader: Reader, templates: Callable[[Any], Iterator[Any]], probe: Any
) -> Any:
    """The first of the caller's objects that, with the stored arrays, gives the stored values."""
    arrays = [reader.numbers(array, dtype=None) for array in record["arrays"]]
    if not isinstance(record["probed"], np.ndarray):
        raise DamagedError("a part has lost its probes")
    failure = None
    for given in sorted(reader.custom, key=lambda code: _name(code) != record["name"]):
        for template in templates(given):
            try:
                one, found = probe(template, reader.first(arrays))
                if _agree(found, record["probed"]):
                    return _filled(reader.repeated(one), arrays) if reader.stack else one
            except Exception as error:  # the code that belongs to another part may raise anything
                failure = error
    raise RefusedError(_complaint(record, passed=bool(reader.custom))) from failure


def _complaint(record: Record, *, passed: bool) -> str:
    kind, name = record["kind"], record["name"]
    part = f"a Custom basis of the function {name}" if kind == "Custom" else f"your class {name}"
    wanted = "function" if "parameters" in record else f"{name}(...)"
    if kind == "Custom" and "parameters" not in record:
        wanted = "Custom(function, parameters)"
    if passed:
        return (
            f"The saved model has {part}, but nothing in custom= gives the values that it gave. "
            f"Pass the {wanted} that was fitted, unchanged."
        )
    return (
        f"The saved model has {part}, and a file holds no code. Pass it again, as in "
        f"jb.load(path, custom={wanted}), or a list of them. What was learned comes from the file."
    )


def read_basis(record: Record, reader: Reader, position: int) -> Basis:
    width, is_custom = reader.columns.width, record["kind"] == "Custom"

    def templates(given: Any) -> Iterator[Basis]:
        if isinstance(given, Basis) and (type(given) is Custom) == is_custom:
            yield given
        elif is_custom and "parameters" in record and not isinstance(given, Basis | Prior):
            parameters = _read_layout(record["parameters"])
            yield Custom(given, parameters, columns=read_label(record["columns"]))

    def probe(template: Basis, arrays: list[Array]) -> tuple[Basis, np.ndarray]:
        if is_custom:  # whose size depends on its arrays
            template = replace(_filled(template, arrays), columns=read_label(record["columns"]))
        bound = template.bind(reader.columns, position)
        if sum(map(_is_stored, jax.tree.leaves(bound, is_leaf=is_learned))) < len(arrays):
            bound = bound.centred(np.zeros(width))
        basis = _filled(bound, arrays)
        return basis, _features(basis, record["probes"], width)

    return _first_match(record, reader, templates, probe)


def read_prior(record: Record, term: Basis, reader: Reader) -> Prior:
    def templates(given: Any) -> Iterator[Prior]:
        if isinstance(given, Prior):
            yield given

    def probe(template: Prior, arrays: list[Array]) -> tuple[Prior, np.ndarray]:
        prior = _filled(template, arrays)
        return prior, _described(prior, reader.first(term))

    return _first_match(record, reader, templates, probe)
