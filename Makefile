PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install demo test lint bench lab pin release-check

install: $(READY)

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

demo: $(READY)
	$(BIN)/gpuhour demo

lab: $(READY)
	$(BIN)/python -m tests.lab.install

test: lab
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: lab
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m bench.ledger
	$(BIN)/python -m bench.scale
	$(BIN)/python -m bench.opencost
	$(BIN)/python -m bench.bills
	$(BIN)/python -m bench.explain
	$(BIN)/python -m bench.pack
	$(BIN)/python -m bench.replay
	$(BIN)/python -m bench.propose
	$(BIN)/python -m bench.hub
	$(BIN)/python -m bench.agent
	$(BIN)/python -m bench.year
	$(BIN)/python -m bench.spread
	$(BIN)/python -m bench.burst
	$(BIN)/python -m bench.burst_faults
	$(BIN)/python -m bench.vgpu

# Needs uv on the PATH, a package index and a C compiler. It checks the last commit.
PYTHONS ?= 3.11 3.13
release-check: lab
	$(BIN)/python -m tests.release.check $(PYTHONS)

# Needs uv on the PATH.
pin:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev \
		--no-header --no-annotate pyproject.toml --output-file requirements.txt
