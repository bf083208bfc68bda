PYTHON ?= python3
# The tests start hundreds of processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin
# uv finds or downloads the Python of .python-version. Any other Python can install uv itself.
UV := .uv/bin/uv --quiet --system-certs
INSTALL := $(UV) pip install --python $(BIN)/python --constraint requirements.lock --editable
# What the daemon uses is compiled now, in case Python may not write later. Uncompiled, it starts three times slower.
PRECOMPILE := $(BIN)/python -c "import alembic.command, sqlalchemy.dialects.sqlite, \
	octdaemon.cli.app, octdaemon.inference.openvino_runtime, \
	octdaemon.service.supervisor, octdaemon.service.delivery, octdaemon.service.receiver, octdaemon.service.worker"

.PHONY: demo test soak bench lint lock

demo: .venv/base-installed
	$(BIN)/octdaemon demo

# Idle threads must not spin, as the tests share the cores.
test: .venv/dev-installed
	OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -m "not long" --numprocesses 3 --dist loadfile --no-loadscope-reorder

# The slower faults, 200 kills at random, and torch.compile.
soak: .venv/dev-installed
	$(BIN)/pytest -m long

# One JSON line for each figure. `make bench TOPICS="receiving latency" BUNDLE=DIR` narrows it.
bench: .venv/dev-installed
	@$(BIN)/python -m benchmarks $(TOPICS) $(if $(BUNDLE),--bundle $(BUNDLE))

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Keeps the versions that are locked already; `make lock UPGRADE=--upgrade` takes the newest.
lock: .venv/python-installed
	$(UV) pip compile pyproject.toml --all-extras --python $(BIN)/python --no-annotate \
		--custom-compile-command "make lock" --output-file requirements.lock $(UPGRADE)

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet --constraint requirements.lock uv

# --clear replaces an environment of another Python, and --seed adds pip for the extras.
.venv/python-installed: .python-version | .uv/bin/uv
	$(UV) venv --clear --seed .venv
	touch $@

.venv/base-installed: pyproject.toml requirements.lock .venv/python-installed
	$(INSTALL) .
	$(PRECOMPILE)
	touch $@

.venv/dev-installed: pyproject.toml requirements.lock .venv/python-installed
	@echo "Installing the development tools, PyTorch and TensorRT (about 7 GB) into .venv"
	$(INSTALL) ".[dev,train,gpu,postgres,s3]"
	$(PRECOMPILE)
	touch $@ .venv/base-installed
