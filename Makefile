# Every target installs what it needs first. Pass options as ARGS, as in: make test ARGS="-k cluster"

PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

# Names from PROGRAMS in testbed/programs.py.
SERVERS := java maven redis
TEST_PROGRAMS := $(SERVERS) valkey kvrocks promtool postgres

.PHONY: help install test lint demo chaos compat debezium apicurio bench constraints

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "make %-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(INSTALLED) ## Install firstseen and its development tools in .venv

$(BIN)/python:
	$(if $(PYTHON),,$(error Found no Python 3.11 or later. Install one, or name it: make PYTHON=/path/to/python))
	@$(PYTHON) -m testbed.install venv
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

test: install ## Run every test, on real Kafka and Redis
	@$(BIN)/python -m testbed.install $(TEST_PROGRAMS)
	@# Ahead of the tests, so that a slow download counts against no test's time limit.
	@$(BIN)/python -m testbed.kafka
	@$(BIN)/python -m testbed.kafka 2.7.2 2.8.2
	@# Tests start thousands of processes. Under PYTHONDONTWRITEBYTECODE, each would compile the package again.
	@$(BIN)/python -m compileall -q processor testbed chaos
	$(BIN)/python -m pytest -n 6 --dist loadgroup $(ARGS)

lint: install ## Check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict processor

demo: install ## Deduplicate a stream through a killed worker and a flushed Redis
	@$(BIN)/python -m testbed.install $(SERVERS)
	$(BIN)/python -m testbed.demo $(ARGS)

chaos: install ## Count lost and repeated records under each fault
	@$(BIN)/python -m testbed.install $(SERVERS) $(if $(findstring kvrocks,$(ARGS)),kvrocks)
	$(BIN)/python -m chaos $(ARGS)

compat: install ## Run one job on each supported Kafka, Redis, Python and the lowest libraries
	@$(BIN)/python -m testbed.install $(SERVERS) valkey
	$(BIN)/python -m compat $(ARGS)

debezium: install ## Compare PostgreSQL and MySQL tables with their changes, through a killed Debezium
	@$(BIN)/python -m testbed.install $(SERVERS) postgres
	@$(BIN)/python -m testbed.debezium
	$(BIN)/python -m pytest tests/uses/real_debezium.py $(ARGS)

apicurio: install ## Run the Schema Registry's tests against a real Apicurio Registry
	@$(BIN)/python -m testbed.install java maven
	@$(BIN)/python -m testbed.apicurio
	TESTBED_REGISTRY=apicurio $(BIN)/python -m pytest tests/identity/test_registry.py $(ARGS)

bench: install ## Measure speed
	@$(BIN)/python -m testbed.install $(SERVERS)
	$(BIN)/python -m benchmarks $(ARGS)

constraints: | $(BIN)/python ## Pin the newest versions that pyproject.toml allows
	$(BIN)/python -m venv --clear .cache/pins
	.cache/pins/bin/python -m pip install --quiet --no-compile --editable '.[dev]'
	echo '# The versions that the tests run with. Regenerate with: make constraints' > .cache/pins/constraints.txt
	.cache/pins/bin/python -m pip list --format freeze --exclude-editable --exclude pip --exclude setuptools \
		>> .cache/pins/constraints.txt
	mv .cache/pins/constraints.txt constraints.txt
	rm -r .cache/pins
