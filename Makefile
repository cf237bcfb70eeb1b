# `make serve ARGS="MODEL --port 9000"` passes ARGS to `farspan serve`.
PYTHON ?= python3
BIN := .venv/bin
STAMP := .venv/.installed

.PHONY: serve test test-fast test-servers test-others lint setup constraints

serve: $(STAMP)
	$(BIN)/farspan serve $(ARGS)

# A server takes long to start and leaves a core idle meanwhile, so the other tests run beside it.
# With ARGS, one pytest runs: `make test ARGS=tests` runs all the tests one after another.
test: $(STAMP)
ifdef ARGS
	$(BIN)/pytest $(ARGS)
else
	@$(MAKE) --no-print-directory --jobs 2 --keep-going test-servers test-others
endif

# One thread each: an engine whose threads wait for a busy core is several times slower.
test-servers: $(STAMP)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "real_server and not rehearsal"

# Its report comes in one piece, so that the two do not mix.
test-others: $(STAMP)
	@report=$$(OMP_NUM_THREADS=1 $(BIN)/pytest -m "rehearsal or not real_server" 2>&1); status=$$?; \
		printf '\n%s\n' "$$report"; exit $$status

# Starts no engine, browser, PostgreSQL or Prometheus. tests/conftest.py says which tests are slow.
test-fast: $(STAMP)
	$(BIN)/pytest -m "not slow" $(ARGS)

lint: $(STAMP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(STAMP)

$(STAMP): pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode \
		--constraint constraints.txt --editable ".[dev]"
	$(BIN)/uv pip install --python $(BIN)/python --no-deps trl==1.21.0  # tests read its chat templates
	touch $@

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "farspan needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

# Pins every package again, after a change to the dependencies.
constraints: | $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --quiet \
		--no-header --no-annotate --output-file constraints.txt
