# Needs Python 3.11 or newer. Each target first installs what it needs into $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock --editable
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 $(BIN)/python -m pytest

IMAGE ?= localhost/bids_painpredict:latest
SIF ?= build/bids_painpredict.sif
# With these, buildah works even inside another container.
BUILDAH := BUILDAH_ISOLATION=chroot STORAGE_DRIVER=vfs

.PHONY: help demo test lint docs bench calibration lock generated image
.PHONY: test-studies test-browser test-container test-slurm test-install

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-16s%s\n", $$1, $$2}' Makefile

demo: $(VENV)/.runtime ## Simulate a study and analyse it, in ./demo
	$(BIN)/bids_painpredict_demo demo

test: $(VENV)/.dev ## Run the tests that need only Python
	$(PYTEST) -n 2

test-studies: $(VENV)/.dev ## Follow the manual's walk-throughs, and analyse whole studies
	$(PYTEST) -n 2 -m studies

test-browser: $(VENV)/.dev ## Open the reports in Chromium
	$(PYTEST) -m browser

test-container: $(VENV)/.dev $(SIF) ## Run the demo study in the image and in its SIF
	$(BUILDAH) IMAGE=$(IMAGE) SIF=$(abspath $(SIF)) \
		$(PYTEST) -m container tests/deployment

test-slurm: $(VENV)/.dev ## Run the cluster examples on a private SLURM
	SIF=$(abspath $(SIF)) $(PYTEST) -m slurm tests/deployment

test-install: $(VENV)/.dev ## Run the demo offline from a wheel and from a Git install
	$(PYTEST) -m install tests/deployment

lint: $(VENV)/.dev ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev ## Build the manual in ./site
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.dev ## Time every feature
	$(BIN)/python -m benchmarks.run

calibration: $(VENV)/.dev ## Count false positives and coverage in thousands of simulated studies
	$(BIN)/python -m benchmarks.run calibration map_calibration
	$(BIN)/python -m benchmarks.treatment_calibration
	$(BIN)/python -m benchmarks.mediation_calibration

generated: $(VENV)/.runtime ## Rewrite boutiques.json and docs/options.md from the parser
	$(BIN)/python -m scripts.describe_options

image: $(SIF) ## Build the container image with buildah, and convert it to a SIF

$(SIF): Dockerfile pyproject.toml requirements.lock \
		$(shell find bids_painpredict -type f -not -name '*.pyc')
	$(BUILDAH) scripts/build_image.sh $(IMAGE) $@ $(BASE_IMAGE)

# Pins stay as they are unless pyproject.toml rules them out, or UPGRADE=1 is given.
lock: $(BIN)/python ## Pin every dependency in requirements.lock
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --quiet \
		--no-header --no-annotate --output-file requirements.lock $(if $(UPGRADE),--upgrade)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "$(PYTHON) is not Python 3.11 or newer. Name one: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.runtime: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) .
	@touch $@

$(VENV)/.dev: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.runtime
