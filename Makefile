PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# These check what is saved within a second, so they get the machine to themselves.
ON_THE_CLOCK := tests/tui/test_terminal.py

.PHONY: run test lint format

run: $(VENV)/installed
	$(BIN)/glasschat $(ARGS)

test: lint
ifdef ARGS
	$(BIN)/pytest $(ARGS)
else
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist worksteal --ignore $(ON_THE_CLOCK)
	$(BIN)/pytest $(ON_THE_CLOCK)
endif

lint: $(VENV)/installed-dev $(VENV)/types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=$(VENV)/types $(BIN)/mypy --strict -p glasschat
	PYTHONPATH=$(VENV)/types $(BIN)/lint-imports --no-cache

format: $(VENV)/installed-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

$(VENV)/installed: pyproject.toml constraints.txt
	@echo "Setting up $(VENV). This takes a few minutes, once."
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --no-compile torch
	$(INSTALL) --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(INSTALL) --editable '.[dev]'
	touch $@

# The checkers cannot follow an editable install, so they get the package as links.
$(VENV)/types: | $(VENV)/installed
	mkdir -p $@/glasschat
	for part in tui engine weights; do ln -s "$(CURDIR)/$$part" $@/glasschat/; done
