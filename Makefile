PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock --editable

.PHONY: demo test test-slow lint lock

demo: .venv/installed  ## a small sweep on real DFT data, into demo/
	$(BIN)/lab demo --out demo

test: .venv/developing  ## the quick tests
	$(BIN)/pytest -m "not slow"

test-slow: .venv/developing  ## the end-to-end tests
	$(BIN)/pytest -m slow

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: make PYTHON=..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/developing: .venv/installed
	$(INSTALL) '.[dev]'
	touch $@

lock:  ## pins what .venv holds; torch's build, CPU or CUDA, is left to each machine
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+.*//' | grep -v -E '^(nvidia|cuda|triton)' > requirements.lock
