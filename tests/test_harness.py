"""The test runner reports stalls and failures, and its workers share no cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
WORKERS = "-n", "2", "--dist", "loadfile"


def run(folder, *options, **files):
    """Run some test files under the project's own settings."""
    (folder / "tests").mkdir()
    for name in ("pyproject.toml", "tests/conftest.py", "tests/lowering.py"):
        shutil.copy(ROOT / name, folder / name)
    for name, source in files.items():
        (folder / "tests" / f"{name}.py").write_text(source)
    return subprocess.run(
        [sys.executable, "-m", "pytest", *options],
        cwd=folder,
        env={k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "JBAYES_"))},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=200,
    )


STALL = """
import threading

def wait_for_ever():
    threading.Event().wait()

def test_stalls():
    thread = threading.Thread(target=wait_for_ever)
    thread.start()
    thread.join()

def test_after_it():
    pass
"""


def test_a_stalled_test_dumps_every_stack_and_fails_once(tmp_path):
    found = run(tmp_path, *WORKERS, "-o", "faulthandler_timeout=2", test_stall=STALL)
    assert found.returncode == pytest.ExitCode.TESTS_FAILED
    assert "in wait_for_ever" in found.stdout
    assert "in test_stalls" in found.stdout
    assert "1 failed, 1 passed" in found.stdout


CUT_SHORT = """
import os

def test_fails():
    assert 1 + 1 == 3, "a reason worth keeping"

def test_ends_the_run():
    os._exit(1)
"""


def test_a_run_that_is_cut_short_has_shown_its_failures(tmp_path):
    found = run(tmp_path, "--failures-at-once", test_cut=CUT_SHORT)
    assert "FAILED tests/test_cut.py::test_fails" in found.stdout
    assert "a reason worth keeping" in found.stdout


IMPORT = """
import os

def test_imports():
    import arviz

    with open("caches", "a") as file:
        print(os.environ["XDG_CACHE_HOME"], file=file)
"""


def test_workers_import_arviz_with_a_cache_each(tmp_path):
    pytest.importorskip("arviz")
    found = run(tmp_path, *WORKERS, test_one=IMPORT, test_other=IMPORT)
    assert found.returncode == pytest.ExitCode.OK, found.stdout
    assert len(set((tmp_path / "caches").read_text().splitlines())) == 2
