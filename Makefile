# Each target sets up its own environment. Choose the interpreter with `make PYTHON=python3.13`.
PYTHON ?= python3
VERSION := $(shell $(PYTHON) -c "import sys; print('%d.%d' % sys.version_info[:2])")
VENV ?= .venv-$(VERSION)
RUN := $(VENV)/bin/python

.PHONY: demo test lint bench clean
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

clean:
	rm -rf .venv-* figures .hypothesis .mypy_cache .pytest_cache .ruff_cache

$(RUN):
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: pyproject.toml | $(RUN)
	@echo "Installing jbayes[$*] into $(VENV)"
	$(RUN) -m pip install --quiet --no-compile --editable ".[$*]"
	@touch $@
