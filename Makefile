PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

SELECTION := not slow

# `gpu` installs nothing. It takes PYTHON if you name one, else the venv's if there is one.
ifeq ($(origin PYTHON),file)
GPU_PYTHON := $(firstword $(wildcard $(BIN)/python) $(PYTHON))
else
GPU_PYTHON := $(PYTHON)
endif
DEVICE ?= auto

.PHONY: quick gpu test test-all lint pytest

quick: $(VENV)/.runnable
	$(BIN)/spinbench run suites/quick.toml

gpu:
	$(GPU_PYTHON) benchmarks/gpu/run.py --device $(DEVICE)

test: lint pytest

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/spinbench leaderboard validate

pytest: $(VENV)/.installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m "$(SELECTION)"

test-all: SELECTION :=
test-all: test

# spinbench and what it needs to run, without the extras.
$(VENV)/.runnable: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable .
	touch $@

# Also the extras and the development tools.
$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable ".[dev]"
	touch $@ $(VENV)/.runnable
