# `make run` and `make test` install what they need into .venv.
PYTHON ?= python3
BIN := .venv/bin
TOOLS ?= .venv/tools

.PHONY: run test exam bench bench-gate lint lint-deployment lint-dockerfile lint-workflows lint-scripts lock image image-test

# The quick suite over the three newest releases.
run: .venv/installed
	$(BIN)/dsparity track --repo releases HEAD~2..HEAD

test: lint
	$(BIN)/pytest

# The trials measure dsparity itself. Each takes minutes, so `make test` leaves them out.
exam: .venv/installed
	$(BIN)/python -m trials.exam

bench: .venv/installed
	$(BIN)/python -m trials.cost

bench-gate: .venv/installed
	$(BIN)/python -m trials.gate

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# These linters are not Python packages, so `make test` leaves them out.
lint-deployment: lint-workflows lint-scripts lint-dockerfile

lint-dockerfile: $(TOOLS)/hadolint
	$(TOOLS)/hadolint Dockerfile

lint-workflows: $(TOOLS)/actionlint $(TOOLS)/shellcheck
	$(TOOLS)/actionlint -shellcheck $(TOOLS)/shellcheck .github/workflows/*.yml .github/examples/*.yml

lint-scripts: $(TOOLS)/shellcheck
	$(TOOLS)/shellcheck .ci/run .github/scripts/* docker/entrypoint docker/install-deepspeed docker/portable-g++

# The one on PATH, or else conda-forge's.
$(TOOLS)/%:
	@mkdir -p $(TOOLS)
	@if command -v $* >/dev/null; then ln -sf "$$(command -v $*)" $@; \
	elif micromamba create --yes --quiet --prefix $(abspath $@).env --channel conda-forge $*; then ln -sf $*.env/bin/$* $@; \
	else echo "$* is not on PATH, and micromamba could not install it" >&2; exit 2; fi

# Pins the image to the versions in .venv.
lock: .venv/installed
	$(BIN)/python docker/lock.py

image:
	docker build --tag dsparity .

# ENGINE is docker or buildah. BASE is an image, or `debootstrap` to make a Debian one.
image-test:
	$(PYTHON) docker/image_test.py $(if $(ENGINE),--engine '$(ENGINE)') $(if $(BASE),--base '$(BASE)')

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("dsparity needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
