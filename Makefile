# `make demo` and `make test` need only Python 3.11 or later: they set up what they use.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP = $(BIN)/python -m pip install --quiet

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
	$(PIP) --editable .
	touch $@

# The tests need over a hundred packages, which uv installs in seconds and pip in minutes.
$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(PIP) uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[test,lint]"
	touch $@
