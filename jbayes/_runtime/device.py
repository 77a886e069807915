"""What the default device is, and what it can hold."""

import functools
from typing import Any

import jax

from jbayes._runtime.errors import InputError
from jbayes._runtime.limits import host_bytes
from jbayes._runtime.mesh import mesh_for
from jbayes._runtime.precision import caller_has_x64


def on_cpu() -> bool:
    """Whether computations go to the CPU."""
    chosen = jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen) == "cpu"


def results_stay() -> bool:
    """Whether the results of this call are to be left on an accelerator."""
    return not on_cpu() and caller_has_x64()


@functools.cache
def _allowance(chosen: Any) -> float:
    """The allocator's limit, or else the accelerator's capacity, or else the host's memory."""
    device = chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]
    limit = (device.memory_stats() or {}).get("bytes_limit")
    return limit or getattr(device, "device_memory_bytes_limit", None) or host_bytes()


def memory_bytes() -> float:
    """The memory that JAX may use on the default device; infinite where a host does not say."""
    return host_bytes() if on_cpu() else _allowance(jax.default_device.value)


def _gigabytes(count: float) -> str:
    return f"{count / 1e9:{',.0f' if count >= 1e11 else '.3g'}} GB"


def _require(floats: float, room: float, holder: str, subject: str, remedy: str) -> None:
    if 8 * floats > room:
        raise InputError(
            f"{subject} needs {_gigabytes(8 * floats)} of memory, and this process may use "
            f"{_gigabytes(room)} on the {holder}; {remedy}."
        )


def require_memory(floats: float, subject: str, remedy: str) -> None:
    """Refuse, before any work is done, a job whose float64 arrays cannot fit on the device."""
    _require(floats, memory_bytes(), "host" if on_cpu() else "device", subject, remedy)


def require_host_memory(floats: float, subject: str, remedy: str) -> None:
    """The same for arrays on the host."""
    _require(floats, host_bytes(), "host", subject, remedy)


def require_room_for_results(floats: float, subject: str, remedy: str) -> None:
    """The same for results that are made in parts, and end up on the host, a device or a mesh."""
    mesh = mesh_for()
    if mesh and (mesh.is_multi_process or not on_cpu()):
        _require(floats, memory_bytes() * mesh.size, "mesh", subject, remedy)
    elif results_stay():
        require_memory(floats, subject, remedy)
    else:
        require_host_memory(floats, subject, remedy)
