# `make demo` and `make test` need only Python 3.11 or later: they set up what they use.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --editable

.PHONY: demo test lint setup

demo: $(VENV)/.core
	$(BIN)/chunkpca demo

# Two test processes already fill two cores, and idle BLAS threads spin.
test: setup
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist worksteal $(TESTS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

setup: $(VENV)/.test

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(INSTALL) ".[test,lint]"
	touch $@
