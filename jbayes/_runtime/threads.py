"""Work in several threads, each in float64 and on the caller's default device."""

import collections
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax

from jbayes._runtime.limits import cores
from jbayes._runtime.progress import progress_bar

S = TypeVar("S")
T = TypeVar("T")

MOST_THREADS = 8


def _for_any_thread(function: Callable[[S], T]) -> Callable[[S], T]:
    """`function`, taking with it the settings that JAX keeps for each thread."""
    device = jax.default_device.value

    def run(item: S) -> T:
        with jax.enable_x64(True), jax.default_device(device):
            return function(item)

    return run


def in_threads(
    function: Callable[[S], T], items: Sequence[S], task: str, threads: int = MOST_THREADS
) -> Iterator[T]:
    """`map`, in order, with a bounded number of items in flight."""

    @_for_any_thread
    def run(item: Any) -> T:
        return jax.block_until_ready(function(item))

    def results(pool: ThreadPoolExecutor) -> Iterator[T]:
        pending: collections.deque[Future[T]] = collections.deque()
        for item in items:
            pending.append(pool.submit(run, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)

    if len(items) <= 1:  # a pool and a bar take longer to make than a small item does
        yield from map(run, items)
        return
    threads = min(threads, cores())
    with ThreadPoolExecutor(threads) as pool:
        yield from progress_bar(task, iterable=results(pool), total=len(items), unit="block")


def run_together(jobs: Sequence[Callable[[], T]], stop: threading.Event | None = None) -> list[T]:
    """The results of a few long jobs. An error or an interrupt sets `stop`."""
    with ThreadPoolExecutor(min(len(jobs), cores()) or 1) as pool:
        try:
            return list(pool.map(_for_any_thread(operator.call), jobs))
        except BaseException:
            if stop:
                stop.set()
            raise
