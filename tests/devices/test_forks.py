"""A worker either answers, or says at once why it cannot."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="other systems cannot fork safely")
def test_only_a_fork_after_jax_has_started_is_refused():
    command = [sys.executable, Path(__file__).with_name("workers.py")]
    on_cpu = os.environ | {"JAX_PLATFORMS": "cpu"}
    found = json.loads(subprocess.check_output(command, env=on_cpu, timeout=250))
    assert len(found) == 11
    for worker, answer in found.items():
        if worker.startswith("fork after"):
            assert 'multiprocessing.get_context("spawn")' in answer, worker
        else:
            assert answer == 2, worker
