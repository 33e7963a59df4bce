PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Two processes with one thread each: torch's threads busy-wait when they share cores.
PYTEST_OPTIONS := --numprocesses 2 --dist loadgroup
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest $(PYTEST_OPTIONS)

.PHONY: run setup lint test test-fast test-faults test-gpu test-versions test-soak coverage

run: $(INSTALLED)  ## The main flow, on DATA=directory-or-zip or else on simulated breaths
	$(BIN)/vpp run $(if $(DATA),--data "$(DATA)",--demo)

setup: $(INSTALLED)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: $(INSTALLED)  ## Lint, and every test that is not marked slow
	$(MAKE) --jobs 2 --output-sync --no-print-directory lint test-fast

test-fast: $(INSTALLED)
	$(PYTEST)

test-faults: $(INSTALLED)  ## The slow tests: embedded runs, the local stack, a cluster, faults
	$(PYTEST) -m slow

coverage: $(INSTALLED)  ## Line coverage of all tests, without Ray's workers and the servers
	$(BIN)/coverage erase
	OMP_NUM_THREADS=1 $(BIN)/coverage run --module pytest $(PYTEST_OPTIONS) -m ''
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

test-gpu:  ## The GPU tests and speeds, with PYTHON's own packages: no Ray, Prefect or MLflow
	$(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit(f"torch {torch.__version__} can use no GPU")'
	$(PYTHON) -m pytest --noconftest tests/unit/training/test_gpu.py
	$(PYTHON) -m benchmarks.recipe_speed --device cuda

test-versions: $(INSTALLED)  ## A tiny flow at both ends of the version ranges in pyproject.toml
	$(BIN)/pip install --quiet uv
	$(BIN)/pytest --capture=no tests/manual/versions.py

test-soak: $(INSTALLED)  ## 20 minutes of faults on two Ray nodes; needs `minio`
	OMP_NUM_THREADS=1 VPP_REQUIRE_TOOLS=1 $(BIN)/pytest --capture=no tests/manual/soak.py

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip  # resolves several times faster than Python's copy
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	@# pip would compile on one core. A few files need a newer Python, and fail.
	$(BIN)/python -m compileall -qq -j 0 -x '/tests?/' .venv/lib || true
	touch $@
