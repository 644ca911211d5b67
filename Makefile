# Every target sets up the virtual environment that it needs, under .venvs/, and again when setup.cfg changes.
#
#   make demo       inspect, run and draw a small model
#   make test       the quick tests, which need no framework and no download
#   make test-all   those, then the slow tests and those against frameworks (make test-frameworks)
#   make lint       ruff, import-linter and mypy
#   make bench      every benchmark, or some: make bench BENCHMARKS=interpreter

PYTHON ?= python3
VENVS := .venvs
BENCHMARKS ?= $(filter-out __init__ engines harness quantize_text,$(basename $(notdir $(wildcard benchmarks/*.py))))

# pip leaves bytecode to the first import, which is quicker, so Python must be free to write it.
unexport PYTHONDONTWRITEBYTECODE

# One thread a worker, since the workers already fill the cores.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
PYTEST := pytest --numprocesses=logical --maxprocesses=4 --dist=worksteal $(PYTEST_ARGS)

.PHONY: demo test test-all test-frameworks lint bench clean

demo: $(VENVS)/demo/ready
	$(<D)/bin/mir demo

test: $(VENVS)/test/ready
	$(ONE_THREAD) $(<D)/bin/$(PYTEST) -m "not frameworks"

test-all: test test-frameworks

test-frameworks: $(VENVS)/frameworks/ready $(VENVS)/paddle/ready $(VENVS)/paddle2/ready
	$(ONE_THREAD) MIR_PADDLE_PYTHON="$(CURDIR)/$(VENVS)/paddle/bin/python" \
		MIR_PADDLE2_PYTHON="$(CURDIR)/$(VENVS)/paddle2/bin/python" $(<D)/bin/$(PYTEST) -m frameworks

lint: $(VENVS)/test/ready
	$(<D)/bin/ruff check .
	$(<D)/bin/ruff format --check .
	$(<D)/bin/lint-imports --no-logo
	$(<D)/bin/mypy --strict mir backends dot

bench: $(VENVS)/bench/ready
	for name in $(BENCHMARKS); do $(<D)/bin/python -m benchmarks.$$name || exit; done

clean:
	rm -rf $(VENVS) build dist *.egg-info .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

PACKAGES_demo := -e .
PACKAGES_test := -e ".[test,lint]"
PACKAGES_frameworks := -e ".[test,frameworks]"
PACKAGES_bench := -e ".[test,frameworks,bench]"
# Without its dependencies: torchvision does not import beside this torch.
ALONE_bench := timm
# Paddle pins versions that the other frameworks cannot share, so tests run it as a separate process.
PACKAGES_paddle := paddlepaddle==3.3.1 setuptools
# Paddle 3 can no longer write most ops in the legacy form.
PACKAGES_paddle2 := paddlepaddle==2.6.2 "numpy<2" setuptools

$(VENVS)/%/ready: setup.cfg
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-compile $(PACKAGES_$*)
	$(if $(ALONE_$*),$(@D)/bin/pip install --quiet --disable-pip-version-check --no-compile --no-deps $(ALONE_$*))
	touch $@
