"""Refusing to work in a process that was forked from one in which JAX had started.

A fork copies only the thread that calls it. JAX in the child then waits for ever on the threads
that its parent started. A child that was forked before JAX started makes threads of its own.
"""

import os
import sys
import threading
import types

import jax

_state = types.SimpleNamespace(started_at_fork=False, has_lost_threads=False)
# Held during a fork, so that no other thread's fork sees the setting while it is being tried.
_FORKING = threading.RLock()


def _jax_has_started() -> bool:
    """Whether JAX has started, found without starting it.

    JAX has no public query for this, but once started it refuses another number of CPU devices.
    """
    setting = "jax_num_cpu_devices"
    count = getattr(jax.config, setting)
    try:
        jax.config.update(setting, count + 1)
    except RuntimeError:
        return True
    jax.config.update(setting, count)
    return False


def _before_fork() -> None:
    _FORKING.acquire()
    _state.started_at_fork = _jax_has_started()


def _in_child() -> None:
    _state.has_lost_threads = _state.started_at_fork
    _FORKING.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork, after_in_parent=_FORKING.release, after_in_child=_in_child
    )


def require_threads() -> None:
    """Raise an error where JAX would hang. Nothing that unpickles may call this.

    A pool's worker dies if its task fails to unpickle, and the pool then waits for the answer.
    """
    if _state.has_lost_threads:
        raise RuntimeError(
            "This process was forked from one that had already used JAX, and JAX would hang here "
            "because a fork loses its threads. Start the workers with "
            'multiprocessing.get_context("spawn"), or start them before any call to JAX or jbayes.'
        )
