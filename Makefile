PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-slow lint format bench

setup: .venv/.ready

.venv/.ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable ".[all]" --group dev --group peers
	$(BIN)/python -m pip install --quiet --no-deps --group bare-peers
	touch $@

demo: setup
	$(BIN)/sparring demo

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix --quiet .
	$(BIN)/ruff format .

test: lint
	$(BIN)/pytest

test-slow: setup
	$(BIN)/pytest -m slow

bench: setup
	$(BIN)/python -m benchmarks $(BENCH)
