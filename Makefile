# Each target makes the virtual environment that it needs.

PYTHON ?= python3
CORE_SPECS = jordan elman pollack giles lstm gru

# The extra that brings CuPy: that of the driver's CUDA, unless every GPU is older than sm_75.
# Drivers from 610 call it the "CUDA UMD Version". `make demo CUDA=` leaves the GPU out.
ifneq ($(origin CUDA),command line)
CUDA := $(shell { nvidia-smi && nvidia-smi --query-gpu=compute_cap --format=csv,noheader; } 2>/dev/null | awk '\
	sub(/.*CUDA (UMD )?Version: */, "") { driver = int($$1); next } \
	/^[0-9]+\.[0-9]+\r?$$/ { if ($$1 + 0 < 7.5) old = 1; else usable = 1 } \
	END { if (driver >= 12 && (usable || !old)) print (driver == 12 ? "cuda12" : "cuda13") }')
endif
# The release that the tests compare with. Those after 2.10 need CUDA 13.
TORCH ?= torch==$(if $(filter cuda12,$(CUDA)),2.10.0,2.13.0)

TEST_ENV = .venv/installed-$(or $(CUDA),cpu)
DEMO_ENV = .venv-demo/installed-$(or $(CUDA),cpu)
# An environment that was made for another CUDA starts afresh, since two CuPys cannot share one.
install = $(PYTHON) -m venv $(if $(filter-out $@,$(wildcard $(@D)/installed-*)),--clear) $(@D) && \
	$(@D)/bin/pip install --quiet --no-compile --editable
comma := ,

.PHONY: test lint lowest demo generated

test: $(TEST_ENV)
	.venv/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(OPTIONS)

lint: $(TEST_ENV)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

# Each command, on the lowest release of every dependency that pyproject.toml allows.
lowest: $(TEST_ENV)
	.venv/bin/uv venv --quiet --clear --python .venv/bin/python .venv-lowest
	.venv/bin/uv pip install --quiet --python .venv-lowest --resolution lowest-direct --only-binary :all: \
		--requirements pyproject.toml
	.venv-lowest/bin/python -m tests.support.every_command

demo: $(DEMO_ENV)
	.venv-demo/bin/python examples/sunspots.py

generated: $(TEST_ENV)
	.venv/bin/srngen generate $(CORE_SPECS) --out generated

$(TEST_ENV): pyproject.toml
	$(install) ".[test,$(if $(CUDA),benchmarks-$(CUDA),no-gpu)]" "$(TORCH)"
	touch $@

$(DEMO_ENV): pyproject.toml
	$(install) ".[examples$(if $(CUDA),$(comma)$(CUDA))]"
	touch $@
