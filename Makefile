PYTHON ?= python3
LIBRI5 ?= ../shared/corpora/libri5
SCRATCH ?= ../senone-benchmark
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test lint benchmark english

demo: $(READY)
	$(BIN)/senone demo

test: $(READY)
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs Kaldi's programs on the PATH, and the corpora: see docs/performance.md. KALDI is a checkout, for its scripts.
benchmark: $(READY)
	$(BIN)/python benchmarks/everything.py --scratch $(SCRATCH) $(if $(KALDI),--kaldi $(KALDI))

# Trains the built-in model, and packs it into src/senone/english.
english: $(READY)
	$(BIN)/python recipes/english.py $(LIBRI5)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
