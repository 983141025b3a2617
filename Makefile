PYTHON ?= python3
BIN := .venv/bin
comma := ,

GPU_EXTRA := $(shell $(PYTHON) gpuconv/runtime/cuda/probe.py)
# The emulator's tests compile CUDA kernels, which works on any Linux machine, with or without a GPU.
TEST_EXTRA := $(or $(GPU_EXTRA),$(if $(filter Linux,$(shell uname -s)),cuda13))
DEMO := .venv/installed-demo-$(GPU_EXTRA)
DEV := .venv/installed-dev-$(TEST_EXTRA)

.PHONY: demo test lint

demo: $(DEMO)
	$(BIN)/python examples/demo.py

test: $(DEV)
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(DEMO): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[demo$(if $(GPU_EXTRA),$(comma)$(GPU_EXTRA))]"
	touch $@

$(DEV): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev$(if $(TEST_EXTRA),$(comma)$(TEST_EXTRA))]"
	touch $@
