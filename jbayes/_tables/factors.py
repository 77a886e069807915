"""Which columns of a table the default model takes for factors, and the levels that each gets."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

import jax

from jbayes._runtime.errors import InputError
from jbayes._tables.captions import Levels
from jbayes._tables.categories import SPARES, Spare, as_cells, declared_order, ranked
from jbayes._tables.dates import is_missing, time_type

# The factors have at most this many levels between them, half of what a process takes beside it.
_MOST_LEVELS = 128
# A column names its rows if it has more than this many distinct labels for each row.
_UNIQUE = 0.9
_NUMBER_OR_DATE = re.compile(
    r"""[-+]? [$€£]? [.,]? \d [\d.,]* ([eE][-+]?\d+)? \s?%?  # 1.5  1,5  $1,200  1e-3  12%
    | (\d{4}|\d\d?) [-/] \d\d? [-/] \d{1,4} ([T\s]\d.*)?     # 2020-01-31 12:00  1/31/2020
    | \d{4} - (0[1-9]|1[0-2])                                # 2020-01
    | \d\d? (:\d\d){1,2}                                     # 12:00""",
    re.VERBOSE,
)


def _is_category(values: Any) -> bool:
    """Whether a column has the categorical type of pandas, Polars or Arrow."""
    dtype = getattr(values, "dtype", None) or getattr(values, "type", "")
    return str(dtype).lower().startswith(("categor", "enum", "dictionary"))


def _refuse_numbers_as_text(cells: list[Any], counts: Mapping[Any, int], name: str) -> None:
    """Refuse a column in which half of the rows, or of the labels, look like numbers or dates."""
    words = {k for k in counts if isinstance(k, str) and not _NUMBER_OR_DATE.fullmatch(k.strip())}
    if 2 * len(words) > len(counts) and 2 * sum(counts[k] for k in words) > sum(counts.values()):
        return
    texts = {label for label in counts if isinstance(label, str)}
    blamed = words or {text for text in texts if "," in text} or texts
    row = next(k for k, cell in enumerate(cells) if cell in blamed)
    raise InputError(
        f"{name} has {cells[row]!r} in row {row}, which is text, in a column that seems to hold "
        "numbers or dates. Convert the column, with NaN for what is missing; or, if it holds "
        "labels, make it a category."
    )


def _present(cells: list[Any]) -> dict[Hashable, int]:
    return {label: rows for label, rows in Counter(cells).items() if not is_missing(label)}


def count_labels(values: Any, name: str, rows: Any) -> dict[Hashable, int]:
    """How many of some rows have each label, in the order of the levels. Numbers have no labels."""
    if isinstance(values, jax.Array) or time_type(values)[0]:
        return {}
    cells, is_category = as_cells(values), _is_category(values)
    if cells.ndim != 1 or not (is_category or cells.dtype.kind in "OUT"):
        return {}
    types = set(map(type, listed := cells.tolist()))
    is_labels = is_category or any(issubclass(kind, str) for kind in types)
    if not (is_labels and all(issubclass(kind, Hashable) for kind in types)):
        return {}
    if not (everywhere := _present(listed)):
        return {}
    if not is_category:
        _refuse_numbers_as_text(listed, everywhere, name)
    counts = _present(chosen := cells[rows].tolist())
    missing = len(chosen) - sum(counts.values())
    found = {label: counts[label] for label in ranked(counts, declared_order(values))}
    return found | {Spare.MISSING: missing} if missing else found


def objection(counts: Mapping[Hashable, int]) -> str:
    """Why a column of labels can explain nothing; or "", if it can."""
    if len(counts) == 1:
        return "it has only one label"
    present = [rows for label, rows in counts.items() if label is not Spare.MISSING]
    return "its labels hardly ever repeat" * (len(present) > _UNIQUE * sum(present))


def commonest(factors: Mapping[int, Mapping[Hashable, int]]) -> dict[int, Levels]:
    """The levels of each factor: the labels with most rows that there is room for, then spares."""
    labels = [(index, label) for index, counts in factors.items() for label in counts]
    kept: dict[int, set[Hashable]] = {}
    room = _MOST_LEVELS
    for index, label in sorted(labels, key=lambda pair: -factors[pair[0]][pair[1]]):
        if (cost := 1 + len(SPARES) * (index not in kept)) <= room:
            kept.setdefault(index, set()).add(label)
            room -= cost
    return {k: (*(one for one in factors[k] if one in kept[k]), *SPARES) for k in sorted(kept)}
