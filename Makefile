# Each target builds the environment that it needs, given only Python 3.14 and make.
PYTHON ?= python3
VENV ?= .venv
STUDY ?= alpine
BENCHMARK ?= throughput
BIN := $(VENV)/bin

.PHONY: run test test-slow test-oldest lint docs bench gpu-check clean

run: $(VENV)/.package
	$(BIN)/annealjax run $(STUDY) --out results/$(basename $(notdir $(STUDY)))

test: $(VENV)/.extra-test
	$(BIN)/python -m pytest -q -n 2 -m "not slow"

test-slow: $(VENV)/.extra-test
	$(BIN)/python -m pytest -q -n 2 -m slow

# Each dependency at the lowest version that pyproject.toml allows.
test-oldest: $(VENV)/.extra-test
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install --quiet --python .venv-oldest --resolution lowest-direct --editable '.[test]'
	.venv-oldest/bin/python -m pytest -q -n 2 -m "not slow"

lint: $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual, in site/. A broken link or a page outside the navigation is an error.
docs: $(VENV)/.extra-docs
	$(BIN)/python -m mkdocs build --strict

bench: $(VENV)/.extra-bench $(if $(filter race first_search,$(BENCHMARK)),$(VENV)/.extra-rivals)
	$(BIN)/python -m benchmarks.$(BENCHMARK)

# A machine with a card also needs CUDA's libraries.
gpu-check: $(VENV)/.extra-gpu-check $(if $(shell command -v nvidia-smi),$(VENV)/.extra-cuda)
	$(if $(shell command -v nvidia-smi),,JAX_PLATFORMS=cpu) $(BIN)/python -m benchmarks.gpu_check

clean:
	rm -rf .venv .venv-* build dist site

$(VENV)/.package: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.extra-%: $(VENV)/.package
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
