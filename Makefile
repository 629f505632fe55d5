PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
READY := .venv/.ready
CLAUDE_VERSION := 2.1.358
CLAUDE := .tools/claude-$(CLAUDE_VERSION)
HARBOR_VERSION := 0.26.0
HARBOR := .tools/harbor-$(HARBOR_VERSION)
EVALHUB_VERSION := 1.0.2
EVALHUB := .tools/evalhub-$(EVALHUB_VERSION)
MLFLOW := .tools/mlflow
APPS := .tools/apps
NODE_APPS := .tools/node-apps
PROGRAMS := .tools/programs
CLIENTS := .tools/clients
# The JavaScript checks and their settings. They are kept out of the root, which is also the plugin's.
JS := scripts/js
JS_BIN := $(JS)/node_modules/.bin
JS_READY := $(JS)/node_modules/.ready
STATIC := evalwright/web/static
OWN_STATIC := $(STATIC) '!$(STATIC)/vendor/*.js'
NODE_PROGRAMS = $(shell git ls-files 'examples/*.js' 'tests/*.js' 'tests/*.mjs' ':!tests/released')
PRETTIER := $(JS_BIN)/prettier --print-width 120 --log-level warn

.PHONY: setup demo test test-slow lint lint-python lint-js lint-shell format generate snapshots lock bench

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
	$(BIN)/python -m compileall -q evalwright
	$(BIN)/pytest -q -rs -n auto -m 'not slow'

# Claude Code is a native program, so any Node.js from 18 on can install it.
$(CLAUDE)/.ready: | $(UV)
	npm install --prefix $(CLAUDE) --ignore-scripts --no-audit --no-fund --silent \
		@anthropic-ai/claude-code@$(CLAUDE_VERSION)
	node $(CLAUDE)/node_modules/@anthropic-ai/claude-code/install.cjs
	touch $@

# Evalwright with its extra, kept apart so that `make setup` stays light.
$(MLFLOW)/.ready: pyproject.toml uv.lock | $(UV)
	UV_PROJECT_ENVIRONMENT=$(MLFLOW) $(UV) sync --quiet --locked --compile-bytecode --no-dev --extra mlflow \
		--python .tools/bin/python
	touch $@

# The SDKs and frameworks of the apps that are evaluated. Like a user's app, they have no Evalwright beside them.
$(APPS)/.ready: pyproject.toml uv.lock | $(UV)
	UV_PROJECT_ENVIRONMENT=$(APPS) $(UV) sync --quiet --locked --compile-bytecode --only-group apps \
		--python .tools/bin/python
	touch $@

$(NODE_APPS)/.ready: tests/support/node_apps/package.json tests/support/node_apps/package-lock.json
	mkdir -p $(NODE_APPS)
	cp $^ $(NODE_APPS)
	cd $(NODE_APPS) && npm ci --ignore-scripts --no-audit --no-fund --loglevel error
	touch $@

$(HARBOR)/.ready: | $(UV)
	sh scripts/build_harbor.sh $(UV) $(HARBOR) $(HARBOR_VERSION) && touch $@ \
		|| echo "Harbor could not be installed, so its tests will be skipped."

$(EVALHUB)/.ready: | $(UV)
	$(UV) venv --quiet --clear --python .tools/bin/python $(EVALHUB)
	$(UV) pip install --quiet --python $(EVALHUB)/bin/python eval-hub-server==$(EVALHUB_VERSION)
	touch $@

# Temporal's server, an S3 server, and the Node.js 22 that the MCP Inspector and the conformance suite need.
$(PROGRAMS)/.ready: | $(UV)
	micromamba create --quiet --yes --prefix $(CURDIR)/$(PROGRAMS) -c conda-forge 'nodejs>=22' temporalio-cli seaweedfs \
		&& touch $@ || echo "Without micromamba, put temporal, weed and Node.js 22 on PATH yourself."

$(CLIENTS)/.ready: | $(PROGRAMS)/.ready
	PATH="$(CURDIR)/$(PROGRAMS)/bin:$$PATH" npm install --prefix $(CLIENTS) --ignore-scripts --no-audit --no-fund \
		--silent @modelcontextprotocol/inspector@2.12.0 @modelcontextprotocol/conformance@0.1.16 @openai/codex@0.177.3
	touch $@

SLOW_PATH := $(CURDIR)/$(CLAUDE)/node_modules/.bin:$(CURDIR)/$(CLIENTS)/node_modules/.bin:$(CURDIR)/$(PROGRAMS)/bin
SLOW_TOOLS := $(CLAUDE) $(MLFLOW) $(HARBOR) $(EVALHUB) $(CLIENTS) $(APPS) $(NODE_APPS)

test-slow: $(READY) $(JS_READY) $(addsuffix /.ready,$(SLOW_TOOLS))
	PATH="$(SLOW_PATH):$(CURDIR)/.tools/bin:$$PATH" $(BIN)/pytest -q -rs -n auto -m slow

# Needs a quiet machine, and about ten minutes.
bench: | $(UV)
	UV_PROJECT_ENVIRONMENT=.tools/bench $(UV) sync --quiet --locked --compile-bytecode --no-dev --group bench \
		--no-editable --reinstall-package evalwright --python .tools/bin/python
	.tools/bench/bin/python benchmarks/speed.py $(ARGS)

$(JS_READY): $(JS)/package.json $(JS)/package-lock.json
	npm ci --prefix $(JS) --ignore-scripts --no-audit --no-fund --loglevel error
	touch $@

lint: lint-python lint-js lint-shell

lint-python: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# The types are checked once for each page, since the two pages load different scripts.
lint-js: $(JS_READY)
	$(JS_BIN)/eslint --config $(JS)/eslint.config.js --max-warnings 0 $(STATIC) $(NODE_PROGRAMS)
	$(JS_BIN)/tsc --project $(JS)/tsconfig.report.json
	$(JS_BIN)/tsc --project $(JS)/tsconfig.view.json
	$(PRETTIER) --check $(OWN_STATIC) $(NODE_PROGRAMS)
	$(PYTHON) scripts/vendor_markdown_it.py --check

# What is under tests/released/ is kept as that release left it.
lint-shell: $(READY)
	$(BIN)/shellcheck .ci/run bin/* $$(git ls-files '*.sh' ':!tests/released')

format: $(READY) $(JS_READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(PRETTIER) --write $(OWN_STATIC) $(NODE_PROGRAMS)

# Rewrites the tool catalogue, docs/reference/tools.md, commands.md, fields.md and the config schema after a deliberate change.
generate: $(READY)
	$(BIN)/python scripts/generate.py

snapshots: generate

lock: | $(UV)
	$(UV) lock
