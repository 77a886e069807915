"""Settings along a column of dates, whose numbers are seconds."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from jbayes._display.text import duration, time_unit
from jbayes._parameters.learn import is_learned
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import fetch_part
from jbayes._runtime.numbers import noted, notes_on
from jbayes._runtime.trees import Array
from jbayes._tables.captions import caption_of, require_alike
from jbayes._tables.columns import Columns

T = TypeVar("T")

# The settings that are lengths along a column.
_LENGTHS = ("period", "width", "lengthscale")
# The spacing of dates is judged from this many rows at most.
_ROWS = 1 << 16


def _parts(basis: Any) -> Iterator[Any]:
    for part in getattr(basis, "parts", ()):
        yield from _parts(part)
    yield basis


def settings(basis: Any, prior: Any, names: tuple[str, ...]) -> Iterator[tuple[str, Any, Any]]:
    """The name and the numbers of some settings of a model, and the columns that each describes."""
    priors = prior if isinstance(prior, list | tuple) else [prior] * len(basis.terms)
    owners = [*((part, part) for part in _parts(basis)), *zip(priors, basis.terms, strict=False)]
    for owner, term in owners:
        reads = [index for factor in term.factors for index in factor.reads]
        for name in names:
            value: Any = getattr(owner, name, None)
            if is_learned(value):
                value = value.high if value.initial is None else value.initial
            if isinstance(value, np.ndarray) and reads:
                yield name, value, reads


def spacing_in(X: Array, index: int) -> float:
    """The median gap between the distinct values of a column."""
    values = np.asarray(fetch_part(X, (slice(_ROWS), index)))
    gaps = np.diff(np.unique(values))
    # Rows in no order lie closer together than the first of them do.
    share = 1 if len(gaps) < _ROWS // 2 else len(values) / len(X)
    return share * float(np.median(gaps)) if len(gaps) else 0.0


def require_duration(name: str, length: float, spacing: float, column: str) -> None:
    """Refuse a bare number that, as seconds, is less than half the spacing of some dates."""
    if length < spacing / 2:
        unit = time_unit(2 * spacing)[0].replace("years", "days")
        raise InputError(
            f"{name} is {length:g}, and along the dates of {column!r} a number means seconds; but "
            f"they are {duration(spacing)} apart. Give it as a duration, such as "
            f"datetime.timedelta({unit}={length:g})."
        )


def check_times(basis: Any, prior: Any, columns: Columns, spacing: Callable[[int], float]) -> None:
    """Refuse lengths along dates that lack a unit, and centres in another zone or calendar.

    The basis is bound, and `spacing` gives the usual gap between the values of a column.
    """
    if not columns.has_times:
        return
    for name, value, reads in settings(basis, prior, _LENGTHS):
        each = value.reshape(-1, len(reads) if value.shape[-1:] == (len(reads),) else 1).min(0)
        for length, index in zip(np.resize(each, len(reads)), reads, strict=True):
            if (caption := columns.caption(index)).is_time and "unit" not in notes_on(value):
                require_duration(name, length, spacing(index), caption.name)
    for name, value, reads in settings(basis, prior, ("centres",)):
        given = caption_of(notes_on(value).get("dates"))
        require_alike(given, columns.caption(reads[0]), name, "X")


def in_seconds(fitted: T, columns: Columns) -> T:
    """The basis or the prior of a fit, with lengths that `check_times` will know to be seconds."""

    def mark(path: tuple[Any, ...], leaf: Any) -> Any:
        is_length = isinstance(leaf, np.ndarray) and getattr(path[-1], "name", "") in _LENGTHS
        return noted(leaf, unit="seconds") if is_length else leaf

    return jax.tree.map_with_path(mark, fitted) if columns.has_times else fitted
