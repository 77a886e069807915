"""Statistics that are the rows themselves, where those are far smaller than their Gram matrix."""

import numpy as np

from jbayes._model.model import Model
from jbayes._models import revisit
from jbayes._models.revisit import Data
from jbayes._runtime.kernel import kernel
from jbayes._runtime.mesh import fetch
from jbayes._runtime.padding import padded
from jbayes._runtime.trees import Array, in_trace, on_host
from jbayes._solvers.dense import wide
from jbayes._solvers.dense.rows import Rows
from jbayes._solvers.dense.summary import Summary, added
from jbayes.basis._sites import column_sums


def suits(model: Model, rows: int) -> bool:
    """Whether to do without the Gram matrix. Under a trace it carries the derivatives."""
    return not in_trace() and wide.has_room(model, rows)


@kernel()
def _summarise(data: Data, model: Model) -> Summary:
    summary = revisit.summarise(data, model, root=True)
    assert summary.root is not None
    # What nothing reads is never computed.
    return summary._replace(gram=None, magnitude=column_sums(summary.root**2))


def summarise(data: Data, model: Model) -> Summary:
    """The statistics, with a root and no Gram matrix."""
    errors: Array | None = None if data.std_error is None else fetch(data.std_error)
    data = Data(Rows(*map(fetch, data.rows.listed())), errors, fetch(data.offset))
    return _summarise(data.padded(wide.few_length(len(data.rows.y))), model)


def extended(old: Summary, rows: Rows, std_error: Array | None, model: Model) -> Summary | None:
    """Such statistics after more rows; or None, if those would no longer be few."""
    if in_trace() or not suits(model, len(_used(old.root)) + len(rows.y)):
        return None
    parts = on_host((old, summarise(Data(rows, std_error, old.offset), model)))
    both = added(*(part._replace(gram=np.zeros(()), root=_used(part.root)) for part in parts))
    root = _used(both.root)
    return both._replace(gram=None, root=padded(root, 0, wide.few_length(len(root)), 0))


def _used(root: Array) -> np.ndarray:
    """A root without its padding."""
    root = np.asarray(root)
    return root[root.any(axis=1)]
