# What the other targets share. They install first, and only then build, in a make of their own.

JOBS ?= $(shell nproc)
PARALLEL_MAKE = $(MAKE) --silent --no-print-directory --output-sync=target --jobs=$(JOBS)

MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
export CACHE MODEL
SETUP = scripts/setup.sh
