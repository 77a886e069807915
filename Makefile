# Each target sets up its own environment. Choose the interpreter with `make PYTHON=python3.13`.
PYTHON ?= python3
VERSION := $(shell $(PYTHON) -c "import sys; print('%d.%d' % sys.version_info[:2])")
VENV ?= .venv-$(VERSION)
RUN := $(VENV)/bin/python

.PHONY: demo test lint bench gpu-check package-check clean
.PRECIOUS: $(VENV)/%.installed

demo: $(VENV)/plot.installed
	$(RUN) examples/terrain.py

# A file's tests share fits and compiled kernels, so one worker takes them all. The workers fill
# every core, so further BLAS threads would only spin.
test: $(VENV)/test.installed
	OPENBLAS_NUM_THREADS=1 $(RUN) -m pytest -n auto --dist loadfile $(ARGS)

lint: $(VENV)/lint.installed
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

bench: $(VENV)/bench.installed
	$(RUN) -m bench $(ARGS)

# This one runs in PYTHON itself, whose CUDA build of JAX must suit the driver. Processes share the
# card, and the benchmark runs even if a test has failed.
TEST_SECONDS ?= 360
BENCH_SECONDS ?= 190
gpu-check: export XLA_PYTHON_CLIENT_PREALLOCATE = false
gpu-check:
	@$(PYTHON) -c "import jax, sys; sys.exit(0 if jax.default_backend() == 'gpu' else \
		'JAX sees no GPU; install jbayes[test,cuda13] or jbayes[test,cuda12] in $(PYTHON).')"
	OPENBLAS_NUM_THREADS=1 timeout --verbose -k 5 $(TEST_SECONDS) \
		$(PYTHON) -m pytest -n auto --maxprocesses 16 --dist loadfile $(ARGS); tested=$$?; \
	$(PYTHON) -m bench --seconds $(BENCH_SECONDS) --json bench/results && exit $$tested

package-check: | $(RUN)
	$(RUN) -m pip install --quiet build
	$(RUN) tests/installed/check.py

clean:
	rm -rf .venv-* figures .hypothesis .mypy_cache .pytest_cache .ruff_cache

$(RUN):
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: pyproject.toml | $(RUN)
	@echo "Installing jbayes[$*] into $(VENV)"
	$(RUN) -m pip install --quiet --no-compile --editable ".[$*]"
	@touch $@
