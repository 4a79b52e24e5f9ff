PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest
SAMPLE := sample_models/dlrm
CXX_SOURCES = $(shell find plugins -name '*.cpp' -o -name '*.hpp' -o -name '*.cu' -o -name '*.cuh' -o -name '*.h')

.PHONY: demo test lint gpu-test clean

demo: $(VENV)/.demo
	rm -rf build/demo
	$(BIN)/hps-migrate convert $(SAMPLE) -o build/demo --slot-sizes $$(cat $(SAMPLE)/slot_sizes.txt)
	$(BIN)/hps-migrate verify build/demo --input $(SAMPLE)/heldout/slot_ids.npz --expected $(SAMPLE)/heldout/expected.npz
	$(BIN)/hps-migrate build build/demo --runtime rtx

test: lint
	$(PYTEST) -n 2 --dist loadgroup

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

gpu-test: $(VENV)/.test
	$(PYTEST) -m gpu -s

clean:
	rm -rf build $(VENV)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[rtx]'
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev,rtx,triton,redis,parquet]'
	touch $@
