PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: example evals campaign test lint benchmarks

example: $(VENV)/.local
	PATH="$(abspath $(BIN)):$$PATH" sh examples/marked/try.sh $(ARGS)

evals: $(VENV)/.local
	$(BIN)/pytest evals/ -n 8 $(ARGS)

campaign: $(VENV)/.local
	$(BIN)/pytest-geode campaign --cycles 3 --scaffold evals/champion --proposals evals/proposals \
		--target broken_tool_use --effect 3 --margin 4 --k 2 -n 2 --out .geode/campaign $(ARGS)

test: $(VENV)/.test
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

lint: $(VENV)/.lint $(VENV)/.test $(VENV)/.local
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(VENV)/.test $(VENV)/.frameworks $(VENV)/.others
	PATH="$(abspath $(BIN)):$$PATH" python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.store_scale
	$(BIN)/python -m benchmarks.workers
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.dataset
	$(BIN)/python -m benchmarks.reuse
	$(BIN)/python -m benchmarks.evalsig_gate

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra that is installed.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
