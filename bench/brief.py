"""Measures a case's contenders in this process, for calls too brief to be worth one each."""

import contextlib
import statistics
import time
from typing import Any

from bench import worker
from bench.case import Case, Job

# Contenders take turns, so that a change in the machine's speed reaches them all.
_TURNS, _SECONDS_A_TURN = 4, 0.01
# One whose run takes longer than this has only two turns.
_SLOW = 0.2
# After a run this long, idle BLAS threads may spin for that long, and slow the next contender.
_THREADED, _SETTLE = 2e-4, 0.02


def _turn(job: Job) -> float:
    import jax

    times: list[float] = []
    while sum(times) < _SECONDS_A_TURN:
        start = time.perf_counter()
        result = job.run()
        seconds = time.perf_counter() - start
        # Looking through a result is not part of the work, unless there is something to wait for.
        pending = [
            a for a in jax.tree.leaves(result) if isinstance(a, jax.Array) and not a.is_ready()
        ]
        if pending:
            jax.block_until_ready(pending)
            seconds = time.perf_counter() - start
        times.append(seconds)
    time.sleep(_SETTLE * (times[-1] > _THREADED))
    return statistics.median(times)


def measure(case: Case, ours: str, *, peers: bool) -> dict[str, dict[str, Any]]:
    """What `worker.measure` gives, for each contender.

    The first run follows a clearing of JAX's caches, so it compiles all that it needs. The warm
    time is the median of the best turn. Peers have every other turn with one BLAS thread, which
    suits small matrices better.
    """
    import jax
    from threadpoolctl import ThreadpoolController

    jobs = {ours: case.ours(), **{name: make() for name, make in case.peers.items() if peers}}
    jax.clear_caches()
    found = {name: worker.first_run(job) for name, job in jobs.items()}
    turns: dict[str, list[float]] = {name: [] for name in jobs}
    pools = ThreadpoolController()
    for turn in range(_TURNS):
        for name, job in jobs.items():
            if turn < 2 or min(turns[name]) < _SLOW:
                alone = name != ours and turn % 2
                with pools.limit(limits=1) if alone else contextlib.nullcontext():
                    turns[name].append(_turn(job))
    return {name: {**found[name], "warm": min(turns[name])} for name in jobs}
