PYTHON ?= python3
# The oldest supported versions of some dependencies have no wheels for a newer Python.
LOWER_BOUNDS_PYTHON ?= python3.11
LOWER_BOUNDS_VENV := build/lower-bounds
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: run test test-fast test-lower-bounds lint setup bytecode

run: setup
	.venv/bin/halocline upgrade
	.venv/bin/dvc repro

test: bytecode
	.venv/bin/pytest -q -n 2 --dist worksteal

test-fast: bytecode
	.venv/bin/pytest -q -n 2 --dist worksteal -m "not integration"

test-lower-bounds: $(LOWER_BOUNDS_VENV)/installed
	PATH="$(CURDIR)/$(LOWER_BOUNDS_VENV)/bin:$$PATH" $(LOWER_BOUNDS_VENV)/bin/pytest -q -n 2 --dist worksteal

lint: setup
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/lint-imports --no-cache --no-logo
	.venv/bin/mypy

# Under PYTHONDONTWRITEBYTECODE, each of the tests' hundreds of processes would otherwise compile the library again.
bytecode: setup
	.venv/bin/python -m compileall -q halocline benchmarks

setup: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --editable ".[dev]"
	touch $@

# trackeval, a reference for the tests, declares newer NumPy and SciPy versions than the lower bounds.
$(LOWER_BOUNDS_VENV)/installed: requirements.txt pyproject.toml
	$(LOWER_BOUNDS_PYTHON) -m venv $(LOWER_BOUNDS_VENV)
	sed 's/>=/==/' requirements.txt > $(LOWER_BOUNDS_VENV)/requirements.txt
	$(LOWER_BOUNDS_VENV)/bin/python -m pip install --requirement $(LOWER_BOUNDS_VENV)/requirements.txt --editable ".[test]"
	$(LOWER_BOUNDS_VENV)/bin/python -m pip install --no-deps trackeval
	touch $@
