PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

SELECTION := not slow

.PHONY: quick test test-all

quick: $(VENV)/.installed
	$(BIN)/spinbench run suites/quick.toml

test: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/spinbench leaderboard validate
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m "$(SELECTION)"

test-all: SELECTION :=
test-all: test

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable ".[dev]"
	touch $@
