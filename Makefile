PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: help demo test test-oldest lint bench gpu-check

help:  ## List these targets
	@grep -E '^[a-z-]+:.*##' Makefile | sed -E 's/:.*## /\t/'

demo: $(INSTALLED)  ## Train four methods on the built-in digits, and compare them
	$(BIN)/uda train -m dataset=demo method=source_only,dann,rsda,drmea runs_root=runs/demo
	$(BIN)/uda report runs/demo
	@echo "The shift is synthetic: the target is handwritten digits blended with photographs."

test: $(INSTALLED)  ## Run the tests
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-oldest: $(INSTALLED)  ## Run the tests on the oldest versions that pyproject.toml allows
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-oldest \
		--resolution lowest-direct --editable ".[dev]"
	.venv-oldest/bin/pytest --numprocesses 2 --dist worksteal

lint: $(INSTALLED)  ## Run ruff and mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(INSTALLED)  ## Measure speed against a plain loop; ARGS="--help" lists the options
	$(BIN)/python benchmarks/speed.py $(ARGS)

gpu-check: $(INSTALLED)  ## Check this machine's GPUs, and write gpu-check.txt
	$(BIN)/python benchmarks/gpu_check.py $(ARGS)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@
