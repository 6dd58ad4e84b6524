# `make run` and `make test` install what they need into .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint

# The quick suite over the three newest releases.
run: .venv/installed
	$(BIN)/dsparity track --repo releases HEAD~2..HEAD

test: lint
	$(BIN)/pytest

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("dsparity needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
