PYTHON ?= python3
KAFKA_PORT ?= 9092
BIN := .venv/bin

.PHONY: demo test test-lowest lint bench kafka

demo: .venv/.core
	$(BIN)/rocstream demo

# Many tests wait for a service, so three at a time pay even on two cores.
test: .venv/.dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile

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
