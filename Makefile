# Each target makes .venv by itself. PYTHON=... chooses the interpreter for that.
# The newest is best: the JAX that Python 3.11 gets trains much more slowly.
CANDIDATES := $(foreach v,3.13 3.12 3.11,python$(v) $(wildcard $(or $(PYENV_ROOT),$(HOME)/.pyenv)/versions/$(v).*/bin/python))
PYTHON ?= $(shell for p in $(CANDIDATES); do "$$p" -c '' 2>/dev/null && echo "$$p" && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e

.PHONY: demo install test test-slow lint

demo: install
	$(BIN)/python -m vpc_jax.main --config=configs/demo.py

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 --dist worksteal

test-slow: .venv/installed-dev
	$(BIN)/python -m pytest -n 2 -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(or $(PYTHON),$(error Python 3.11 to 3.13 is needed; name it with PYTHON=PATH)) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]' --no-compile
	@touch $@ .venv/installed
