PYTHON ?= python3
BIN := .venv/bin
# Tests start Ray clusters, so they run where there is no network but loopback.
PYTEST := $(BIN)/python -m tests.support.isolation $(BIN)/pytest -q

.PHONY: demo test test-slow test-all test-pretrained lint

demo: .venv/installed
	$(BIN)/mocl-dist sweep demo

test: .venv/installed-dev
	$(PYTEST) -m "not slow and not pretrained"

test-slow: .venv/installed-dev
	$(PYTEST) -m "slow and not pretrained"

test-all: test test-slow

test-pretrained: .venv/installed-dev
	$(BIN)/pytest -q -m pretrained

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/installed
