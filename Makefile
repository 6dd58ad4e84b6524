# `make run` and `make test` install what they need into .venv.
PYTHON ?= python3
BIN := .venv/bin
# The tests of one file share their ranks' parents, so a file stays with one worker.
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 6 --dist loadfile
TOOLS ?= .venv/tools
BIOME_VERSION := 2.6.11
BIOME := $(TOOLS)/biome-$(BIOME_VERSION)/node_modules/.bin/biome
ARCHITECTURE ?= 9.0
KIT_PYTHON ?= 3.12

.PHONY: run test test-all exam coverage upstream mutants history waits watch-trials bench bench-gate lint lint-deployment lint-dockerfile lint-workflows lint-scripts lock image image-test
.PHONY: system-packages options defect ranges findings image-test-cuda gpu-kit gpu-test cuda-ops

# Stage 2 lost micro-batches from 0.17.6 to 0.18.2, silently. These are the releases on either side, and the newest.
TOUR := --repo releases 0.17.5..0.17.6 0.18.3 HEAD -k 'training/stage[123]-accumulation' -k zero/stage3-bf16-llama100m \
	-k offload/stage2-cpu-optimizer-fp32-mlp -k autosp/stage1-fp32
run: .venv/installed
	$(BIN)/dsparity track $(TOUR)

test: lint
	$(PYTEST) -m 'not slow'

# Also the tests that need old releases, long builds or many whole commands.
test-all: lint
	$(PYTEST)

# The records of known defects: see CONTRIBUTING.md.
defect: .venv/installed
	$(BIN)/python -m trials.defects add $(NAME)

ranges: .venv/installed
	$(BIN)/python -m trials.defects ranges $(NAME)

findings: .venv/installed
	$(BIN)/python -m trials.defects page

options: .venv/installed
	$(BIN)/python -m trials.manual

# The trials measure dsparity itself. Each takes minutes, so `make test` leaves them out.
exam: .venv/installed
	$(BIN)/python -m trials.exam

coverage: .venv/installed
	$(BIN)/python -m trials.reach $(if $(NEW),--new)

upstream: .venv/installed
	$(BIN)/python -m trials.upstream $(REF) $(if $(REPO),--repo '$(REPO)')

mutants: .venv/installed
	$(BIN)/python -m trials.mutants $(if $(SEED),--seed $(SEED)) $(if $(REPO),--repo '$(REPO)')

history: .venv/installed
	$(BIN)/python -m trials.history $(COMMITS) $(if $(REPO),--repo '$(REPO)')

waits: .venv/installed
	$(BIN)/python -m trials.waits

watch-trials: .venv/installed
	$(BIN)/python -m trials.watch $(PARTS)

bench: .venv/installed
	$(BIN)/python -m trials.cost

bench-gate: .venv/installed
	$(BIN)/python -m trials.work
	$(BIN)/python -m trials.gate

# On a machine with a package index. KIT_PYTHON is the GPU host's.
gpu-kit: .venv/installed
	$(BIN)/python -m trials.gpu.kit $(KIT_PYTHON)

# Installs nothing but the kit, since the host may have no network. Without a kit, PYTHON must have dsparity.
gpu-test:
	$(PYTHON) -m trials.gpu $(PARTS) $(if $(DEVICE),--device $(DEVICE)) $(if $(MINUTES),--minutes $(MINUTES)) \
		$(if $(ARCHIVE),--archive '$(ARCHIVE)')

# Needs no GPU, but PYTHON must have dsparity with a CUDA build of torch.
cuda-ops:
	TORCH_CUDA_ARCH_LIST='$(ARCHITECTURE)' $(PYTHON) -m trials.ops $(or $(RELEASE),HEAD) $(OPS)

system-packages:
	@PYTHON='$(PYTHON)' .ci/system-packages test

lint: system-packages .venv/installed $(BIOME)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) lint --error-on-warnings

# Lints the dashboard's JavaScript.
$(BIOME): | system-packages
	npm install --silent --no-save --prefix $(TOOLS)/biome-$(BIOME_VERSION) @biomejs/biome@$(BIOME_VERSION)

# These linters are not Python packages, so `make test` leaves them out.
lint-deployment: lint-workflows lint-scripts lint-dockerfile

lint-dockerfile: $(TOOLS)/hadolint
	$(TOOLS)/hadolint Dockerfile docker/toolkit.Dockerfile

lint-workflows: $(TOOLS)/actionlint $(TOOLS)/shellcheck
	$(TOOLS)/actionlint -shellcheck $(TOOLS)/shellcheck .github/workflows/*.yml .github/examples/*.yml

lint-scripts: $(TOOLS)/shellcheck
	$(TOOLS)/shellcheck .ci/* .github/scripts/* docker/entrypoint docker/install-deepspeed docker/portable-g++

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
	DOCKER_BUILDKIT=1 docker build --tag dsparity .

# ENGINE is docker or buildah. BASE is an image, or `debootstrap` to make a Debian one.
IMAGE_TEST = $(PYTHON) docker/image_test.py $(if $(ENGINE),--engine '$(ENGINE)') $(if $(BASE),--base '$(BASE)')
image-test: .venv/installed
	$(IMAGE_TEST)

# The same with the locked CUDA torch, on Debian with a CUDA toolkit. It needs no GPU.
image-test-cuda: .venv/installed
	$(IMAGE_TEST) --cuda '$(ARCHITECTURE)'

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("dsparity needs Python 3.11 or later: try make PYTHON=python3.11")'
	@PYTHON='$(PYTHON)' .ci/system-packages run
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@# pip compiles no editable package, and under PYTHONDONTWRITEBYTECODE every process would do it again.
	$(BIN)/python -m compileall -q harness
	@# A CUDA torch brings that package without its compiler, which DeepSpeed's ops need.
	! $(BIN)/pip show --quiet cuda-toolkit 2>/dev/null || $(BIN)/pip install --quiet 'cuda-toolkit[nvcc,nvvm,crt,cccl]'
	@touch $@
