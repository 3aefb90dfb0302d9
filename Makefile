PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: test lint demo tutorials scores bench

test: $(READY)
	$(BIN)/python -m pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

demo: $(READY)
	$(BIN)/python scripts/demo.py build/sankey.png

tutorials: $(READY)
	PATH="$(abspath $(BIN)):$$PATH" jupyter execute --inplace tutorials/*.ipynb

scores: $(READY)
	$(BIN)/python scripts/compare.py $(ONLY)

bench: $(READY)
	$(BIN)/python -m pip install --quiet --group bench
	$(BIN)/python benchmarks/run.py $(ONLY)

# torch is pinned here, for development, and not in the package's requirements.
$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet torch==2.13.0 --editable ".[interactive,spatial,text]" --group dev
	touch $@
