"""When the default model measures distance on a globe."""

import numpy as np

from jbayes._data.order import numbered
from jbayes._data.rows import Rows
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import replace
from jbayes._tables.columns import Columns
from jbayes.basis import Auto, Basis
from jbayes.basis._base import side_by_side


def _marked(columns: Columns, indices: tuple[int, ...], towards: str) -> list[int]:
    """The columns whose units are degrees "east" or "north", in any spelling of CF's."""
    ends = f"_{towards}", f"_{towards[0].upper()}", towards[0].upper()
    spellings = [word + end for word in ("degree", "degrees") for end in ends]
    return [k for k in indices if columns.caption(k).attrs.get("units") in spellings]


def _unasked(term: Auto, X: np.ndarray, columns: Columns) -> Auto:
    """The term on a sphere if its longitudes cross a seam, or span over half of the globe."""
    east, north = (_marked(columns, term.reads, towards) for towards in ("east", "north"))
    if term.sphere or len(east) != 1 or len(north) != 1:
        return term
    low, high = np.nanmin(X[:, east]), np.nanmax(X[:, east])
    if not (high - low > 180 or low < 180 < high or low < -180 < high):
        return term
    return replace(term, sphere=tuple(map(columns.key, east + north)), on_sphere=(*east, *north))


def on_the_sphere(basis: Basis, rows: Rows, columns: Columns) -> tuple[Basis, Rows]:
    """The basis with any sphere that it needs, and the rows in one order for all conventions."""
    terms = [_unasked(t, rows.X, columns) if isinstance(t, Auto) else t for t in basis.terms]
    for east, north in (t.on_sphere for t in terms if isinstance(t, Auto) and t.sphere):
        if (farthest := np.nanmax(abs(rows.X[:, north]))) > 90 + 1e-4:
            raise InputError(
                f"Column {columns.key(north)!r} is the sphere's latitude, but it reaches "
                f"{farthest:g}. Give sphere the longitude first, and both in degrees."
            )
        keys = [c % 360 if k == east else c for k, c in enumerate(rows.X.T)]
        rows = rows.take(np.argsort(numbered(keys), kind="stable"))
    return side_by_side(terms), rows


def require_no_sphere(basis: Basis) -> None:
    """Refuse a sphere in a model that is held on a basis."""
    if any(isinstance(term, Auto) and term.sphere for term in basis.terms):
        raise InputError(
            "sphere needs the default process: one Auto term, with its prior and the noise left "
            "out, beside Flat or Isotropic terms, outside jit, and rows that vary at 7 places or "
            "more. Otherwise, project the coordinates and leave sphere out."
        )
