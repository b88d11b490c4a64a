PYTHON ?= python3
BIN := .venv/bin
# Tests start Ray clusters, so they run where there is no network but loopback.
PYTEST := $(BIN)/python -m tests.support.isolation $(BIN)/pytest -q
SELF_CONTAINED := not pretrained and not slurm and not kubernetes and not wheel
QUICK := -n 2 --dist loadfile -m "not slow and $(SELF_CONTAINED)"
INSTALL := pip install -q -c constraints.txt $(MOCL_DIST_TORCH_INDEX:%=--extra-index-url=%)
# Starts a recipe that has a folder outside the checkout, $$scratch, until it ends.
IN_SCRATCH := set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT

.PHONY: demo check-gpu test test-slow test-all test-pretrained test-slurm test-kubernetes test-wheel test-lowest lint docs

demo: .venv/installed
	$(BIN)/mocl-dist sweep demo

check-gpu: .venv/installed-dev
	$(BIN)/python -m benchmarks.check_gpu

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(PYTEST) $(QUICK)

test-slow: .venv/installed-dev
	$(PYTEST) -m "slow and $(SELF_CONTAINED)"

test-all: test test-slow

test-pretrained: .venv/installed-dev
	$(BIN)/pytest -q -m pretrained

# It makes network namespaces of its own, which takes real root.
test-slurm: .venv/installed-dev
	$(BIN)/pytest -q -m slurm tests/cluster

test-kubernetes: .venv/installed-dev
	$(PYTEST) -m kubernetes tests/cluster

# The development tools can hide an undeclared dependency, so the wheel gets an environment without them.
test-wheel: .venv/installed-dev
	$(IN_SCRATCH); \
	$(BIN)/pip wheel -q --no-deps --wheel-dir "$$scratch" .; \
	$(BIN)/python -m venv "$$scratch/venv"; \
	"$$scratch"/venv/bin/$(INSTALL) "$$scratch"/*.whl; \
	MOCL_TEST_VENV="$$scratch/venv" $(PYTEST) -m wheel tests/install

# The quick tests, with each dependency at the lowest version that pyproject.toml allows.
# uv installs them, since pip backtracks through hundreds of releases to fit the development tools in.
test-lowest: .venv/installed-dev
	$(IN_SCRATCH); \
	$(BIN)/python tests/install/lowest_versions.py > "$$scratch/lowest.txt"; \
	$(BIN)/uv venv -q --python 3.11 "$$scratch/venv"; \
	$(BIN)/uv pip install -q --python "$$scratch/venv" -c "$$scratch/lowest.txt" -e '.[dev]'; \
	OMP_NUM_THREADS=1 $(subst $(BIN),"$$scratch"/venv/bin,$(PYTEST)) $(QUICK)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It starts afresh, since an incremental build would miss a link that an edit of another page broke.
docs: .venv/installed-dev
	rm -rf site
	$(BIN)/sphinx-build -q --fail-on-warning --conf-dir docs . site

$(BIN)/pip:
	@$(PYTHON) -I mocl_dist/systems.py
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/$(INSTALL) -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/$(INSTALL) -e '.[dev]'
	touch $@ .venv/installed
