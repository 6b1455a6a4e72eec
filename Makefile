PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --no-compile --constraint constraints.txt
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist worksteal
TOO_OLD := glasschat needs Python 3.15 or later. Name one with: make PYTHON=python3.15

# On Linux the usual index has only torch's CUDA build, which is of no use without a GPU.
# CI reaches no other index.
ifeq ($(shell uname)$(shell nvidia-smi --list-gpus 2>/dev/null | grep '^GPU')$(CI),Linux)
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
endif

.PHONY: run test test-quick test-arm test-windows lint format

run: $(VENV)/installed
	$(BIN)/glasschat $(ARGS)

test: lint
ifdef ARGS
	$(BIN)/pytest $(ARGS)
else
	$(PYTEST)
endif

test-quick: $(VENV)/installed-dev
	$(PYTEST) -m quick

test-arm: $(VENV)/installed-dev
	.ci/arm

test-windows: $(VENV)/installed-dev
	.ci/wine

lint: $(VENV)/installed-dev $(VENV)/types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=$(VENV)/types $(BIN)/mypy --strict -p glasschat
	PYTHONPATH=$(VENV)/types $(BIN)/lint-imports --no-cache

format: $(VENV)/installed-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

$(VENV)/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 15) and sys.exit("$(TOO_OLD)")'
	@echo "Setting up $(VENV). This takes a few minutes, once."
	$(PYTHON) -m venv $(VENV)
ifneq ($(TORCH_INDEX),)
	@echo "Fetching torch's CPU build."
	@$(INSTALL) --no-deps --retries 1 --timeout 15 --index-url $(TORCH_INDEX) torch || \
		echo "That index is out of reach, so torch comes from the usual one: several GB."
endif
	@echo "Installing glasschat and its libraries."
	@$(INSTALL) --editable .
	@touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(INSTALL) --quiet --editable '.[dev]'
	touch $@

# The checkers cannot follow an editable install, so they get the package as links.
$(VENV)/types: | $(VENV)/installed
	mkdir -p $@/glasschat
	for part in tui engine weights; do ln -s "$(CURDIR)/$$part" $@/glasschat/; done
