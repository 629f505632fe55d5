PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
READY := .venv/.ready
CLAUDE_VERSION := 2.1.358
CLAUDE := .tools/claude-$(CLAUDE_VERSION)

.PHONY: setup demo test test-slow lint format snapshots lock

setup: $(READY)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet 'uv>=0.9'

$(READY): pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --locked --compile-bytecode --python .tools/bin/python
	touch $@

demo: $(READY)
	$(BIN)/evalwright demo

test: $(READY)
	$(BIN)/pytest -q -n auto -m 'not slow'

# Claude Code is a native program, so any Node.js from 18 on can install it.
$(CLAUDE)/.ready: | $(UV)
	npm install --prefix $(CLAUDE) --ignore-scripts --no-audit --no-fund --silent \
		@anthropic-ai/claude-code@$(CLAUDE_VERSION)
	node $(CLAUDE)/node_modules/@anthropic-ai/claude-code/install.cjs
	touch $@

test-slow: $(READY) $(CLAUDE)/.ready
	PATH="$(CURDIR)/$(CLAUDE)/node_modules/.bin:$(CURDIR)/.tools/bin:$$PATH" $(BIN)/pytest -q -rs -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Rewrites the committed tool schemas and the tool reference after a deliberate change.
snapshots: $(READY)
	UPDATE_SNAPSHOTS=1 $(BIN)/pytest -q tests/test_catalogue.py

lock: | $(UV)
	$(UV) lock
