PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
RUNTIME := .venv/runtime
INSTALLED := .venv/installed

.PHONY: run install test test-quick lint bench

run: $(RUNTIME)
	$(BIN)/skysweep train quick

install: $(RUNTIME)

# Tests start hundreds of processes, which would each compile the source where PYTHONDONTWRITEBYTECODE is set.
# Files run in their own order, since xdist's would leave the few long tests of cluster/ until last.
test test-quick: $(INSTALLED)
	$(BIN)/python -m compileall -q api core envs agents cluster
	PATH="$(CURDIR)/.tools/bin:$$PATH" $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder $(SELECTION)

test-quick: SELECTION := -m "not slow"

bench: $(INSTALLED)
	$(BIN)/python benchmarks/all.py

# mypy needs the package as it is installed, so it reads the source through links.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	links=$$(mktemp -d) && mkdir "$$links/skysweep" && \
	ln -s $(foreach part,api/__init__.py core envs agents cluster,"$(CURDIR)/$(part)") "$$links/skysweep" && \
	MYPYPATH="$$links" $(BIN)/mypy -p skysweep; \
	status=$$?; rm -r "$$links"; exit $$status

# What skysweep itself needs, without any extra.
$(RUNTIME): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	$(BIN)/python -m skysweep.cluster.precompile
	touch $@

# The extras, the development tools and the benchmarks' peers.
# BenchMARL asks for a video library that has no build for this Python, and that training does not use.
$(INSTALLED): pyproject.toml constraints.txt | $(RUNTIME)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	$(BIN)/pip install --quiet -c constraints.txt --no-deps benchmarl
	touch $@
