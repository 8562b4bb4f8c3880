# Testing. Each sanitizer has a build folder of its own inside $(BUILD).

# These builds take longer than their tests. Line numbers are all that a report needs.
QUICK_TO_COMPILE = -O1 -g1
ADDRESS_SANITIZER = $(QUICK_TO_COMPILE) -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
THREAD_SANITIZER = $(QUICK_TO_COMPILE) -fsanitize=thread

UNIT_TESTS = $(basename $(wildcard tests/unit/*/test_*.c))
THREAD_TESTS = $(foreach test,$(UNIT_TESTS),$(if $(findstring thread,$(notdir $(test))),$(test)))
TEST_TOOLS = $(patsubst %.c,$(BUILD)/%,$(wildcard tests/tools/*.c))
# More than the cores, since many tests wait for timeouts. Each process has its own broker and Redis.
TEST_PROCESSES ?= 4
# By default, files of a few tests go last, and those are the slowest.
IN_FILE_ORDER = --dist loadfile --no-loadscope-reorder

# gcc 12's sanitizers cannot start under the address randomisation of newer kernels. Containers may
# forbid turning it off.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)

.PHONY: test test-setup test-unit test-threads test-python
test: test-setup test-unit test-threads test-simulator test-fuzz test-arm cuda-check test-python ## Install what is missing, and run every test
	@echo "All tests passed."

test-setup:
	@$(SETUP) build unit fuzz arm python kafka redis model cuda

test-unit: ## The C tests, under ASan and UBSan
	@$(SETUP) build unit
	@$(PARALLEL_MAKE) BUILD=$(BUILD)/asan SANITIZE="$(ADDRESS_SANITIZER)" $(UNIT_TESTS:%=run/%)

test-threads: ## The C tests of threads, under TSan
	@$(SETUP) build unit
	@$(PARALLEL_MAKE) BUILD=$(BUILD)/tsan SANITIZE="$(THREAD_SANITIZER)" $(THREAD_TESTS:%=run/%)

test-python: test-setup ## The oracle and integration tests; PYTEST="-k NAME" picks some
	@$(PARALLEL_MAKE) all $(TEST_TOOLS) $(FAULTY_WORKER) $(FAULTY_COMMAND) released $(CUDA_TEST_TOOLS)
	@BUILD=$(BUILD) $(PYTHON) -m pytest --numprocesses $(TEST_PROCESSES) $(IN_FILE_ORDER) $(PYTEST)

$(BUILD)/tests/unit/service/test_service_threads: LDFLAGS += -Wl,--wrap=grammar_compile,--wrap=tokenizer_encode

run/%: $(BUILD)/%
	@UBSAN_OPTIONS=print_stacktrace=1 timeout --foreground 300 $(FIXED_ADDRESSES) $<
