PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: evals test lint benchmarks

evals: $(VENV)/.local
	$(BIN)/pytest evals/ -n 8 $(ARGS)

test: $(VENV)/.test
	$(BIN)/pytest -n auto $(ARGS)

lint: $(VENV)/.lint $(VENV)/.test $(VENV)/.local
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(VENV)/.test
	PATH="$(abspath $(BIN)):$$PATH" python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.store_scale
	$(BIN)/python -m benchmarks.workers

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra that is installed.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
