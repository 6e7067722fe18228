PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test format benchmark benchmark-peers

demo: .venv/.train
	$(BIN)/tcn demo

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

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

# One stamp for each extra, so that `make demo` doesn't wait for the test tools.
.venv/.%: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
