# Every target sets up what it needs in $(VENV). ARGS reaches the program that the target runs:
#     make test ARGS="-k conv"        make bench ARGS="resnet18 --threads 1"

VENV ?= .venv

# On Windows, run make from Git's Bash. The tests read and write UTF-8.
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := $(VENV)/Scripts
PIP := $(BIN)/pip.exe
export PYTHONUTF8 := 1
else
PYTHON ?= python3
BIN := $(VENV)/bin
PIP := $(BIN)/pip
endif

export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test emulate platforms pytorch pytorch-operators lint conformance package ray zoo bench clients
.PRECIOUS: $(VENV)/installed-%

demo: $(VENV)/installed-demo
	$(BIN)/python examples/digits.py

# Many tests start a Python, which would compile the sources again wherever bytecode is not written.
test: $(VENV)/installed-test
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n auto --maxprocesses 4 $(ARGS)

# The kernel tests on the other architecture, with a fifth of their drawn problems. Those left out load code natively.
emulate: $(VENV)/installed-test
	LISSOM_EMULATE=$${LISSOM_EMULATE:-other} LISSOM_TEST_EFFORT=$${LISSOM_TEST_EFFORT:-0.2} $(BIN)/pytest -q -rs -n auto --maxprocesses 4 tests/kernels \
		-k "not (test_fences or test_spills or need_no_library or leaves_the_program_usable)" $(ARGS)

# Other systems and processors, under Wine, QEMU and Node. This installs Debian's packages for them.
platforms: $(VENV)/installed-platforms
	.ci/install platforms
	$(BIN)/pytest -q -rs -n auto --maxprocesses 4 --dist loadfile tests/platforms $(ARGS)

# With the other tests that are skipped where PyTorch is missing.
pytorch: $(VENV)/installed-test-torch
	$(BIN)/pytest -q -n auto --maxprocesses 4 tests/pytorch tests/runtime/test_foreign_feeds.py tests/sparse/test_tensor.py $(ARGS)

# PyTorch's own samples of each of its operators. Run it after a change of PyTorch's or onnxscript's version.
pytorch-operators: $(VENV)/installed-test-torch
	$(BIN)/pytest -q -n auto --maxprocesses 4 --show-capture=no tests/extended/check_pytorch_operators.py $(ARGS)

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/mypy --strict --platform win32
	$(BIN)/lint-imports

conformance: $(VENV)/installed-test
	LISSOM_CONFORMANCE=all $(BIN)/pytest -q -n auto --maxprocesses 4 tests/conformance $(ARGS)

package: $(VENV)/installed-test
	$(BIN)/pytest -q tests/extended/check_package.py $(ARGS)

# Downloads MiniLM, and starts a cluster on loopback.
ray: $(VENV)/installed-test $(VENV)/installed-ray
	$(BIN)/pytest -q tests/extended/check_ray.py $(ARGS)

zoo: $(VENV)/installed-zoo
	$(BIN)/pytest -v benchmarks $(ARGS)

bench: $(VENV)/installed-zoo $(VENV)/installed-openvino
	$(BIN)/python -m benchmarks.race $(ARGS)

# In an environment of their own, since their pins conflict with the zoo's. Kokoro's voice comes through npm.
clients:
	$(MAKE) VENV=$(VENV)/clients $(VENV)/clients/installed-clients
	$(VENV)/clients/bin/pytest -v benchmarks/test_clients.py
	$(VENV)/clients/bin/python -m benchmarks.clients $(ARGS)

$(PIP):
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra in pyproject.toml.
$(VENV)/installed-%: pyproject.toml | $(PIP)
	$(PIP) install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

# Without its dependencies, which are NumPy and a telemetry package.
$(VENV)/installed-openvino: | $(PIP)
	$(PIP) install --quiet --disable-pip-version-check --no-deps openvino
	@touch $@
