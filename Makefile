PYTHON ?= python3
BIN := .venv/bin
# Two one-thread processes are quicker than one with two. Cached bytecode spares each new process.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2
LOWEST ?= tests/cli tests/data tests/tasks tests/federation tests/loading tests/report

.PHONY: setup demo test test-slow test-lowest lint format docs reference bench gpu-check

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

reference: setup
	$(BIN)/python -m tests.test_public_surface
	$(BIN)/python -m tests.combinations
	$(BIN)/python -m scripts.reference

docs: setup
	$(BIN)/mkdocs build --strict

test: lint docs
	$(PYTEST) --dist worksteal

# By whole files, as a file's tests may share a browser, a Flower network or a job of ranks.
test-slow: setup
	$(PYTEST) --dist loadfile -m slow

# In an environment of its own, with each dependency at the lowest version that is allowed.
test-lowest: setup
	$(BIN)/uv venv --quiet --clear --python $(PYTHON) .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest --resolution lowest-direct \
		--only-binary :all: --no-binary sparring --editable ".[all]"
	$(BIN)/uv pip install --quiet --python .venv-lowest hypothesis jsonschema pycocotools pytest
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest $(LOWEST)

bench: setup
	$(BIN)/python -m benchmarks $(BENCH)

# It installs nothing, as a GPU's machine may have no network. Without .venv it uses PYTHON.
gpu-check:
	PYTHONPATH="src:$$PYTHONPATH" $(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_check $(CHECK)
