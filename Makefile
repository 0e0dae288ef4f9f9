PYTHON ?= python3
LOG ?= gpu-check.log
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: run test test-fast bench test-gpu bench-gpu check-gpu

run: .venv/.installed
	.venv/bin/dvc repro

test: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/lint-imports --no-cache
	.venv/bin/mypy
	.venv/bin/pytest -q -n 2 --dist worksteal

test-fast: .venv/.installed
	.venv/bin/pytest -q -n 2 --dist worksteal tests/unit

bench: .venv/.installed
	.venv/bin/python -m pip install -q -c constraints.txt onnxruntime || echo "ONNX Runtime is left out of the baselines."
	for name in train kfold inference predict scaling; do .venv/bin/python -m benchmarks.$$name || exit; done

# These download nothing. They use .venv if there is one, or else the Python at hand.
test-gpu:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'no GPU is visible'"
	$(PYTHON) -m pytest -v -n 6 --gpu tests/gpu

bench-gpu:
	$(PYTHON) -m benchmarks.gpu_train $(BASELINES)
	$(PYTHON) -m benchmarks.gpu_inference

check-gpu: SHELL := bash
check-gpu:
	set -o pipefail; PYTHONUNBUFFERED=1 $(MAKE) -k test-gpu bench-gpu BASELINES=--no-compile 2>&1 | tee $(LOG)

.venv/.installed: pyproject.toml constraints.txt
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install -q -c constraints.txt -e '.[example,distill,quantization,tensorboard,dev]'
	touch $@
