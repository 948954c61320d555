# The first Python that is new enough, unless you name one: make demo PYTHON=/path/to/python3.12
NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 12))'
PYTHON ?= $(shell for p in python3 python3.12 python3.13 python3.14 python; do \
	$$p $(NEW_ENOUGH) 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -n 2
TESTED := ".[distributed,examples,jax,parquet,tests]"
# Exact versions, also for the build back end, so that no new release can break a target.
PINNED := PIP_CONSTRAINT=constraints.txt PIP_BUILD_CONSTRAINT=constraints.txt

.PHONY: demo test test-all test-lowest test-newest test-ecosystem constraints lint docs benchmarks

demo: .venv/with-examples
	$(BIN)/python examples/flights.py

test: .venv/with-dev
	$(PYTEST) --dist loadfile -m "not slow"

# A few files take most of the time, so an idle worker takes tests from the other.
test-all: .venv/with-dev
	$(PYTEST) --dist worksteal

# The quick tests, with each direct dependency at the lowest version that pyproject.toml allows.
# Old libraries call what their own newest dependencies deprecate.
test-lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --python .venv-lowest --resolution lowest-direct --editable $(TESTED)
	.venv-lowest/bin/python -m pytest -m "not slow" -W ignore::DeprecationWarning

# The quick tests, with every dependency at the newest version that pyproject.toml allows.
test-newest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-newest
	$(BIN)/uv pip install --python .venv-newest --upgrade --editable $(TESTED) pytest-xdist
	.venv-newest/bin/python -m pytest -n 2 --dist loadfile -m "not slow"

# The quick tests beside pymc-extras and pymc-marketing, which hold PyMC at an older version.
test-ecosystem: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-ecosystem
	$(BIN)/uv pip install --python .venv-ecosystem --editable $(TESTED) pytest-xdist \
		"pymc-extras>=0.15" "pymc-marketing>=1.3"
	.venv-ecosystem/bin/python -m pytest -n 2 --dist loadfile -m "not slow" -W ignore::DeprecationWarning

# Adds what pyproject.toml newly needs. With UPGRADE=--upgrade, moves every pin to the newest.
constraints: | $(BIN)/uv
	printf 'hatchling\neditables\nuv\n' | $(BIN)/uv pip compile --quiet $(UPGRADE) --universal \
		--python-version 3.12 --all-extras --no-annotate --no-header \
		--output-file constraints.txt pyproject.toml -

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/with-docs
	$(BIN)/sphinx-build -W --keep-going docs docs/_build

benchmarks: .venv/with-benchmarks
	$(BIN)/python -m benchmarks.evidence
	$(BIN)/python -m benchmarks.posteriors
	$(BIN)/python -m benchmarks.training
	$(BIN)/python -m benchmarks.predicting
	$(BIN)/python -m benchmarks.sampling
	$(BIN)/python -m benchmarks.gains
	$(BIN)/python -m benchmarks.certificates
	$(BIN)/python -m benchmarks.projection

.venv/with-%: pyproject.toml constraints.txt | $(BIN)/python
	$(PINNED) $(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

$(BIN)/uv: | $(BIN)/python
	$(PINNED) $(BIN)/python -m pip install --quiet uv

$(BIN)/python:
	@$(or $(PYTHON),false) $(NEW_ENOUGH) 2>/dev/null || { \
		echo "pymc-lupi needs Python 3.12 or later, and none was found."; \
		echo "Install one (python.org, 'uv python install 3.12' or 'pyenv install 3.12'), then run"; \
		echo "    make $(or $(MAKECMDGOALS),demo) PYTHON=/path/to/python3.12"; \
		exit 1; }
	$(PYTHON) -m venv .venv
