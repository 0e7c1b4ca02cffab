# Each target makes the virtual environment that it needs.

PYTHON ?= python3
# The release that the tests compare with.
TORCH ?= torch==2.13.0
# The extra that brings CuPy, where there is an NVIDIA driver. `make demo CUDA=` leaves it out.
CUDA ?= $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA Version: \(1[23]\).*/cuda\1/p')
CORE_SPECS = jordan elman pollack giles lstm gru

comma := ,
install = $(PYTHON) -m venv $(@D) && \
	$(@D)/bin/pip install --quiet --no-compile --editable ".[$(1)$(if $(CUDA),$(comma)$(CUDA))]"

.PHONY: test lint demo generated

test: .venv/installed
	.venv/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

demo: .venv-demo/installed
	.venv-demo/bin/python examples/sunspots.py

generated: .venv/installed
	.venv/bin/srngen generate $(CORE_SPECS) --out generated

.venv/installed: pyproject.toml
	$(call install,test) "$(TORCH)"
	touch $@

.venv-demo/installed: pyproject.toml
	$(call install,examples)
	touch $@
