"""Several devices, and several processes, give what one device gives."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jobs
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jbayes as jb

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
ISOLATE = ["unshare", "--map-root-user", "--net", "--uts"]


def run(command, devices):
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    direct = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    done = subprocess.run(
        command, env=direct | settings, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-4000:]


@pytest.fixture(scope="module")
def alone():
    with jax.default_device(jax.devices("cpu")[0]):
        found = jobs.on_rows(np.asarray) | jobs.on_mesh() | jobs.under_mesh(np.asarray)
        with jax.enable_x64(True):
            post = jb.fit(jobs.X, jobs.Y, jobs.SURFACE, **jobs.HELD)
            total = post.predict(jb.Grid(*jobs.AXES)).std.sum() + post.log_evidence
            found |= jobs.traced(np.asarray) | {"caller's arithmetic": total}
            return jax.device_get(found)


def check(path, alone):
    found = np.load(path)
    for name, expected in alone.items():
        assert_allclose(found[name], expected, rtol=1e-6, atol=1e-10, err_msg=name)
    assert found["cells on a device"] == 41 * 52 // 4
    assert found["compiled again"] == 0
    assert "inf in row 3000" in str(found["bad row"])
    assert "beyond the range of float32" in str(found["too large"])
    assert str(found["shown"]).startswith("Normal(")
    return found


def test_four_devices_equal_one(alone, tmp_path):
    run([sys.executable, HERE / "jobs.py", tmp_path / "all.npz"], devices=4)
    found = check(tmp_path / "all.npz", alone)
    assert found["own rows"] == found["summary"] == ""


def test_two_processes_equal_one_and_refuse_rows_that_differ(alone, tmp_path):
    if not shutil.which("unshare") or subprocess.run([*ISOLATE, "true"]).returncode:
        skip = pytest.fail if os.environ.get("JBAYES_REQUIRE_DATA") else pytest.skip
        skip("this system gives no network namespace")
    paths = [tmp_path / f"{process}.npz" for process in range(2)]
    run([*ISOLATE, sys.executable, HERE / "isolated.py", *paths], devices=2)
    for path in paths:
        found = check(path, alone)
        assert "make_array_from_process_local_data" in str(found["own rows"])
        assert "enable_x64(False)" in str(found["summary"])
