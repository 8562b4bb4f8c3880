# The CPU benchmark, through Kafka.

.PHONY: bench
bench: ## Measure MODEL beside this machine's ceilings; BENCH=--help lists the options
	@$(SETUP) build unit client kafka redis model
	@$(PARALLEL_MAKE) all $(BUILD)/tests/tools/ceilings
	@PYTHONPATH=tests $(PYTHON) -m bench --build $(BUILD) --model $(MODEL) $(BENCH)

.PHONY: bench-peers
bench-peers: ## Measure MODEL beside llama.cpp and vLLM, which it installs; BENCH=--help lists the options
	@$(SETUP) build unit python peers
	@scripts/peers.sh
	@$(PARALLEL_MAKE) all $(BUILD)/tests/tools/ceilings
	@PYTHONPATH=tests $(PYTHON) -m bench.peers --build $(BUILD) --installed $(CACHE)/peers --model $(MODEL) $(BENCH)

.PHONY: bench-fleet
bench-fleet: ## Measure routing beside the same workers taking turns; BENCH=--help lists the options
	@$(SETUP) build unit client kafka redis model
	@$(PARALLEL_MAKE) all $(BUILD)/tests/tools/simulate_fleet
	@PYTHONPATH=tests $(PYTHON) -m bench.fleet --build $(BUILD) --model $(MODEL) $(BENCH)

ENGINE_ALONE = $(BUILD)/tests/bench/engine_alone

$(ENGINE_ALONE): $(BUILD)/objects/tests/bench/engine_alone.o \
		$(patsubst %,$(BUILD)/objects/worker/app/%.o,checkpoint device settings) $(BUILD)/libsluice.a
	@mkdir -p $(@D)
	@$(LINK) -o $@ $^ $(LIBRARIES)

.PHONY: bench-doors
bench-doors: ## Measure each way in beside the engine alone; BENCH=--help lists the options
	@$(SETUP) build unit client kafka redis model
	@$(PARALLEL_MAKE) all $(ENGINE_ALONE)
	@PYTHONPATH=tests $(PYTHON) -m bench.doors --build $(BUILD) --model $(MODEL) $(BENCH)

.PHONY: bench-batch
bench-batch: ## Measure the memory and speed of sluice batch itself; BENCH=--help lists the options
	@$(SETUP) build client kafka
	@$(PARALLEL_MAKE) all
	@PYTHONPATH=tests $(PYTHON) -m bench.batch --build $(BUILD) $(BENCH)
