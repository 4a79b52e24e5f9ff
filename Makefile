PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest
CONDA ?= micromamba
NVTABULAR_ENV ?= $(VENV)-nvtabular
SAMPLE := sample_models/dlrm
CXX_SOURCES = $(shell find plugins -name '*.cpp' -o -name '*.hpp' -o -name '*.cu' -o -name '*.cuh' -o -name '*.h')

.PHONY: demo demo-serve test native lint gpu-test nvtabular-test profiler-test docs notebooks clean

demo: $(VENV)/.demo
	rm -rf build/demo
	$(BIN)/hps-migrate convert $(SAMPLE) -o build/demo --slot-sizes $(SAMPLE)/slot_sizes.txt
	$(BIN)/hps-migrate verify build/demo --input $(SAMPLE)/heldout/slot_ids.npz --expected $(SAMPLE)/heldout/expected.npz
	$(BIN)/hps-migrate build build/demo --runtime rtx

demo-serve: $(VENV)/.demo-serve
	rm -rf build/demo-serve build/demo-ensemble
	$(BIN)/hps-migrate convert sample_models/legacy_repository -o build/demo-serve --backend cpu
	$(BIN)/python sample_models/old_client.py build/demo-serve
	$(BIN)/hps-migrate convert sample_models/ensemble/day1 -o build/demo-ensemble --backend cpu
	$(BIN)/python sample_models/ensemble_client.py build/demo-ensemble

# Three workers keep two cores busy, since many tests wait for a server. They start Python hundreds of times, so it
# may cache bytecode even in an image that forbids that.
test: lint native
	PYTHONDONTWRITEBYTECODE= $(PYTEST) -n 3 --dist loadgroup

# Compiles only if the sources have changed. Without a compiler, the tests that need one are skipped.
native: $(VENV)/.test
	-$(BIN)/python -m migrate.tables.native_build

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

gpu-test: $(VENV)/.test
	$(PYTEST) -m gpu -s

nvtabular-test: $(VENV)/.test $(NVTABULAR_ENV).tar.gz
	HPS_MIGRATE_REQUIRE_ALL=1 NVTABULAR_ENV=$(abspath $(NVTABULAR_ENV)).tar.gz $(PYTEST) -m slow tests/sources/old_repository/workflow

profiler-test: $(VENV)/.test
	HPS_MIGRATE_REQUIRE_ALL=1 $(PYTEST) -m slow tests/benchmark

docs: $(VENV)/.test
	$(BIN)/python docs/generate.py

notebooks: $(VENV)/.test
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter execute --inplace notebooks/*.ipynb

clean:
	rm -rf build migrate/tables/libhps_host-*.so $(VENV) $(NVTABULAR_ENV) $(NVTABULAR_ENV).tar.gz

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[rtx]'
	touch $@

$(VENV)/.demo-serve: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[triton]'
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev,rtx,triton,redis,s3]'
	touch $@

# The recipe of docs/ensembles.md. NVTabular's own requirements would bring in CUDA packages.
$(NVTABULAR_ENV).tar.gz: docs/nvtabular-requirements.txt
	$(CONDA) create --quiet --yes --prefix $(abspath $(NVTABULAR_ENV)) --channel conda-forge python=3.8 pip conda-pack
	$(NVTABULAR_ENV)/bin/pip install --quiet -r $<
	$(NVTABULAR_ENV)/bin/pip install --quiet --no-deps nvtabular==1.8.1 merlin-core==0.10.0 merlin-dataloader==0.0.4
	$(NVTABULAR_ENV)/bin/conda-pack --quiet --force --ignore-missing-files --prefix $(NVTABULAR_ENV) --output $@
