"""Keeping NumPy's BLAS out of the way of SciPy's.

The wheels of each bring a BLAS whose idle threads spin. A fit takes turns between the two, and
with both threaded a small one takes nearly three times as long.
"""

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterator

import numpy as np
from threadpoolctl import ThreadpoolController

# Held by the one caller that has set the limit, and will lift it.
_LIMITING = threading.Lock()


@functools.cache
def _numpys_own() -> ThreadpoolController:
    """The BLAS that came inside NumPy's wheel. There is none if NumPy shares one with SciPy."""
    pools, home = ThreadpoolController(), os.path.realpath(os.path.dirname(np.__file__))
    paths = [pool.filepath for pool in pools.lib_controllers]
    return pools.select(filepath=[path for path in paths if path.startswith(home)])


@functools.cache
def _every_blas() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # which loads SciPy's
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def _on_one_thread(pools: Callable[[], ThreadpoolController]) -> Iterator[None]:
    if not _LIMITING.acquire(blocking=False):
        yield
        return
    try:
        with pools().limit(limits=1):
            yield
    finally:
        _LIMITING.release()


def numpy_on_one_thread() -> contextlib.AbstractContextManager[None]:
    """A context in which only SciPy's BLAS, which does the heavy work, uses several threads."""
    return _on_one_thread(_numpys_own)


def blas_on_one_thread() -> contextlib.AbstractContextManager[None]:
    """A context for many small matrices. On a busy machine, threads make those ten times slower."""
    return _on_one_thread(_every_blas)
