PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock --editable

.PHONY: demo test test-slow test-cluster test-gpu wheel lint lock

demo: .venv/installed  ## a small sweep on real DFT data, into demo/
	$(BIN)/lab demo --out demo

test: .venv/developing  ## the quick tests
	$(BIN)/pytest -m "not slow"

test-slow: .venv/developing  ## the end-to-end tests
	$(BIN)/pytest -m "slow and not cluster"

test-cluster: .venv/developing  ## jobs on two Ray nodes in network namespaces; needs root
	$(BIN)/pytest -m cluster

test-gpu: .venv/developing  ## CUDA against the CPU, and its step time beside mace-torch's
	$(BIN)/python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch sees no GPU")'
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks.speed --device cuda

wheel: .venv/installed  ## into dist/, for ray_cluster.yaml
	rm -rf dist
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .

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
