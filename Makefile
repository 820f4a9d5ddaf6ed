# Each target makes its own environment first. PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(wildcard native/*)

# An editable install: Python changes apply at once, and native ones at the next `make`.
INSTALL := $(BIN)/pip install --constraint constraints.txt --config-settings build-dir=build/{wheel_tag}

.PHONY: serve test lint sanitize

serve: $(VENV)/.serve
	$(BIN)/toolrail serve $(ARGS)

test: $(VENV)/.test
	$(BIN)/pytest $(ARGS)

lint: $(VENV)/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The engine's tests, under AddressSanitizer and UndefinedBehaviorSanitizer (GCC on Linux).
sanitize: $(VENV)/.test
	scripts/sanitize $(BIN)/python $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "pip>=25.1"

$(VENV)/.serve: pyproject.toml constraints.txt $(NATIVE) | $(BIN)/pip
	$(INSTALL) --editable ".[serve]"
	touch $@

$(VENV)/.test: pyproject.toml constraints.txt $(NATIVE) | $(BIN)/pip
	$(INSTALL) --editable ".[all]" --group test
	touch $@ $(VENV)/.serve
