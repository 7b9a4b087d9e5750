PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: quick test

quick: $(VENV)/.installed
	$(BIN)/spinbench run suites/quick.toml

test: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/spinbench leaderboard validate
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable ".[dev]"
	touch $@
