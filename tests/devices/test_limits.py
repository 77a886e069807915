"""Work is sized to the memory and cores that the process may use, and not to the whole machine."""

import os
import subprocess
import sys
import threading
import types

import jax
import numpy as np
import pytest

import jbayes as jb
from jbayes._runtime import device, limits, threads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")

GB = 10**9
NO_LIMIT = 9223372036854771712  # as version 1 writes it
JOB = "system.slice/slurmstepd.scope/job_7"


def forget():
    for cached in (limits._cgroup_bytes, limits._cgroup_cores, device._allowance):
        cached.cache_clear()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Lays out the cgroups of a process, on a machine of 64 GB and 32 cores."""

    def lay_out(membership, files):
        files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in (files | {"proc/self/cgroup": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    sizes, sysconf = {"SC_PHYS_PAGES": 64 * GB / os.sysconf("SC_PAGE_SIZE")}, os.sysconf
    monkeypatch.setattr(os, "sysconf", lambda name: sizes.get(name) or sysconf(name))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(32)))
    monkeypatch.setattr(limits, "_ROOT", tmp_path)
    forget()
    yield lay_out
    forget()


SETTINGS = {
    "version 2, a container": ("0::/", {"memory.max": 2 * GB, "cpu.max": "150000 100000"}, 2, 2),
    "version 2, no limit": ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, 64, 32),
    "version 2, more than the machine": (
        "0::/",
        {"memory.max": 99 * GB, "cpu.max": "9900000 100000"},
        64,
        32,
    ),
    "version 2, throttled below its limit": (
        "0::/a:b",
        {"a:b/memory.max": 9 * GB, "a:b/memory.high": 5 * GB, "a:b/cpu.max": "1000 100000"},
        5,
        1,
    ),
    "version 2, a step of a batch job": (
        f"0::/{JOB}/step_0/task_0",
        {
            f"{JOB}/memory.max": 3 * GB,
            f"{JOB}/cpu.max": "200000 50000",
            f"{JOB}/step_0/memory.max": 8 * GB,
            f"{JOB}/step_0/task_0/memory.max": "max",
            f"{JOB}0/memory.max": GB,
        },
        3,
        4,
    ),
    "version 1, a container that sees only its own group": (
        "4:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab\n1:name=systemd:/docker/ab",
        {
            "memory/memory.limit_in_bytes": 2 * GB,
            "cpu/cpu.cfs_quota_us": 300000,
            "cpu/cpu.cfs_period_us": 100000,
        },
        2,
        3,
    ),
    "version 1, a container in a limited group that it cannot see": (
        "4:memory:/pod/ab",
        {
            "memory/memory.limit_in_bytes": NO_LIMIT,
            "memory/memory.stat": f"cache 0\nhierarchical_memory_limit {6 * GB}\nrss 9",
        },
        6,
        32,
    ),
    "both versions, a step of a batch job": (
        "4:memory:/slurm/job_7/step_0\n3:cpuset:/other\n2:cpu:/\n0::/",
        {
            "memory/slurm/job_7/memory.limit_in_bytes": 7 * GB,
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": NO_LIMIT,
            "memory/other/memory.limit_in_bytes": GB,
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
        },
        7,
        32,
    ),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_the_tightest_limit_of_a_group_or_its_parents_holds(machine, name):
    membership, files, gigabytes, cores = SETTINGS[name]
    machine(membership, files)
    assert (limits.host_bytes(), limits.cores()) == (gigabytes * GB, cores)


def test_a_system_without_cgroups_has_the_whole_machine(machine):
    assert (limits.host_bytes(), limits.cores()) == (64 * GB, 32)


def test_a_fit_too_large_for_its_container_is_refused(machine):
    machine("0::/", {"memory.max": GB // 2})
    x = np.linspace(0, 1, 20)
    with (
        jax.default_device("cpu"),
        pytest.raises(jb.InputError, match=r"this process may use 0\.5 GB on the host"),
    ):
        jb.fit(x, x, jb.basis.Sine(-1, 2, 12_000))


def test_a_process_held_to_one_core_works_in_one_thread(machine, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {5})

    def job(*_):
        threading.Event().wait(0.01)
        return threading.get_ident()

    assert len(set(threads.in_threads(job, range(8), "waiting"))) == 1
    assert len(set(threads.run_together([job] * 8))) == 1


@pytest.mark.parametrize(
    ("statistics", "attributes", "gigabytes"),
    [
        ({"bytes_limit": 60 * GB}, {"device_memory_bytes_limit": 80 * GB}, 60),
        (None, {"device_memory_bytes_limit": 80 * GB}, 80),
        ({"bytes_in_use": 0}, {"device_memory_bytes_limit": 2 * GB}, 2),
        (None, {}, 64),
    ],
)
def test_a_gpu_without_statistics_is_sized_by_its_capacity(
    machine, monkeypatch, statistics, attributes, gigabytes
):
    gpu = types.SimpleNamespace(memory_stats=lambda: statistics, **attributes)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda backend: [gpu])
    assert device.memory_bytes() == gigabytes * GB


UNDER_A_LIMIT = """
import resource, sys
import jax, numpy as np, jbayes as jb
from jbayes._runtime.limits import host_bytes

jax.config.update("jax_platforms", "cpu")
x = np.linspace(0, 1, 20)
post = jb.fit(x, np.cos(9 * x), jb.basis.Linear())
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(getattr(resource, sys.argv[1]), (mapped + 10**9,) * 2)
assert 10**9 < host_bytes() <= mapped + 10**9
try:
    jb.fit(x, x, jb.basis.Sine(-1, 2, int(mapped**0.5)))
except jb.InputError as error:
    print(error, host_bytes() < 2e9)
"""


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_ulimit_is_a_limit_too(limit):
    command = [sys.executable, "-c", UNDER_A_LIMIT, limit]
    said = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "this process may use" in said
    assert limit == "RLIMIT_DATA" or said.endswith("True\n")  # what is only reserved is left out
