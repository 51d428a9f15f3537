# Each target first makes its own environment in $(VENV). All it needs is Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The tests start many interpreters, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs bench compiled

demo: $(VENV)/.installed-test
	$(BIN)/rasp-anchor compare identity --out out/demo --force

test: $(VENV)/.installed-test
	$(BIN)/pytest -n auto --maxprocesses 4 $(ARGS)

lint: $(VENV)/.installed-ci
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.installed-docs
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.installed-bench
	$(BIN)/python tests/benchmarks/run.py $(ARGS)
	$(BIN)/python tests/benchmarks/startup.py

compiled: $(VENV)/.installed-test
	$(BIN)/python -m rasp_anchor.compiled

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(VENV)

# The stem names an extra of pyproject.toml.
$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
