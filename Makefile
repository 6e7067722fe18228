PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-lowest format benchmark benchmark-peers

demo: .venv/.train
	$(BIN)/tcn demo

# A file's tests stay in one process, so that its fixtures are built once. Each process has a core.
test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

test-lowest: .lowest/.train
	.lowest/bin/pytest tests/test_smoke.py

format: .venv/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

benchmark: .venv/.dev
	$(BIN)/python -m benchmarks.in_process
	$(BIN)/python -m benchmarks.kernels
	$(BIN)/python -m benchmarks.interfaces
	$(BIN)/python -m benchmarks.fleet
	$(BIN)/python -m benchmarks.loading

benchmark-peers: .venv/.dev
	$(BIN)/python -m benchmarks.peers

%/bin/python:
	$(PYTHON) -m venv $*

.PRECIOUS: %/bin/python

# One stamp for each extra, so that `make demo` doesn't wait for the test tools.
.venv/.%: pyproject.toml constraints.txt | .venv/bin/python
	PATH="$(CURDIR)/$(BIN):$$PATH" deploy/install-torch
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[$*]'
	touch $@

# An environment with the lowest version of each dependency that pyproject.toml allows.
.lowest/.train: pyproject.toml | .lowest/bin/python
	.lowest/bin/pip install --quiet --constraint constraints.txt httpx pytest uv
	.lowest/bin/uv pip compile $< --extra train --resolution lowest-direct --only-binary :all: \
		--python .lowest/bin/python >.lowest/constraints.txt
	PATH="$(CURDIR)/.lowest/bin:$$PATH" deploy/install-torch .lowest/constraints.txt
	.lowest/bin/pip install --quiet --constraint .lowest/constraints.txt --editable '.[train]'
	touch $@
