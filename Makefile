# uv installs the locked versions, and finds or downloads the Python in .python-version.
# Where it is not on PATH, pip installs it into the checkout.
UV := $(or $(shell command -v uv),$(CURDIR)/.uv/bin/uv)
TRAIN := $(UV) run --frozen --extra train
DEV := $(UV) run --frozen --group dev
# Two files at a time. Each worker starts its own private Ray, which the tests of one file share.
PARALLEL := --numprocesses 2 --dist loadfile
NEED_DEV_GROUP := radio/test_sionna.py test_supersuit.py neuron/test_nest.py files/test_sumo.py
BENCHMARKS := env_gym_d2d env_networks movement power_control spiking_peers training_stock neuron_speed neuron_dqn \
	width_env width_training

export PATH := $(dir $(UV)):$(PATH)

.PHONY: train test test-quick test-lowest test-latest wheels-only lint docs dist examples kill-test bench quality

train: $(UV)
	$(TRAIN) python train_rllib.py --algo ppo --mean-field

test: $(UV)
	$(DEV) pytest $(PARALLEL)

test-quick: $(UV)
	$(DEV) pytest $(PARALLEL) tests/env tests/models

# The base install with the render extra, at the lowest versions that pyproject.toml allows, and at the newest on the
# newest Python. Each environment has its own kernel cache.
test-lowest: INSTALL := --resolution lowest-direct
test-lowest: PYTHON := 3.14
test-lowest: TESTS := tests/env $(addprefix --ignore tests/env/,$(NEED_DEV_GROUP))
test-latest: PYTHON := 3.15
test-latest: TESTS := $(addprefix tests/env/,test_release.py test_pettingzoo.py neuron/test_env.py files/test_track_files.py)
test-lowest test-latest: $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) build/$@
	$(UV) pip install --quiet --python build/$@ --group test
	$(UV) pip install --quiet --python build/$@ $(INSTALL) --only-binary :all: --requirements pyproject.toml --extra render
	NUMBA_CACHE_DIR=$(CURDIR)/build/$@/kernels OMP_NUM_THREADS=1 build/$@/bin/python -m pytest \
		$(PARALLEL) --confcutdir tests/env $(TESTS)

# The train extra needs no compiler. This only resolves, and installs nothing.
wheels-only: $(UV)
	for platform in x86_64-manylinux_2_28 aarch64-manylinux_2_28; do \
		$(UV) pip compile --quiet pyproject.toml --extra train --only-binary :all: --python-platform $$platform \
			>/dev/null || exit; done

lint: $(UV)
	$(UV) lock --check
	$(DEV) ruff check .
	$(DEV) ruff format --check .
	$(DEV) lint-imports --no-cache --no-logo
	$(DEV) mypy

docs: $(UV)
	$(DEV) python docs/generate_api.py

dist: $(UV)
	$(UV) build --quiet --clear
	$(DEV) twine check --strict dist/*

examples: $(UV)
	examples/run_all.sh

kill-test: $(UV)
	D2D_KILLS=20 $(DEV) pytest tests/system/test_faults.py -k sigkill -s --timeout 3600

bench: $(UV)
	for name in $(BENCHMARKS); do OMP_NUM_THREADS=1 $(UV) run --frozen --group bench benchmarks/$$name.py || exit; done

quality: $(UV)
	$(TRAIN) benchmarks/quality.py
	$(TRAIN) benchmarks/general.py

$(CURDIR)/.uv/bin/uv:
	python3 -m pip install --quiet --target .uv uv
