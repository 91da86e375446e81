PYTHON ?= python3
KAFKA_PORT ?= 9092
BIN := .venv/bin

.PHONY: demo test test-lowest lint bench kafka

demo: .venv/.core
	$(BIN)/rocstream demo

test: .venv/.dev
	$(BIN)/pytest

# The main jobs, on the lowest versions that pyproject.toml allows.
test-lowest:
	PYTHON=$(PYTHON) .ci/lowest

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs the peers. Then run a benchmark: .venv/bin/python -m benchmarks.NAME
bench: .venv/.bench

kafka:
	exec $(PYTHON) tests/kafka_broker.py --port $(KAFKA_PORT)

.venv/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
