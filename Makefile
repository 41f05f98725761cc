# Paths are relative, so the checkout may live in a folder with spaces.
BIN := .venv/bin
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11 python3.14 python; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
# One more than two cores, since some tests mostly wait.
JOBS ?= 3
# The demo and the tests start many processes, and compiling in each would double their start-up.
unexport PYTHONDONTWRITEBYTECODE
COMPILE := $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-header --no-annotate

# uv is several times faster, but only pip reads pip's settings, such as a company's mirror.
define install
	@echo "Installing $(1) into .venv"
	@$(BIN)/python -m uv --version >/dev/null 2>&1 || $(PIP) --constraint requirements-dev.txt uv
	@index="$${PIP_INDEX_URL:-$$($(BIN)/python -m pip config list 2>/dev/null | \
		sed -n "s/^[a-z]*\.index-url='\(.*\)'/\1/p" | tail -n 1)}"; \
	[ -z "$$index" ] || export UV_INDEX_URL="$${UV_INDEX_URL:-$$index}"; \
	$(BIN)/python -m uv pip install --quiet --compile-bytecode --python $(BIN)/python --no-deps -r $(1) -e . || \
		{ echo "Trying again with pip"; $(PIP) --no-deps -r $(1) -e .; }
	@touch $@
endef
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: help demo serve test test-shipping test-live ghost check openapi chaos bench pins
.NOTPARALLEL:

help: ## List these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

demo: .venv/.runtime ## Sync a simulated shop to a simulated Brevo and check the result
	$(BIN)/syncward demo $(ARGS)

serve: .venv/.runtime ## Serve the API and run syncs
	$(BIN)/syncward serve $(ARGS)

# The order of a set decides which cases the property tests draw.
test test-shipping: export PYTHONHASHSEED = 0

test: .venv/.dev ## Run the tests
	$(BIN)/python -m pytest -n $(JOBS) --dist worksteal -m "not shipping" $(ARGS)

test-shipping: .venv/.dev ## Run the slow tests: the wheel, a TypeScript client, the demo and the examples
	$(BIN)/python -m pytest -m shipping $(ARGS)

ghost: .venv/.dev ## Install the real Ghost that its tests need (npm and MariaDB first)
	$(BIN)/python -m tests.support.ghost_server install

test-live: .venv/.runtime ## Check a development store and a Brevo test account against the sandbox's assumptions
	$(BIN)/python -m livecheck $(ARGS)

check: .venv/.dev ## Check lint, format, types and import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

openapi: .venv/.runtime ## Rewrite openapi/openapi.json
	@mkdir -p openapi
	$(BIN)/syncward openapi > .venv/openapi.json
	mv .venv/openapi.json openapi/openapi.json

chaos: .venv/.dev ## Check the promises under crashes and faults
	$(BIN)/python -m chaos $(ARGS)

bench: .venv/.dev ## Run the benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

pins: | .venv/pyvenv.cfg ## Pin the dependencies in pyproject.toml (ARGS=--upgrade for newer ones)
	@$(BIN)/python -m uv --version >/dev/null 2>&1 || $(PIP) uv
	$(COMPILE) --extra dev --output-file requirements-dev.txt $(ARGS)
	$(COMPILE) --constraint requirements-dev.txt --output-file requirements.txt

.venv/pyvenv.cfg:
	@test -n "$(PYTHON)" || { echo "Syncward needs Python 3.11 or newer. Name one with PYTHON=..." >&2; exit 1; }
	$(PYTHON) -m venv .venv || { rm -f $@; exit 1; }

.venv/.runtime: requirements.txt pyproject.toml | .venv/pyvenv.cfg
	$(call install,requirements.txt)

.venv/.dev: requirements-dev.txt pyproject.toml | .venv/pyvenv.cfg
	$(call install,requirements-dev.txt)
	@touch .venv/.runtime
