PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: test lint docs demo tutorials scores studies tissues nulls transfer ranking programs removal kg-scores bench

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# From scratch, so that no stale page hides a warning.
docs: $(READY)
	rm -rf docs/api build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs --doctree-dir build/docs/doctrees . build/docs/html

demo: $(READY)
	$(BIN)/python scripts/demo.py build/sankey.png

tutorials: $(READY)
	PATH="$(abspath $(BIN)):$$PATH" jupyter execute --inplace tutorials/*.ipynb

scores: $(READY)
	$(BIN)/python scripts/compare.py $(ONLY)

# ONLY names tables (answers, shuffled, prediction) and studies, as in ONLY="answers 'heat shock'".
studies: $(READY)
	@$(BIN)/python scripts/studies.py $(ONLY)

tissues: $(READY)
	@$(BIN)/python scripts/tissues.py $(ONLY)

nulls: $(READY)
	@$(BIN)/python scripts/nulls.py $(ONLY)

transfer: $(READY)
	@$(BIN)/python scripts/transfer.py $(ONLY)

ranking: $(READY)
	@$(BIN)/python scripts/ranking.py $(ONLY)

programs: $(READY)
	@$(BIN)/python scripts/programs.py $(ONLY)

removal: $(READY)
	@$(BIN)/python scripts/removal.py

kg-scores: $(READY)
	$(BIN)/python scripts/kg_scores.py $(ONLY)

bench: $(READY)
	$(BIN)/python -m pip install --quiet --group bench
	$(BIN)/python benchmarks/run.py $(ONLY)

# torch is pinned here, for development, and not in the package's requirements.
$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet torch==2.13.0 --editable ".[interactive,spatial,text]" --group dev --group docs
	touch $@
