# `make` builds the two programs; `make help` lists the rest.

BUILD ?= build
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/sluice
PYTHON = $(CACHE)/venv/bin/python
VERSION = 0.1.0

.DEFAULT_GOAL = all
include make/build.mk $(filter-out make/build.mk,$(sort $(wildcard make/*.mk)))

.PHONY: clean help
clean: ## Remove what was built
	rm -rf $(BUILD) $(GPU_KIT)

help: ## List the targets
	@grep -h '^[a-z-]*:.*## ' $(MAKEFILE_LIST) | sed 's/:.*## /\t/' | sort | expand -t 20
	@printf '\nA benchmark lists its own options when given BENCH=--help.\n'
