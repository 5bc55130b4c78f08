PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs bench install

demo: install
	$(BIN)/fscil demo

test: install
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy fscil flows

docs: install
	$(BIN)/python -m fscil.config.reference > docs/settings.md

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[all,dev]'
	touch $@
