# Each target sets up its own environment. Choose the interpreter with `make PYTHON=python3.13`.
PYTHON ?= python3
VERSION := $(shell $(PYTHON) -c "import sys; print('%d.%d' % sys.version_info[:2])")
VENV ?= .venv-$(VERSION)
OLDEST ?= .venv-oldest
RUN := $(VENV)/bin/python

.PHONY: demo test test-all test-oldest lint bench gpu-check package-check clean
.PRECIOUS: $(VENV)/%.installed
.DELETE_ON_ERROR:

demo: $(VENV)/plot.installed
	$(RUN) examples/terrain.py

# A file's tests share fits and compiled kernels, so one worker takes them all. The workers fill
# every core, so further BLAS threads would only spin.
PYTEST := pytest -n auto --maxprocesses 16 --dist loadfile
test test-all: export OPENBLAS_NUM_THREADS = 1

test: $(VENV)/test.installed
	$(RUN) -m $(PYTEST) -m "not slow" $(ARGS)

# Every test, the slow ones too, with every kernel lowered for CUDA.
test-all: $(VENV)/test.installed
	JBAYES_LOWER_FOR_CUDA=1 $(RUN) -m $(PYTEST) -o faulthandler_timeout=900 $(ARGS)

# `make test` on the oldest version of each package that pyproject.toml admits. It needs Python 3.11.
test-oldest:
	$(MAKE) test VENV=$(OLDEST) PINS=$(OLDEST)/minimums.txt

lint: $(VENV)/lint.installed
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

bench: $(VENV)/bench.installed
	$(RUN) -m bench $(ARGS)

# This one runs in PYTHON itself, whose CUDA build of JAX must suit the driver. Processes share the
# card, and the benchmark runs even if a test has failed. The limits add up to under ten minutes.
TEST_SECONDS ?= 340
BENCH_SECONDS ?= 180
gpu-check: export XLA_PYTHON_CLIENT_PREALLOCATE = false
gpu-check: export PYTHONUNBUFFERED = 1
gpu-check:
	@$(PYTHON) -c "import jax, sys; sys.exit(0 if jax.default_backend() == 'gpu' else \
		'JAX sees no GPU; install jbayes[test,cuda13] or jbayes[test,cuda12] in $(PYTHON).')"
	OPENBLAS_NUM_THREADS=1 timeout --verbose -s INT -k 10 $(TEST_SECONDS) $(PYTHON) -m $(PYTEST) \
		-m "not slow" --failures-at-once -o faulthandler_timeout=150 $(ARGS); tested=$$?; \
	timeout --verbose -k 5 $$(($(BENCH_SECONDS) + 45)) \
		$(PYTHON) -m bench --seconds $(BENCH_SECONDS) --json bench/results && exit $$tested

package-check: | $(RUN)
	$(RUN) -m pip install --quiet build
	$(RUN) tests/installed/check.py

clean:
	rm -rf .venv-* figures .hypothesis .mypy_cache .pytest_cache .ruff_cache

$(RUN):
	$(PYTHON) -m venv $(VENV)

$(VENV)/minimums.txt: pyproject.toml .ci/minimums.py | $(RUN)
	$(RUN) .ci/minimums.py > $@

$(VENV)/%.installed: pyproject.toml $(PINS) | $(RUN)
	@echo "Installing jbayes[$*] into $(VENV)"
	$(RUN) -m pip install --quiet --no-compile $(addprefix --constraint=,$(PINS)) --editable ".[$*]"
	@touch $@
