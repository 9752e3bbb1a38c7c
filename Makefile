PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint docs setup

demo: setup
	$(BIN)/python examples/demo.py

# The tests of one file share their kernels, so each file goes to one worker.
PYTEST := $(BIN)/python -m pytest -q -n auto --dist loadfile $(TESTS)

test: setup
	$(PYTEST) -m 'not slow'

test-slow: setup
	$(PYTEST) -m slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/mypy

docs: setup
	$(BIN)/python -m tools.run_manual
	$(BIN)/sphinx-build --quiet --fail-on-warning doc build/doc

setup: $(VENV)/installed

$(VENV)/installed: pyproject.toml setup.cfg
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "kernelgen needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
