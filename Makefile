# Every target sets up what it needs in .venv, from Python 3.11 or later. `make PYTHON=python3.12 demo` picks one.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
ARGS ?=
unexport PYTHONDONTWRITEBYTECODE  # the install compiles nothing, so every start would compile all that it imports

# The folders install under another name, so the install is a tree of links, remade when a file is added.
FOLDERS := state models streams ops
LINKED := $(shell find $(FOLDERS) -type f ! -path '*/__pycache__/*' | sort | cksum | cut -d' ' -f1)

# Tests that ARGS picks, by path or with -k, are run whether they are slow or not.
PATHS := $(filter tests tests/% ./tests/% $(CURDIR)/tests/%,$(subst ',,$(subst ",,$(ARGS))))
QUICK := $(if $(PATHS)$(filter -k%,$(ARGS)),,-m "not slow")

.PHONY: help demo test test-slow test-bounds lint kafka bench clean

help:
	@echo "make demo         run the whole system on an embedded broker, for about 30 s"
	@echo "make test         run all but the slow tests; those that need Java or Chromium skip, and say why, without them"
	@echo "make test-slow    run the slow tests, such as upgrades from earlier releases"
	@echo "make test-bounds  run the tests of state and models, with every index in a kernel checked"
	@echo "make lint         run ruff and mypy"
	@echo "make kafka        run Apache Kafka on 127.0.0.1:9092 (needs Java 17 and Maven)"
	@echo "make bench        run the benchmarks (needs Java 17 and Maven)"
	@echo "Pass options as in: make demo ARGS='--seconds 60'"

demo: $(VENV)/base.$(LINKED)
	@$(BIN)/freshrecall demo $(ARGS)

test: $(VENV)/test.$(LINKED)
	$(BIN)/python -m pytest $(QUICK) $(if $(QUICK),--numprocesses 2 --dist loadfile) $(ARGS)

test-slow: $(VENV)/test.$(LINKED)
	$(BIN)/python -m pytest -m slow $(ARGS)

# Checked kernels are slow, so this leaves out the long logs. Fully optimised, they would also take long to compile.
BOUNDS_CHECKED := tests/state tests/models tests/streams/test_fuzz.py --ignore tests/models/test_quality_floors.py --ignore tests/models/channels/test_outside_channels.py -k 'not test_every_setting and not fully_optimised'

test-bounds: $(VENV)/test.$(LINKED)
	NUMBA_BOUNDSCHECK=1 NUMBA_OPT=1 $(BIN)/python -m pytest $(if $(PATHS),,$(BOUNDS_CHECKED)) $(QUICK) $(ARGS)

lint: $(VENV)/lint.$(LINKED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@mkdir -p build/typing/freshrecall
	@for folder in $(FOLDERS); do ln -sfn ../../../$$folder build/typing/freshrecall/$$folder; done
	MYPYPATH=build/typing $(BIN)/mypy -p freshrecall

kafka:
	@$(PYTHON) -m tests.support.broker $(ARGS)

bench: $(VENV)/test.$(LINKED) $(VENV)/quix/installed
	$(BIN)/python -m benchmarks --quix-python $(VENV)/quix/bin/python $(ARGS)

clean:
	rm -rf $(VENV) build *.egg-info

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("freshrecall needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12 demo")'
	$(PYTHON) -m venv $(VENV)

EXTRAS_test := [test]
EXTRAS_lint := [test,lint]

$(VENV)/%.$(LINKED): pyproject.toml | $(BIN)/pip
	@echo "Installing into $(VENV); the first time takes a minute or two"
	@rm -f $(VENV)/base.* $(VENV)/test.* $(VENV)/lint.*
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.$(EXTRAS_$*)' --config-settings editable_mode=strict
	@touch $(VENV)/base.$(LINKED) $(if $(EXTRAS_$*),$(VENV)/test.$(LINKED)) $@

# Quix Streams, a baseline, needs an older confluent-kafka than freshrecall does.
$(VENV)/quix/installed: | $(BIN)/pip
	$(PYTHON) -m venv $(VENV)/quix
	$(VENV)/quix/bin/pip install --quiet --disable-pip-version-check 'quixstreams>=3,<4'
	@touch $@
