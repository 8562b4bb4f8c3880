# Formatting and static checks.

LINTED_FOLDERS = common docs kernels producer-tools scripts tests worker
files_named = $(sort $(shell find $(LINTED_FOLDERS) -false $(1:%=-o -name '%')))
C_SOURCES = $(call files_named,*.c)
FORMATTED_SOURCES = $(call files_named,*.c *.h *.cc *.cpp *.cu *.cuh)
TYPED_PYTHON = $(filter-out tests/%,$(call files_named,*.py))

.PHONY: lint lint-setup lint-format lint-warnings lint-tidy lint-python lint-shell format
lint: lint-format lint-python lint-shell lint-warnings lint-tidy ## Check formatting, warnings and static analysis
	@echo "Lint is clean."

lint-format lint-python lint-shell lint-warnings lint-tidy format: lint-setup
lint-setup:
	@$(SETUP) build unit lint

lint-format:
	@clang-format --dry-run --Werror $(FORMATTED_SOURCES)

lint-python:
	@$(PYTHON) -m ruff format --check --quiet
	@$(PYTHON) -m ruff check --quiet
	@$(if $(TYPED_PYTHON),$(PYTHON) -m mypy $(TYPED_PYTHON))

lint-shell:
	@shellcheck --external-sources --source-path=SCRIPTDIR .ci/run $(call files_named,*.sh)

# These are the ordinary build's objects, so the tests that follow need not compile them again.
lint-warnings:
	@$(PARALLEL_MAKE) --always-make CFLAGS="$(CFLAGS) -Werror" $(C_SOURCES:%.c=$(BUILD)/objects/%.o)

lint-tidy:
	@$(PARALLEL_MAKE) --keep-going $(C_SOURCES:%=tidy/%)

# Without carets, clang does not report how many warnings it hid in the system's headers.
tidy/%:
	@clang-tidy --quiet $* -- -std=c11 -fno-caret-diagnostics $(PREPROCESS)

format: ## Format the C, CUDA and Python files
	@clang-format -i $(FORMATTED_SOURCES)
	@$(PYTHON) -m ruff format --quiet
