PYTHON ?= python3
MARKS ?= not slow
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run test test-slow test-slurm faults fuzz bench gpu-check architectures large-model paper lint format install

run: $(INSTALLED)
	$(BIN)/python -m probing.train task=srl probe=top $(ARGS)

test: $(INSTALLED)
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m "$(MARKS)" $(ARGS)

test-slow: $(INSTALLED)
	$(BIN)/python -m pytest -q -n 2 --dist loadfile -m slow $(ARGS)

test-slurm: $(INSTALLED)
	tests/cli/with_slurm.sh $(BIN)/python -m pytest -q tests/cli/test_slurm.py

faults: $(INSTALLED)
	$(BIN)/python -m pytest -q -n 2 tests/faults --kills 100 $(ARGS)

fuzz: $(INSTALLED)
	$(BIN)/python -m pip install -q -c constraints.txt atheris
	$(BIN)/python -m tests.faults.fuzz $(ARGS)

bench: $(INSTALLED)
	$(BIN)/python -u -m benchmarks $(ARGS)

gpu-check: $(INSTALLED)
	$(BIN)/python -u -m benchmarks.gpu $(ARGS)

architectures: $(INSTALLED)
	$(BIN)/python -m benchmarks.architectures $(ARGS)

large-model: $(INSTALLED)
	$(BIN)/python -m benchmarks.large_model $(ARGS)

paper: $(INSTALLED)
	$(BIN)/python -m reproduction $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -c constraints.txt -e '.[dev,dashboard,joblib,lora,slurm]'
	touch $@
