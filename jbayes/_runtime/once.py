"""Work whose shapes are unlikely to recur, so that compiling it would not pay."""

import contextlib
import contextvars
from collections.abc import Iterator

from jbayes._runtime.device import on_cpu
from jbayes._runtime.trees import in_trace

_ONCE = contextvars.ContextVar("once", default=False)


@contextlib.contextmanager
def only_once() -> Iterator[None]:
    """A context in which NumPy takes on more than it usually does."""
    token = _ONCE.set(True)
    try:
        yield
    finally:
        _ONCE.reset(token)


def runs_once() -> bool:
    """Whether this is such a context, and the work is NumPy's to take."""
    return _ONCE.get() and on_cpu() and not in_trace()
