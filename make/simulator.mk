# The seeded simulator of whole fleets. Its fakes come before the library, so the linker takes none of the
# files that they stand in for. Single functions of files that it does need are wrapped.

SIMULATOR = $(BUILD)/simulator
SIMULATOR_WRAPS = map_put kafka_client_connect topics_check_all tokenizer_fingerprint
SEEDS ?= 100000
FIRST_SEED ?= 1

SIMULATOR_PARTS = $(call objects_of,tests/simulator) $(OUR_LIBRARIES)
MUTANT = $(BUILD)/mutant

$(SIMULATOR): $(SIMULATOR_PARTS)
# Changed copies of the library's files go before it too.
$(MUTANT)/simulator: $(patsubst %.c,%.o,$(wildcard $(MUTANT)/*.c)) $(SIMULATOR_PARTS)
$(SIMULATOR) $(MUTANT)/simulator:
	@$(LINK) $(SIMULATOR_WRAPS:%=-Wl,--wrap=%) -o $@ $^ $(LIBRARIES)

$(MUTANT)/%.o: $(MUTANT)/%.c
	@$(COMPILE) -w -c -o $@ $<

.PHONY: test-simulator simulate simulator-mutations
test-simulator: ## Simulate fleets from 2,000 seeds, and from 200 more under ASan and UBSan
	@$(SETUP) build unit
	@$(PARALLEL_MAKE) $(SIMULATOR)
	@$(SIMULATOR) --seeds 2000
	@$(PARALLEL_MAKE) BUILD=$(BUILD)/asan SANITIZE="$(ADDRESS_SANITIZER)" $(BUILD)/asan/simulator
	@UBSAN_OPTIONS=print_stacktrace=1 $(FIXED_ADDRESSES) $(BUILD)/asan/simulator --first 2001 --seeds 200

simulate: ## Simulate fleets from SEEDS seeds (100,000), beginning with FIRST_SEED
	@$(SETUP) build
	@$(PARALLEL_MAKE) $(SIMULATOR)
	@$(SIMULATOR) --first $(FIRST_SEED) --seeds $(SEEDS)

simulator-mutations: ## Take each of the transport's safeguards out in turn: the simulator must fail each time
	@$(SETUP) build
	@$(PARALLEL_MAKE) $(SIMULATOR)
	@python3 tests/simulator/mutations.py $(BUILD)
