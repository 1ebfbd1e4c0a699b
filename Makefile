PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: serve test test-slow test-ray lint docs format protos pins

serve: $(VENV)/.server  ## Serve the digit classifier, or MODEL=path. FLAGS go to `salver serve`.
ifdef MODEL
	@$(BIN)/salver show "$$MODEL" || true
	$(BIN)/salver serve "$$MODEL" $(FLAGS)
else
	@printf '\nOnce it is serving, send it a handwritten 7 from another terminal:\n\n'
	@printf 'curl -d @"%s/examples/digits/request.json" http://127.0.0.1:8501/v1/models/digits:predict\n\n' "$$PWD"
	$(BIN)/salver serve examples/digits/model --model_name=digits $(FLAGS)
endif

test: $(VENV)/.dev lint docs  ## The linters and the manual's site, then the tests.
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

test-slow: $(VENV)/.dev build/retinanet build/huggingface  ## Tests that install, download, inject faults or take long.
	$(BIN)/pytest -m slow --ignore=tests/cluster

# Some of Ray's ports open on every interface, so its tests get a network of their own. Linux only.
test-ray: $(VENV)/.dev
	unshare --map-root-user --net sh -c 'ip link set lo up && $(BIN)/pytest -m slow tests/cluster'

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev  ## The manual, as a site in build/site. A broken link or anchor fails it.
	$(BIN)/mkdocs build --strict

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

protos: $(VENV)/.dev  ## After a change to a .proto file.
	$(BIN)/python tools/compile_protos.py

pins: $(VENV)/.dev  ## After a change to the dependencies in pyproject.toml.
	$(BIN)/uv pip compile pyproject.toml --extra all --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements-dev.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.server: pyproject.toml requirements-dev.txt | $(BIN)/python
	@echo "Installing Salver and TensorFlow into $(VENV). This takes a few minutes, once."
	$(PIP) --constraint requirements-dev.txt --editable '.[server]'
	$(BIN)/python -m compileall -q src
	@touch $@

$(VENV)/.dev: pyproject.toml requirements-dev.txt | $(BIN)/python
	@echo "Installing the development tools into $(VENV). This takes a few minutes, once."
	$(PIP) --no-deps --requirement requirements-dev.txt --editable .
	$(BIN)/python -m compileall -q src
	@touch $@ $(VENV)/.server

# keras-retinanet installs a package called `tests`, which would hide ours, so it gets a folder of its own.
build/retinanet: examples/retinanet/requirements.txt | $(BIN)/python
	$(PIP) --no-deps --upgrade --target $@ --requirement $<
	@touch $@

# PyTorch is too large for every developer's environment.
build/huggingface: tests/formats/huggingface-requirements.txt | $(BIN)/python
	$(PIP) --no-deps --no-compile --upgrade --target $@ --requirement $<
	@touch $@

build/transformers: benchmarks/requirements.txt | $(BIN)/python  ## For the benchmark's trained models.
	$(PIP) --no-deps --upgrade --target $@ --requirement $<
	@touch $@
