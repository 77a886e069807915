"""What the default device can hold."""

import os

import jax

from jbayes._foundation.errors import InputError


def on_cpu() -> bool:
    """Whether computations go to the CPU."""
    chosen = jax.default_device.value or jax.default_backend()
    return getattr(chosen, "platform", chosen) == "cpu"


def memory_bytes() -> float:
    """The memory of the default device, or infinity where the system does not say."""
    if not on_cpu():
        return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", float("inf"))
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return float("inf")


def require_memory(floats: float, subject: str, remedy: str) -> None:
    """Refuse, before any work is done, a job whose float64 arrays cannot fit."""
    if 8 * floats > memory_bytes():
        raise InputError(
            f"{subject} needs {8 * floats / 1e9:,.0f} GB of memory, and the device has "
            f"{memory_bytes() / 1e9:,.0f} GB; {remedy}."
        )
