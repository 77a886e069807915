"""The memory and cores that this process may use, which in a container or batch job are a share.

Linux sets such limits on a control group (cgroup), and they bind every group below it. The files
are those of the kernel's admin-guide/cgroup-v2 and admin-guide/cgroup-v1.
"""

import functools
import math
import mmap
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

# Where the files of /proc and /sys are looked for.
_ROOT = Path("/")


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8", "surrogateescape")
    except OSError:  # another system, another version of cgroups, or a group hidden from view
        return ""


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of each one above it, in either version."""
    for line in _text(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        # Version 2 names no controller, and keeps the files of all in one tree.
        if not controllers or controller in controllers.split(","):
            tree = _ROOT / "sys/fs/cgroup" / (controller if controllers else "")
            group = PurePosixPath(path.lstrip("/"))
            yield from (tree / part for part in (group, *group.parents))


@functools.cache
def _cgroup_bytes() -> float:
    limits = []
    for group in _groups("memory"):
        limits += [_text(group / f"memory.{name}") for name in ("max", "high", "limit_in_bytes")]
        # In version 1 this gives the limits of parents that a container cannot see.
        limits += re.findall(r"hierarchical_memory_limit (\d+)", _text(group / "memory.stat"))
    return min((int(limit) for limit in limits if limit.strip().isdigit()), default=math.inf)


@functools.cache
def _cgroup_cores() -> float:
    least = math.inf
    for group in _groups("cpu"):
        names = "max", "cfs_quota_us", "cfs_period_us"
        match " ".join(_text(group / f"cpu.{name}") for name in names).split():
            case [quota, period] if quota.isdigit():  # "max" and "-1" mean no limit
                least = min(least, int(quota) / int(period))
    return least


def _reserved_bytes() -> int:
    """Address space that is taken but holds no data, such as the stacks and arenas of threads."""
    mapped, resident = map(int, _text(_ROOT / "proc/self/statm").split()[:2] or (0, 0))
    return (mapped - resident) * mmap.PAGESIZE


def host_bytes() -> float:
    """The least of the machine's memory, the cgroups' limits, `ulimit -v` and `ulimit -d`."""
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [mmap.PAGESIZE * os.sysconf("SC_PHYS_PAGES"), _cgroup_bytes()]
    if (addresses := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(addresses - _reserved_bytes())
    if (data := resource.getrlimit(resource.RLIMIT_DATA)[0]) != resource.RLIM_INFINITY:
        limits.append(data)
    return min(limits)


def cores() -> int:
    """The cores that this process may run on, or its quota of processor time if that is less."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return math.ceil(min(allowed, _cgroup_cores()))
