PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The tests start many processes, each of which would compile masksweep again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quickstart test lint gpu

quickstart: $(VENV)/installed
	$(BIN)/masksweep run quickstart

test: $(VENV)/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# It installs nothing, so that it works with no network.
gpu:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu $(OPTIONS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	@# Unlike pip, this uses every core. Some packages ship files that are not meant to compile.
	@$(BIN)/python -W ignore -m compileall -qq -j 0 $(VENV)/lib || true
	touch $@
