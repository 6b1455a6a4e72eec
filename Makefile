PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run test lint format

run: $(VENV)/installed
	$(BIN)/glasschat $(ARGS)

test: lint
	$(BIN)/pytest $(ARGS)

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
	$(INSTALL) torch
	$(INSTALL) --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(INSTALL) --editable '.[dev]'
	touch $@

# The checkers cannot follow an editable install, so they get the package as links.
$(VENV)/types: | $(VENV)/installed
	mkdir -p $@/glasschat
	for part in tui engine weights; do ln -s "$(CURDIR)/$$part" $@/glasschat/; done
