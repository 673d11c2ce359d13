PYTHON ?= python3
BIN := .venv/bin

# Embedding needs only libllama: no multimodal library, no tools, no OpenMP runtime.
export CMAKE_ARGS ?= -DLLAVA_BUILD=OFF -DGGML_OPENMP=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE='$(CURDIR)/install/llama.cmake'

.PHONY: run install test simulate lint bench evaluate lock messages

run: install
	@exec $(BIN)/python manage.py serve

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest

simulate: .venv/installed-dev
	$(BIN)/python -m tests.simulation $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python manage.py makemigrations --check --dry-run

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

evaluate: .venv/installed-dev
	$(BIN)/python -m benchmarks.evaluation.run $(ARGS)

lock:
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-annotate \
		--custom-compile-command 'make lock' pyproject.toml -o requirements.txt
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-annotate \
		--custom-compile-command 'make lock' --group dev -c requirements.txt -o requirements-dev.txt

messages:
	$(BIN)/python manage.py makemessages -l ja --no-location --no-obsolete --no-wrap -i tests -i benchmarks
	cd opoo && ../$(BIN)/django-admin compilemessages

.venv/installed: requirements.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("opoo needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	@echo "Installing. The first time, llama.cpp (which runs the embedding model) is compiled for this CPU: a few minutes."
	$(BIN)/pip install --quiet -r requirements.txt
	@touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	$(BIN)/pip install --quiet -r requirements-dev.txt
	@touch $@
