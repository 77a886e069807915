"""Settings and fixtures for all tests. They run with x64 off, as most users' programs do."""

import contextlib
import gc
import hashlib
import os
import shutil
import tempfile
from pathlib import Path

import hypothesis
import jax
import numpy as np
import numpyro  # noqa: F401, since ArviZ 1.3's lazy import of it would break numpyro.factor
import pytest
from lowering import AUDIT

os.environ["TQDM_DISABLE"] = "1"
os.environ["MPLBACKEND"] = "agg"
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# `make test-all` sets this. The audit must replace `jax.jit` before anything imports jbayes.
LOWER_FOR_CUDA = bool(os.environ.get("JBAYES_LOWER_FOR_CUDA"))
if LOWER_FOR_CUDA:
    jax.jit = AUDIT.jit
    from jbayes._runtime.kernel import Compiled

    AUDIT.note_numpy_calls(Compiled)

DATA = Path(os.environ.get("JBAYES_DATA", Path(__file__).parents[2] / "shared" / "data"))
# The options that leave tests out.
FILTERS = "keyword", "markexpr", "ignore", "ignore_glob", "deselect", "lf", "collectonly"


def pytest_addoption(parser):
    words = "print each failure as it happens, so that a run that is cut short still shows it"
    parser.addoption("--failures-at-once", action="store_true", help=words)


def pytest_configure(config):
    # Tracing makes millions of objects, and the collector would go through them again and again.
    gc.set_threshold(50_000, 20, 20)
    is_worker = hasattr(config, "workerinput")
    # On import, ArviZ 0.23 writes a daily stamp into the user's cache through a temporary file of
    # a fixed name. Processes that share a cache take that file from each other.
    os.environ["XDG_CACHE_HOME"] = _temporary_folder(config)
    if hasattr(config, "cache"):
        _share_compilations(config)
        os.environ["MPLCONFIGDIR"] = str(config.cache.mkdir("matplotlib"))  # for its list of fonts
    if not is_worker:
        os.environ["JBAYES_RUN_FOLDER"] = _temporary_folder(config)
    AUDIT.folder = _run_folder()
    if config.getoption("failures_at_once") and not is_worker:
        config.pluginmanager.register(FailuresAtOnce(config))


def _temporary_folder(config):
    folder = tempfile.mkdtemp()
    config.add_cleanup(lambda: shutil.rmtree(folder))
    return folder


def _run_folder():
    """Where the processes of one run leave notes for each other."""
    return Path(os.environ["JBAYES_RUN_FOLDER"])


def _crash_note(test):
    return _run_folder() / f"crashed-{hashlib.sha1(test.encode()).hexdigest()}"


@pytest.hookimpl(optionalhook=True)
def pytest_handlecrashitem(crashitem):
    """A stalled test ends its worker. xdist fails it, but then gives it to the next worker too."""
    _crash_note(crashitem).touch()


def pytest_runtest_setup(item):
    if _crash_note(item.nodeid).exists():
        pytest.skip("it has already stalled or crashed in this run, and is listed as failed")


class FailuresAtOnce:
    def __init__(self, config):
        self.config = config

    def pytest_runtest_logreport(self, report):
        if report.failed:
            terminal = self.config.pluginmanager.get_plugin("terminalreporter")
            terminal.write(f"\nFAILED {report.nodeid}\n{report.longreprtext}\n", flush=True)

    pytest_collectreport = pytest_runtest_logreport


def _share_compilations(config):
    """Most of the suite's time is compilation, so all its processes share what they compile.

    A program found in the cache still counts among the `compilations`. `--cache-clear` empties it.
    """
    settings = {
        "jax_compilation_cache_dir": str(config.cache.mkdir("compiled")),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)
    # An entry that another process is still writing is compiled afresh.
    config.addinivalue_line("filterwarnings", "ignore:Error reading persistent compilation cache")


def pytest_sessionfinish(session, exitstatus):
    """A whole run of `make test-all` must have lowered every kernel for CUDA."""
    config = session.config
    whole = config.args_source == pytest.Config.ArgsSource.TESTPATHS
    whole &= not any(config.getoption(name, None) for name in FILTERS)
    if LOWER_FOR_CUDA and whole and not exitstatus and not hasattr(config, "workerinput"):
        for name in AUDIT.missed():
            print(f"\nFAILED: no test lowered {name}; trace it in tests/test_lowering.py.")
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which are not part of the project."""
    if not DATA.is_dir():
        reason = f"no data sets at {DATA}; set JBAYES_DATA"
        (pytest.fail if os.environ.get("JBAYES_REQUIRE_DATA") else pytest.skip)(reason)
    return DATA


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64():
    """Turns x64 on, as a user must for jit, vmap and grad."""
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A context manager that yields the names of the functions compiled inside it."""

    @contextlib.contextmanager
    def record():
        names = []

        def listen(event, duration, **details):
            if event.endswith("backend_compile_duration"):
                names.append(details.get("fun_name"))

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield names
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return record


@pytest.fixture(scope="module", autouse=True)
def _release_and_lower_for_cuda():
    """Thousands of live executables would exhaust the memory maps that Linux allows a process."""
    yield
    jax.clear_caches()
    if LOWER_FOR_CUDA:
        try:
            faults = AUDIT.check()
        finally:
            jax.clear_caches()
        assert not faults, "\n".join(faults)
