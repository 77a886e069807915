"""What the device is, and the most that it can do."""

import contextlib
import os
import platform
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jbayes
from bench import records
from bench.accelerator import timing
from bench.accelerator.counts import Work
from jbayes._runtime.device import memory_bytes, on_cpu

_TRANSFERRED = 1 << 25  # float64 numbers


def _processor() -> str:
    with contextlib.suppress(OSError, IndexError):
        return re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return platform.processor() or "CPU"


def _driver() -> str | None:
    query = ["nvidia-smi", "--query-gpu=driver_version,power.limit", "--format=csv,noheader"]
    with contextlib.suppress(OSError, IndexError, subprocess.SubprocessError):
        return subprocess.check_output(query, text=True, timeout=10).splitlines()[0]
    return None


def describe() -> dict[str, Any]:
    """The hardware, and the software and settings that decide its speed."""
    device = jax.local_devices()[0]
    return {
        "device": _processor() if on_cpu() else device.device_kind,
        "platform": device.platform,
        "devices": jax.local_device_count(),
        "memory_bytes": memory_bytes(),
        "driver": None if on_cpu() else _driver(),
        "processor": _processor(),
        "xla_flags": os.environ.get("XLA_FLAGS"),
        "compilation_cache": bool(jax.config.jax_compilation_cache_dir),
        "jbayes": jbayes.__version__,
        **records.host(),
    }


def _best_rate(amount: float, run: Callable[[], Any]) -> float:
    """A ceiling takes the fastest run, so that noise cannot raise anyone's share of it."""
    timing.once(run)
    return amount / min(timing.repeats(run))


def _product_rate(matrix: jax.Array) -> float:
    product = jax.jit(lambda a, b: jnp.matmul(a, b, precision="highest"))
    return _best_rate(2 * len(matrix) ** 3, lambda: product(matrix, matrix))


def ceilings() -> dict[str, float]:
    """Operations a second in each precision, and bytes a second.

    The data is random, since a card draws less power on zeros and then runs faster.
    """
    side = 2048 if on_cpu() else 8192
    host = np.random.default_rng(0).uniform(-1, 1, _TRANSFERRED >> 3 * on_cpu())
    small = jax.device_put(host)
    repeat = jax.jit(jnp.resize, static_argnums=1)
    matrix = repeat(small, (side, side))
    large = repeat(small, (int(min(1 << 25 if on_cpu() else 1 << 29, memory_bytes() / 64)),))
    shape = large.shape
    fill, copy = jax.jit(lambda value: jnp.full(shape, value)), jax.jit(jnp.negative)
    value = jax.device_put(host[0])
    found = {
        "float64": _product_rate(matrix),
        "float32": _product_rate(matrix.astype(jnp.float32)),
        "fill": _best_rate(large.nbytes, lambda: fill(value)),
        "copy": _best_rate(2 * large.nbytes, lambda: copy(large)),
    }
    if not on_cpu():
        found["upload"] = _best_rate(host.nbytes, lambda: jax.device_put(host.view()))
        # An array remembers its copy on the host, so each run downloads a new one.
        found["download"] = _best_rate(host.nbytes, lambda: np.asarray(copy(small)))
    return found


def roofline(work: Work, precision: str, rates: dict[str, float]) -> tuple[float, str]:
    """The least time that some work could take, and which ceiling sets it."""
    bandwidth = max(rates["fill"], rates["copy"])
    return max(
        (work.operations / rates[precision], "compute"),
        ((work.read + work.written) / bandwidth, "memory"),
    )


def transfer(work: Work, rates: dict[str, float]) -> float:
    """The time that inputs and results would take to cross to and from the host."""
    return work.read / rates.get("upload", np.inf) + work.written / rates.get("download", np.inf)
