PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bounds wheel bench docs

run: .venv/installed  ## The RASC-NET paper's experiment
	$(BIN)/rascnet compare -s tcp -s ideal-m -s ideal-nm -s rasc-net

test: .venv/installed-dev  ## The test processes already use every core, so polars gets one thread each
	POLARS_MAX_THREADS=1 $(BIN)/pytest -q -n auto $(TEST_OPTIONS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bounds: .venv/installed-dev  ## Random scenarios, with every index in the kernels checked
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -p no:cacheprovider tests/engine/test_engine.py tests/scenario/test_fuzz.py

wheel: .venv/installed-dev  ## Build the sdist and, from it, the wheel; run that with the oldest allowed dependencies
	rm -rf dist
	$(BIN)/python -m build --quiet
	sed -nE 's/^ +([a-z-]+)>=([0-9.]+).*/\1==\2/p' setup.cfg > dist/lower-bounds.txt
	PYTHON=$(PYTHON) .ci/try-install dist/*.whl --constraint dist/lower-bounds.txt

bench: .venv/installed  ## All benchmarks, or some: make bench ONLY="fluid studies"
	$(BIN)/python benchmarks/run.py $(ONLY)

docs: .venv/installed
	$(BIN)/rascnet list --markdown > docs/reference.md
	$(BIN)/rascnet list --api > docs/plugin-api.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-dev: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ .venv/installed
